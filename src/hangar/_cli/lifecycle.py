"""hangar start, stop, scale, upgrade and delete."""

from typing import Any

import click

from hangar._api import names
from hangar._cli import contexts, nodes, options, output, waiting
from hangar._cli.session import Session
from hangar._kube.objects import Object, annotations_of, dig, key_of
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput
from hangar._support.home import MAX_REPLICAS


def running_replicas(tenant: Object) -> int:
    """How many it has, or had before it was stopped."""
    remembered = annotations_of(tenant).get(names.RESUME_REPLICAS_ANNOTATION, "")
    return waiting.wanted_replicas(tenant) or (remembered.isdecimal() and int(remembered)) or 1


def check_replicas(session: Session, replicas: int) -> None:
    if replicas > MAX_REPLICAS and not session.external_hub:
        raise BadInput(f"--replicas is {replicas}. Ask for at most {MAX_REPLICAS} on one machine.")


def _set_replicas(session: Session, tenant: Object, replicas: int) -> None:
    if replicas != waiting.wanted_replicas(tenant):
        remembered = None if replicas else str(running_replicas(tenant))
        changes = {
            "metadata": {"annotations": {names.RESUME_REPLICAS_ANNOTATION: remembered}},
            "spec": {"controlPlane": {"deployment": {"replicas": replicas}}},
        }
        session.hub.patch(names.TENANT, key_of(tenant), changes)


def _prepare_if_it_has_nodes(session: Session, tenant: Object) -> None:
    if not session.external_hub and nodes.count(session.node_set(key_of(tenant))):
        session.prepare_nodes(tenant)


def resume(session: Session, tenant: Object) -> None:
    _prepare_if_it_has_nodes(session, tenant)
    _set_replicas(session, tenant, running_replicas(tenant))


def _forget_context(tenant: Object) -> None:
    contexts.remove(lambda origin: origin.get("uid") == tenant["metadata"]["uid"])


def remove(session: Session, tenant: Object, node_set: Object, *, wait: bool = True) -> None:
    """Either may be absent."""
    if names.is_switched_on(tenant, names.PROTECTED_ANNOTATION):
        raise BadInput(
            f"Tenant {options.short(key_of(tenant))} is protected. Remove its annotation "
            f"{names.PROTECTED_ANNOTATION} first."
        )
    if dig(node_set, "status.subnet"):
        session.prepare_nodes()
    doomed = [(names.NODE_SET, node_set)] * (not names.keeps_data(tenant)) + [
        (names.TENANT, tenant)
    ]
    doomed = [(kind, resource) for kind, resource in doomed if resource]
    for kind, resource in reversed(doomed):
        session.hub.delete(kind, key_of(resource), resource["metadata"]["uid"])
    for kind, resource in doomed if wait else []:
        waiting.until_deleted(session, kind, resource)
    if tenant:
        _forget_context(tenant)


def _finish(session: Session, key: str, replicas: int, result: str) -> None:
    if session.waits:
        if replicas:
            waiting.until_settled(session, names.TENANT, key)
        else:
            waiting.until_stopped(session, key)
        output.say(f"Tenant {options.short(key)} {result}.")


@click.command()
@options.tenant()
@options.waiting
def start(key: str) -> None:
    """Start a stopped tenant, with as many replicas as it had."""
    session = Session.of()
    session.prepare()
    tenant = session.tenant(key)
    resume(session, tenant)
    _finish(session, key, running_replicas(tenant), "is ready")


@click.command()
@options.tenant()
@options.waiting
def stop(key: str) -> None:
    """Stop a tenant's processes and nodes, and keep its data."""
    session = Session.of()
    tenant = session.tenant(key)
    if waiting.wanted_replicas(tenant) and nodes.count(session.node_set(key)):
        session.prepare_nodes()
    _set_replicas(session, tenant, 0)
    _finish(session, key, 0, "is stopped")


@click.command()
@options.tenant()
@click.option("--replicas", type=click.IntRange(0), metavar="N", help="Of the control plane.")
@nodes.node_options
@options.waiting
def scale(key: str, replicas: int | None, **given: Any) -> None:
    """Change a tenant's replicas, nodes or ports. Nodes are drained before they go."""
    if replicas is None and all(value is None for value in given.values()):
        raise click.UsageError("Give --replicas, --nodes, --port or --registry.")
    session = Session.of()
    check_replicas(session, replicas or 0)
    tenant = session.tenant(key)
    nodes.update(session, tenant, given)
    if replicas is not None:
        _prepare_if_it_has_nodes(session, tenant)
        _set_replicas(session, tenant, replicas)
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
    session = Session.of()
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
            f"Tenant {options.short(key)} cannot go from {installed} to v{version}: "
            f"{error.causes}."
        ) from error
    session.prepare(version)
    _prepare_if_it_has_nodes(session, upgraded)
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
    session, name = Session.of(), options.short(key)
    tenant, node_set = session.hub.get(names.TENANT, key), session.node_set(key)
    if not tenant and (keep_data or not node_set):
        output.say(f"There is no tenant {name}, so nothing was deleted.")
        return
    if keep_data:
        changes = {"metadata": {"annotations": {names.KEEP_DATA_ANNOTATION: "true"}}}
        tenant = session.hub.patch(names.TENANT, key, changes)
    remove(session, tenant, node_set, wait=session.waits)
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
