"""hangar create."""

import re
import time
from typing import Any

import click

from hangar._api import names
from hangar._api.tenant import NEVER, Tenant
from hangar._client import creation, output, reach, waiting
from hangar._client.blueprint import Blueprint
from hangar._client.kind.translation import Translation
from hangar._command import merging, options
from hangar._command.node_options import node_options
from hangar._command.simulated_options import simulated_options
from hangar._kube.objects import (
    Object,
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
        file = Translation(config, given["kubernetes_version"])
        for field in file.unhonoured:
            output.say(f"Warning: {file.source}: not honoured: {field}.")
        if not key and file.name != file.name_in_file:
            output.say(
                f"Warning: no tenant can be named {file.name_in_file}, so it is {file.name}."
            )
        key = key or (file.name and names.tenant_key(file.name))
    if not key:
        raise click.UsageError("Missing argument 'NAME'.")
    return key, Blueprint(given, file)


@click.command()
@options.tenant(required=False)
@options.kubernetes_version
@click.option(
    "--replicas",
    type=click.IntRange(0),
    metavar="N",
    help="The number of control-plane replicas. The default is 1.",
)
@click.option("--datastore", metavar="DS", help="The DataStore that holds the tenant's data.")
@click.option(
    "--datastore-selector",
    metavar="LABELS",
    help="Put the tenant on the least loaded DataStore that has these labels.",
)
@click.option(
    "--feature-gates",
    multiple=True,
    metavar="GATE=BOOL,..",
    callback=_pairs(_GATE, "Name=true"),
    help="Feature gates for the API server, the controller-manager and the scheduler.",
)
@click.option(
    "--runtime-config",
    multiple=True,
    metavar="API=BOOL,..",
    callback=_pairs(_API_SWITCH, "group/version=true"),
    help="The API groups to turn on or off, as in kube-apiserver's flag of that name.",
)
@click.option(
    "--key-algorithm",
    type=click.Choice(["ECDSA-P256", "RSA-2048", "RSA-3072", "RSA-4096"]),
    help="The key algorithm of the tenant's certificates. The default is ECDSA-P256.",
)
@options.controllers
@options.idle_times
@options.storage_limit
@options.record_requests
@node_options
@simulated_options
@click.option(
    "--config",
    type=click.Path(allow_dash=True),
    metavar="KIND.yaml",
    help="A kind cluster file to take the settings from. If it has a name, NAME is optional.",
)
@click.option("--fresh", is_flag=True, help="First delete the tenant, if it exists.")
@options.no_merge
@options.waiting
def create(key: str | None, config: str | None, fresh: bool, no_merge: bool, **given: Any) -> None:
    """Create a cluster, or resume the one of that name."""
    began, session = time.monotonic(), options.session()
    key, blueprint = _read(config, key, given)
    name, given = names.short(key), blueprint.given
    if given["sleep_after"] == NEVER:
        given["sleep_after"] = None
    kubeconfig_path = merging.target(session, no_merge)
    creation.submit(session, key, blueprint, fresh=fresh)
    if not session.waits:
        output.say(f"Tenant {name} is on its way. Run this again without --no-wait to finish.")
        return

    try:
        tenant = waiting.until_settled(session, Tenant, key)
    except HangarError:
        if (stalled := session.hub.read(Tenant, key)) and stalled.serves:
            merging.merge(
                session, stalled, kubeconfig_path, switch=True
            )  # Its old replicas serve.
        raise
    running = not tenant.is_stopped
    output.say(
        f"Tenant {name} is {'ready' if running else 'stopped'} after "
        f"{time.monotonic() - began:.1f} s: Kubernetes v{tenant.version} "
        f"at https://{tenant.status.control_plane_endpoint}."
    )
    merging.merge(session, tenant, kubeconfig_path, switch=True)
    if running and reach.is_internal(session, tenant):
        output.say(
            "Warning: that address is a ClusterIP. From outside the cluster, use "
            "`hangar kubectl`, or set spec.controlPlane.service.serviceType."
        )
    listing = "nodes" if given["nodes"] or given["simulated_nodes"] else "namespaces"
    next_command = f"kubectl {name} get {listing}" if running else f"start {name}"
    output.say(f"Try: hangar {next_command}")
