"""Stopping, resuming and removing tenants."""

from hangar._api import names
from hangar._client import contexts, nodes, waiting
from hangar._client.session import Session
from hangar._kube.objects import (
    Object,
    annotations_of,
    dig,
    key_of,
)
from hangar._support.errors import BadInput
from hangar._support.home import MAX_REPLICAS


def running_replicas(tenant: Object) -> int:
    """How many it has, or had before it was stopped."""
    remembered = annotations_of(tenant).get(names.RESUME_REPLICAS_ANNOTATION, "")
    return waiting.wanted_replicas(tenant) or (remembered.isdecimal() and int(remembered)) or 1


def check_replicas(session: Session, replicas: int) -> None:
    if replicas > MAX_REPLICAS and not session.external_hub:
        raise BadInput(f"--replicas is {replicas}. Ask for at most {MAX_REPLICAS} on one machine.")


def set_replicas(session: Session, tenant: Object, replicas: int) -> None:
    if replicas != waiting.wanted_replicas(tenant):
        remembered = None if replicas else str(running_replicas(tenant))
        changes = {
            "metadata": {"annotations": {names.RESUME_REPLICAS_ANNOTATION: remembered}},
            "spec": {"controlPlane": {"deployment": {"replicas": replicas}}},
        }
        session.hub.patch(names.TENANT, key_of(tenant), changes)


def prepare_if_it_has_nodes(session: Session, tenant: Object) -> None:
    if not session.external_hub and nodes.count(session.node_set(key_of(tenant))):
        session.prepare_nodes(tenant)


def resume(session: Session, tenant: Object) -> None:
    prepare_if_it_has_nodes(session, tenant)
    set_replicas(session, tenant, running_replicas(tenant))


def stop(session: Session, tenant: Object) -> None:
    if waiting.wanted_replicas(tenant) and nodes.count(session.node_set(key_of(tenant))):
        session.prepare_nodes()
    set_replicas(session, tenant, 0)


def _forget_context(tenant: Object) -> None:
    contexts.remove(lambda origin: origin.get("uid") == tenant["metadata"]["uid"])


def remove(session: Session, tenant: Object, node_set: Object, *, wait: bool = True) -> None:
    """Either may be absent."""
    if names.is_switched_on(tenant, names.PROTECTED_ANNOTATION):
        raise BadInput(
            f"Tenant {names.short(key_of(tenant))} is protected. Remove its annotation "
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
    if tenant and not session.quiet:  # Only commands make contexts.
        _forget_context(tenant)
