"""hangar start, stop, scale, upgrade and delete."""

from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.node_options import node_options
from hangar._client import nodes, output, tenants, waiting
from hangar._client.session import Session
from hangar._kube.objects import dig
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput


def _finish(session: Session, key: str, replicas: int, result: str) -> None:
    if session.waits:
        if replicas:
            waiting.until_settled(session, names.TENANT, key)
        else:
            waiting.until_stopped(session, key)
        output.say(f"Tenant {names.short(key)} {result}.")


@click.command()
@options.tenant()
@options.waiting
def start(key: str) -> None:
    """Start a stopped tenant, with as many replicas as it had."""
    session = options.session()
    session.prepare()
    tenant = session.tenant(key)
    tenants.resume(session, tenant)
    _finish(session, key, tenants.running_replicas(tenant), "is ready")


@click.command()
@options.tenant()
@options.waiting
def stop(key: str) -> None:
    """Stop a tenant's processes and nodes, and keep its data."""
    session = options.session()
    tenants.stop(session, session.tenant(key))
    _finish(session, key, 0, "is stopped")


@click.command()
@options.tenant()
@click.option("--replicas", type=click.IntRange(0), metavar="N", help="Of the control plane.")
@node_options
@options.sleep_after
@options.waiting
def scale(key: str, replicas: int | None, **given: Any) -> None:
    """Change a tenant's replicas, nodes, ports or sleep. Nodes are drained before they go."""
    if replicas is None and all(value is None for value in given.values()):
        raise click.UsageError("Give --replicas, --nodes, --port, --registry or --sleep-after.")
    session = options.session()
    tenants.check_replicas(session, replicas or 0)
    tenant = session.tenant(key)
    nodes.update(session, tenant, given)
    if after := given["sleep_after"]:
        asked = {names.SLEEP_ANNOTATION: None if after == "never" else after}
        session.hub.patch(names.TENANT, key, {"metadata": {"annotations": asked}})
    if replicas is not None:
        tenants.prepare_if_it_has_nodes(session, tenant)
        tenants.set_replicas(session, tenant, replicas)
    running = waiting.wanted_replicas(tenant) if replicas is None else replicas
    counts = {"replica": replicas, "node": given["nodes"]}
    result = " and ".join(
        f"{n} {what}{'s' * (n != 1)}" for what, n in counts.items() if n is not None
    )
    later = "" if running or replicas is not None else " from its next start"
    _finish(session, key, running, f"has {result or 'its new settings'}{later}")


@click.command()
@options.tenant()
@click.option("--kubernetes-version", required=True, metavar="V", help="Such as 1.34 or 1.34.3.")
@options.waiting
def upgrade(key: str, kubernetes_version: str) -> None:
    """Roll a tenant to another patch, or to the next minor version, and then its nodes."""
    session = options.session()
    tenant = session.tenant(key)
    version = session.resolve("kube-apiserver", kubernetes_version)
    changes = {"spec": {"kubernetes": {"version": f"v{version}"}}}
    try:
        upgraded = session.hub.patch(names.TENANT, key, changes, dry_run=True)
    except ApiError as error:
        if error.code != 422:
            raise
        installed = dig(tenant, "status.kubernetesResources.version.version")
        raise BadInput(
            f"Tenant {names.short(key)} cannot go from {installed} to v{version}: {error.causes}."
        ) from error
    session.prepare(version)
    tenants.prepare_if_it_has_nodes(session, upgraded)
    session.hub.patch(names.TENANT, key, changes)
    replicas = waiting.wanted_replicas(tenant)
    result = f"runs v{version}" if replicas else f"is stopped, and will start on v{version}"
    _finish(session, key, replicas, result)


@click.command()
@options.tenant()
@click.option(
    "--keep-data", is_flag=True, help="Leave its data in the datastore, and its nodes' disks."
)
@options.waiting
def delete(key: str, keep_data: bool) -> None:
    """Delete a tenant, its data, its nodes and its kubeconfig context."""
    session, name = options.session(), names.short(key)
    tenant, node_set = session.hub.get(names.TENANT, key), session.node_set(key)
    if not tenant and (keep_data or not node_set):
        output.say(f"There is no tenant {name}, so nothing was deleted.")
        return
    if keep_data:
        changes = {"metadata": {"annotations": {names.KEEP_DATA_ANNOTATION: "true"}}}
        tenant = session.hub.patch(names.TENANT, key, changes)
    tenants.remove(session, tenant, node_set, wait=session.waits)
    if session.waits:
        output.say(f"{'Tenant' if tenant else 'NodeSet'} {name} is deleted.")
    if node_set and names.keeps_data(tenant):
        output.say(f"Its nodes' disks stay, until you run `hangar delete {name}` again.")
    storage = dig(tenant, "status.storage", {})
    if names.keeps_data(tenant) and "setup" in storage:
        output.say(
            f"Its data stays in DataStore {storage['dataStoreName']}. A tenant named {name} with "
            f"spec.dataStoreSchema {storage['setup']['schema']} gets it back."
        )


COMMANDS = [start, stop, scale, upgrade, delete]
