"""Finding and purging RetainedTenants."""

from contextlib import suppress

from hangar._api.tenant import Tenant
from hangar._client import waiting
from hangar._client.session import Session
from hangar._features.retention.resource import RetainedTenant
from hangar._kube.objects import group_path
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import BadInput


def check_served(session: Session) -> None:
    request = Request("GET", group_path(RetainedTenant.KIND.api_version), missing_ok=True)
    served = [resource["name"] for resource in session.hub.send(request).get("resources", [])]
    if RetainedTenant.KIND.plural not in served:
        step = "Upgrade its chart" if session.external_hub else "Run `hangar up`"
        raise BadInput(f"The hub's manager is too old to keep deleted tenants. {step} first.")


def listed(
    session: Session, key: str | None = None, name: str | None = None
) -> list[RetainedTenant]:
    """Of one tenant or of all, oldest first."""
    session.check_installed()
    check_served(session)
    every = session.hub.read_all(RetainedTenant)
    found = [one for one in every if key in (None, one.spec.tenant) and name in (None, one.name)]
    return sorted(found, key=lambda one: one.spec.retained_at)


def left_by(session: Session, tenant: Tenant) -> list[RetainedTenant]:
    with suppress(ApiError, BadInput):  # A user of one namespace may not list them.
        return [one for one in listed(session, tenant.key) if one.spec.tenant_uid == tenant.uid]
    return []


def purge(session: Session, doomed: list[RetainedTenant]) -> None:
    if any(retained.spec.disks for retained in doomed):
        session.prepare_nodes()
    for retained in doomed:
        session.hub.remove(retained)
    for retained in doomed if session.waits else ():
        waiting.until_deleted(session, retained)
