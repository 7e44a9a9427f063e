"""The flags that say which etcd is meant. They can stand before or after the subcommand."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from hangar._client import contexts
from hangar._client.session import Session
from hangar._command import options
from hangar._command.options import Command
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError

_READING = ("list", "logs", "members", "snapshot", "status")


def _remembered(*flags: str, **settings: Any) -> Any:
    return click.option(*flags, expose_value=False, callback=options.remember, **settings)


def of_hub(command: Command) -> Command:
    for option in (
        _remembered(
            "-n",
            "--namespace",
            metavar="NAME",
            help="The namespace. The default is that of the context.",
        ),
        _remembered(
            *("-k", "--kubeconfig", "kubeconfig_of_hub"),
            type=click.Path(path_type=Path),
            help="The same as --hub.",
        ),
        _remembered("--context", metavar="NAME", help="The same as --hub-context."),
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
            "-c",
            "--cluster",
            metavar="NAME",
            help="The EtcdCluster to use, if the namespace has several.",
        ),
        _remembered(
            "-p",
            "--pod",
            metavar="NAME",
            help="Talk to this member, or to any pod that runs etcd.",
        ),
    ):
        command = option(command)
    return of_hub(command)


def given(name: str) -> Any:
    return click.get_current_context().meta.get(name)


def session() -> Session:
    context = click.get_current_context()
    found: Session = context.meta.setdefault("session", options.session())
    if context.command.name not in _READING:
        found.show_hub()
    elif given("usual_kubeconfig") and found.external_hub and not given("hub"):
        # To look around, kubectl's plugin follows kubectl.
        found.asked_context = found.asked_context or contexts.current(found.external_hub)
    return found


def namespace(session: Session) -> str:
    return str(given("namespace") or session.hub_access.namespace)


def key(session: Session, text: str) -> str:
    whole = text if "/" in text else f"{namespace(session)}/{text}"
    if not re.fullmatch("[-a-z0-9]{1,63}/[a-z0-9][-.a-z0-9]{0,252}", whole):
        raise BadInput(
            f"{whole[:140]!r} names nothing. Write `name` or `namespace/name`, in lower-case "
            "letters, digits and dashes."
        )
    return whole


def clusters(session: Session, namespace: str) -> Sequence[EtcdCluster]:
    try:
        return session.hub.read_all(EtcdCluster, namespace)
    except ApiError as error:
        if error.code != 404:
            raise
        raise HangarError(
            f"{session.hub.server} has no kind EtcdCluster. Choose another context, or install "
            "Hangar's chart there. For the embedded hub, use `hangar etcd`."
        ) from error


def cluster(session: Session, text: str) -> EtcdCluster:
    if found := session.hub.read(EtcdCluster, key(session, text)):
        return found
    raise BadInput(f"There is no EtcdCluster {text}. `hangar etcd list` shows them all.")
