"""Stopping, resuming and removing tenants."""

from hangar._api.tenant import PROTECTED_ANNOTATION, RESUME_REPLICAS_ANNOTATION, Tenant
from hangar._client import contexts, retained, waiting
from hangar._client.session import Session
from hangar._features.nodes.resource import NodeSet
from hangar._features.pool.resource import TEMPORARY_LABEL
from hangar._features.retention.resource import RETENTION_ANNOTATION
from hangar._support.errors import BadInput, HangarError
from hangar._support.home import MAX_REPLICAS


def running_replicas(tenant: Tenant) -> int:
    """How many it has, or had before it was stopped."""
    remembered = tenant.annotations.get(RESUME_REPLICAS_ANNOTATION, "")
    return tenant.deployment.replicas or (remembered.isdecimal() and int(remembered)) or 1


def running(session: Session, key: str) -> Tenant:
    if (tenant := session.tenant(key)).is_stopped:
        raise HangarError(f"{tenant.title} is stopped. Run `hangar start {tenant.short_name}`.")
    return tenant


def check_replicas(session: Session, replicas: int) -> None:
    if replicas > MAX_REPLICAS and not session.external_hub:
        raise BadInput(f"--replicas is {replicas}. Ask for at most {MAX_REPLICAS} on one machine.")


def set_replicas(session: Session, tenant: Tenant, replicas: int) -> None:
    if replicas != tenant.deployment.replicas:
        remembered = None if replicas else str(running_replicas(tenant))
        changes = {
            "metadata": {"annotations": {RESUME_REPLICAS_ANNOTATION: remembered}},
            "spec": {"controlPlane": {"deployment": {"replicas": replicas}}},
        }
        session.hub.change(tenant, changes)


def has_nodes(session: Session, tenant: Tenant) -> bool:
    return bool((node_set := session.node_set(tenant.key)) and node_set.spec.replicas)


def prepare_if_it_has_nodes(session: Session, tenant: Tenant) -> None:
    if has_nodes(session, tenant):
        session.prepare_nodes(tenant.version)


def resume(session: Session, tenant: Tenant) -> None:
    prepare_if_it_has_nodes(session, tenant)
    set_replicas(session, tenant, running_replicas(tenant))


def stop(session: Session, tenant: Tenant) -> None:
    session.show_hub()
    if not tenant.is_stopped and has_nodes(session, tenant):
        session.prepare_nodes()
    set_replicas(session, tenant, 0)


def forgo_retention(session: Session, tenant: Tenant) -> None:
    session.hub.annotate(tenant, {RETENTION_ANNOTATION: "0"})


def check_unprotected(tenant: Tenant) -> None:
    if tenant.is_switched_on(PROTECTED_ANNOTATION):
        raise BadInput(
            f"{tenant.title} is protected. Remove its annotation {PROTECTED_ANNOTATION} first."
        )


def remove(
    session: Session,
    tenant: Tenant | None,
    node_set: NodeSet | None,
    *,
    wait: bool = True,
    keep_context: bool = False,
    purge: bool = False,
) -> None:
    session.show_hub()
    if tenant:
        check_unprotected(tenant)
        if purge:
            forgo_retention(session, tenant)
        elif not (tenant.keeps_data or TEMPORARY_LABEL in tenant.labels):
            retained.check_served(session)
    if node_set and node_set.status.subnet:
        session.prepare_nodes()
    doomed = [one for one in (None if tenant and tenant.keeps_data else node_set, tenant) if one]
    for resource in reversed(doomed):
        session.hub.remove(resource)
    for resource in doomed if wait else []:
        waiting.until_deleted(session, resource)
    if tenant and not (session.quiet or keep_context):  # Only commands make contexts.
        contexts.forget(tenant, session.hub.server)
