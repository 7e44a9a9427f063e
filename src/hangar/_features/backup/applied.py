"""The Restores that a tenant has had, by name and by a digest of their spec.

They are in a Secret of the tenant's, which outlasts both a Restore and the tenant's status.
"""

from hangar._api.tenant import RESTORE_ANNOTATION, RESTORING, Tenant, TenantSecret
from hangar._controller.hub import HubClient
from hangar._features.backup.resource import Restore
from hangar._features.tenant.credentials import RESTORES, RETENTION_FINALIZER
from hangar._features.tenant.state import TenantState
from hangar._support.digest import digest
from hangar._support.errors import Waiting


def _listed(hub: HubClient, tenant: Tenant) -> dict[str, bytes]:
    secret = hub.get(TenantSecret, f"{tenant.key}-{RESTORES}")
    # A backup tool brings it back without owners.
    is_ours = secret and all(owner.uid == tenant.uid for owner in secret.metadata.owner_references)
    return secret.data if secret and is_ours else {}


def _entry(restore: Restore) -> tuple[str, bytes]:
    return restore.name, digest(restore.spec.to_dict()).encode()


def has(hub: HubClient, tenant: Tenant, restore: Restore) -> bool:
    return _entry(restore) in _listed(hub, tenant).items()


async def _store(hub: HubClient, tenant: Tenant, listed: dict[str, bytes]) -> None:
    if listed != _listed(hub, tenant):
        wanted = TenantSecret(tenant.owned(RESTORES), listed)
        wanted.metadata.finalizers = [RETENTION_FINALIZER]
        await hub.ensure(wanted, hub.get(TenantSecret, wanted.key), exact=True)


async def add(hub: HubClient, tenant: Tenant, restore: Restore) -> None:
    await _store(hub, tenant, _listed(hub, tenant) | dict([_entry(restore)]))


async def forget(hub: HubClient, tenant: Tenant, name: str) -> None:
    """For another Restore of the same name."""
    await _store(hub, tenant, {n: d for n, d in _listed(hub, tenant).items() if n != name})


async def set_holder(hub: HubClient, tenant: Tenant, name: str | None) -> Tenant:
    """Only if it is unchanged, as a migration must not have begun meanwhile."""
    return await hub.annotate(tenant, {RESTORE_ANNOTATION: name}, if_unchanged=True)


async def release_if_restored(state: TenantState) -> None:
    """Also when a repository has put the annotation back."""
    tenant = state.tenant
    if tenant.awaited_restore and tenant.awaited_restore in _listed(state.hub, tenant):
        tenant.metadata = (await set_holder(state.hub, tenant, None)).metadata.copy()
    state.stopped |= tenant.awaited_restore is not None


async def report_hold(state: TenantState) -> None:
    """A Restore begins to write only once the tenant reports this."""
    if state.is_at_rest and (name := state.tenant.awaited_restore) is not None:
        state.operation = Waiting(RESTORING, f"It is stopped until Restore {name} is complete.")
