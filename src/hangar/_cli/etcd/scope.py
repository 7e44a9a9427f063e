"""The flags that say which etcd is meant. They can stand before or after the subcommand."""

import re
from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.options import Command
from hangar._client.session import Session
from hangar._kube import kubeconfig
from hangar._kube.objects import Object
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError


def _remembered(*flags: str, **settings: Any) -> Any:
    return click.option(*flags, expose_value=False, callback=options.remember, **settings)


def of_hub(command: Command) -> Command:
    for option in (
        _remembered("-n", "--namespace", metavar="NAME", help="The context's, if not given."),
        _remembered("-k", "--kubeconfig", type=click.Path(path_type=Path), help="As --hub."),
    ):
        command = option(command)
    return options.hub(command)


def of_members(command: Command) -> Command:
    for option in (
        _remembered(
            "-s",
            "--credentials-secret",
            metavar="[NAMESPACE/]NAME",
            help="A Secret with a password and, unless it is root's, a username.",
        ),
        _remembered(
            "-c", "--cluster", metavar="NAME", help="An EtcdCluster, if there are several."
        ),
        _remembered("-p", "--pod", metavar="NAME", help="One member, or any pod that runs etcd."),
    ):
        command = option(command)
    return of_hub(command)


def given(name: str) -> Any:
    return click.get_current_context().meta.get(name)


def session() -> Session:
    found = options.session()
    found.external_hub = given("kubeconfig") or found.external_hub or given("usual_kubeconfig")
    return found


def namespace(session: Session) -> str:
    return str(given("namespace") or kubeconfig.load(session.hub_kubeconfig).namespace)


def key(session: Session, text: str) -> str:
    whole = text if "/" in text else f"{namespace(session)}/{text}"
    if not re.fullmatch("[-a-z0-9]{1,63}/[a-z0-9][-.a-z0-9]{0,252}", whole):
        raise BadInput(
            f"{whole[:140]!r} names nothing. Write `name` or `namespace/name`, in lower-case "
            "letters, digits and dashes."
        )
    return whole


def clusters(session: Session, namespace: str) -> list[Object]:
    try:
        return list(session.hub.list(names.ETCD_CLUSTER, namespace)["items"])
    except ApiError as error:
        if error.code != 404:
            raise
        raise HangarError(
            f"{session.hub.server} has no kind EtcdCluster. Choose another context, or install "
            "Hangar's chart there. For the embedded hub, use `hangar etcd`."
        ) from error


def cluster(session: Session, text: str) -> Object:
    if found := session.hub.get(names.ETCD_CLUSTER, key(session, text)):
        return found
    raise BadInput(f"There is no EtcdCluster {text}. `hangar etcd list` shows them all.")
