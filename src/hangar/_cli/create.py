"""hangar create."""

import re
import time
from pathlib import Path
from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.node_options import node_options
from hangar._client import contexts, creation, output, reach, waiting
from hangar._client.blueprint import Blueprint
from hangar._client.session import Session
from hangar._kube.objects import (
    Object,
    key_of,
)
from hangar._support.errors import HangarError

_GATE = r"[A-Za-z][A-Za-z0-9:]*=(?i:true|false)"
_API_SWITCH = r"[A-Za-z0-9./-]+(=(?i:true|false))?"


def _pairs(pattern: str, example: str) -> Any:
    def check(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> str | None:
        pairs = [pair.strip() for text in given for pair in text.split(",") if pair.strip()]
        for pair in pairs:
            if not re.fullmatch(pattern, pair):
                raise click.BadParameter(f"{pair!r} is not of the form {example}.")
        return ",".join(re.sub("=.*", lambda value: value[0].lower(), p) for p in pairs) or None

    return check


def _read(config: str | None, key: str | None, given: Object) -> tuple[str, Blueprint]:
    file = None
    if config is not None:
        from hangar._cli.kind.translation import Translation

        file = Translation(config)
        for field in file.unhonoured:
            output.say(f"Warning: {file.source}: not honoured: {field}.")
        key = key or (file.name and names.tenant_key(file.name))
    if not key:
        raise click.UsageError("Missing argument 'NAME'.")
    return key, Blueprint(given, file)


def _merge(session: Session, tenant: Object, path: Path) -> None:
    context = contexts.context_name(key_of(tenant))
    # Or the next command would take the tenant for the hub.
    switch = not (session.external_hub and path.resolve() == session.external_hub.resolve())
    if contexts.merge(
        path, tenant, session.admin_access(tenant), session.hub.server, switch=switch
    ):
        output.say(f"Warning: replaced the context {context}, which was not from this hub.")
    if switch:
        output.say(f"The current context in {path} is {context}.")
    else:
        output.say(f"{path} has the context {context}. The current one stays the hub's.")


@click.command()
@options.tenant(required=False)
@options.kubernetes_version
@click.option("--replicas", type=click.IntRange(0), metavar="N", help="The default is 1.")
@click.option("--datastore", metavar="DS", help="The DataStore for its data.")
@click.option(
    "--datastore-selector", metavar="LABELS", help="Or the least loaded one with these labels."
)
@click.option(
    "--feature-gates",
    multiple=True,
    metavar="GATE=BOOL,..",
    callback=_pairs(_GATE, "Name=true"),
    help="For all three components.",
)
@click.option(
    "--runtime-config",
    multiple=True,
    metavar="API=BOOL,..",
    callback=_pairs(_API_SWITCH, "group/version=true"),
    help="APIs to turn on or off.",
)
@click.option(
    "--key-algorithm",
    type=click.Choice(["ECDSA-P256", "RSA-2048", "RSA-3072", "RSA-4096"]),
    help="For its certificates. The default is ECDSA-P256.",
)
@options.controllers
@options.sleep_after
@node_options
@click.option(
    "--config",
    type=click.Path(allow_dash=True),
    metavar="KIND.yaml",
    help="One of kind's cluster files. It may give the NAME.",
)
@click.option("--fresh", is_flag=True, help="First delete the tenant and its data, if it exists.")
@click.option("--no-merge", is_flag=True, help="Leave your kubeconfig alone.")
@options.waiting
def create(key: str | None, config: str | None, fresh: bool, no_merge: bool, **given: Any) -> None:
    """Create a cluster, or resume the one of that name."""
    began, session = time.monotonic(), options.session()
    key, blueprint = _read(config, key, given)
    name, given = names.short(key), blueprint.given
    if given["sleep_after"] == "never":
        given["sleep_after"] = None
    kubeconfig_path = None if no_merge or not session.waits else contexts.target()
    creation.submit(session, key, blueprint, fresh=fresh)
    if not session.waits:
        output.say(f"Tenant {name} is on its way. Run this again without --no-wait to finish.")
        return

    try:
        tenant = waiting.until_settled(session, names.TENANT, key)
    except HangarError:
        tenant = session.hub.get(names.TENANT, key)
        if kubeconfig_path and names.serves(tenant):
            _merge(session, tenant, kubeconfig_path)  # Its old replicas still serve.
        raise
    running = waiting.wanted_replicas(tenant)
    output.say(
        f"Tenant {name} is {'ready' if running else 'stopped'} after "
        f"{time.monotonic() - began:.1f} s: Kubernetes {tenant['spec']['kubernetes']['version']} "
        f"at https://{tenant['status']['controlPlaneEndpoint']}."
    )
    if kubeconfig_path:
        _merge(session, tenant, kubeconfig_path)
    if running and reach.is_internal(session, tenant):
        output.say(
            "Warning: that address is a ClusterIP. From outside the cluster, use "
            "`hangar kubectl`, or set spec.controlPlane.service.serviceType."
        )
    listing = "nodes" if given["nodes"] else "namespaces"
    next_command = f"kubectl {name} -- get {listing}" if running else f"start {name}"
    output.say(f"Try: hangar {next_command}")


COMMANDS = [create]
