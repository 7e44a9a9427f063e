"""Making RetainedTenants. Each has a Secret with its manifests and keys. That is in the
manager's namespace, as the tenant's own may be deleted."""

from datetime import timedelta

import msgspec
from msgspec.structs import replace

from hangar._api.tenant import Tenant
from hangar._api.tenant_status import StorageStatus
from hangar._controller.hub import HubClient
from hangar._features.datastore.connections import DataStores
from hangar._features.datastore.plan import recorded_account
from hangar._features.encryption.resource import KEYRING_SECRET, Encryption
from hangar._features.nodes.resource import NodeSet
from hangar._features.retention import accounts, plan
from hangar._features.retention.resource import (
    Reason,
    RetainedAccount,
    RetainedTenant,
    RetainedTenantSpec,
    by_uid,
)
from hangar._features.tenant import status
from hangar._features.tenant.credentials import IRREPLACEABLE, RETENTION_FINALIZER
from hangar._features.tenant.state import TenantState
from hangar._kube.model import Model, ObjectMeta, R, Versioned
from hangar._kube.models import Secret
from hangar._storage.base import Account, Driver, owner_of
from hangar._support import clock
from hangar._support.errors import Stalled

_FORMAT = 1
_KEY = "tenant.json"


class SavedSecret(Model):
    data: dict[str, bytes]
    type: str
    owned: bool
    """By the tenant. Otherwise the user has brought it."""


class Saved(Model):
    format: int
    tenant: Tenant
    secrets: dict[str, SavedSecret]
    encryption: Encryption | None = None
    node_set: NodeSet | None = None


def secret_key(hub: HubClient, name: str) -> str:
    return f"{hub.options.namespace}/retained.{name}"


def _manifest(resource: R) -> R:
    kept = ObjectMeta.of(resource.key, labels=resource.labels, annotations=resource.annotations)
    return replace(resource, metadata=kept)


async def _saved(hub: HubClient, tenant: Tenant, node_set: NodeSet | None) -> Saved:
    secrets = {}
    for part in (*IRREPLACEABLE, KEYRING_SECRET):
        if secret := await hub.read(Secret, f"{tenant.key}-{part}"):
            owned = any(owner.uid == tenant.uid for owner in secret.metadata.owner_references)
            secrets[part] = SavedSecret(secret.data, secret.type, owned)
    encryption = hub.get(Encryption, tenant.key)
    others = encryption and _manifest(encryption), node_set and _manifest(node_set)
    return Saved(_FORMAT, _manifest(tenant), secrets, *others)


async def create(
    datastores: DataStores,
    tenant: Tenant,
    name: str,
    reason: Reason,
    account: Account,
    restore: str = "",
) -> RetainedTenant:
    """Unless it exists. `tenant` is as it would come back."""
    hub, is_deleted = datastores.hub, reason == "Deleted"
    if found := hub.get(RetainedTenant, name):
        return found
    node_set = hub.get(NodeSet, tenant.key) if is_deleted else None
    content = msgspec.json.encode((await _saved(hub, tenant, node_set)).to_dict())
    await hub.apply(Secret(ObjectMeta.of(secret_key(hub, name)), {_KEY: content}))
    now, kept_for = (
        clock.now(),
        timedelta(seconds=plan.seconds(tenant, datastores.home_of(tenant))),
    )
    overrides = (tenant.status.storage.overrides or {}) if is_deleted else {}
    spec = RetainedTenantSpec(
        tenant=tenant.key,
        tenant_uid=tenant.uid,
        reason=reason,
        retained_at=now.isoformat(timespec="microseconds"),
        expires_at=clock.timestamp(now + kept_for),
        # A tenant that lives on needs its UID for its own account.
        account=RetainedAccount(tenant.uid if is_deleted else name, *account),
        data_stores=list(dict.fromkeys([datastores.name_for(tenant), *overrides.values()])),
        restore=restore,
        disks=node_set.disks if node_set and node_set.status.subnet else "",
    )
    return await hub.apply(
        RetainedTenant(ObjectMeta(name, finalizers=[RETENTION_FINALIZER]), spec)
    )


async def retain_deleted(datastores: DataStores, state: TenantState) -> None:
    """The first step of a tenant's deletion. A purge takes its earlier copies along."""
    hub, tenant, account = state.hub, state.tenant, recorded_account(state.tenant)
    if account and plan.outlives_deletion(tenant, datastores.home_of(tenant)):
        await create(datastores, tenant, plan.name_for(tenant), "Deleted", account)
    elif not tenant.keeps_data:
        for retained in hub.by_index(RetainedTenant, by_uid, tenant.uid):
            if retained.spec.tenant_uid == tenant.uid:
                await hub.delete(retained)


async def retain_source(
    datastores: DataStores, tenant: Tenant, source: Driver, occasion: str
) -> None:
    """Keeps the tenant as it was on a DataStore that it has left."""
    if account := await source.account_of(owner_of(tenant)):
        before = tenant.copy()
        before.status.storage = StorageStatus()
        status.set_storage(before, source, account)
        before.spec.data_store = before.spec.data_store and source.settings.name
        retained = await create(
            datastores, before, plan.name_for(tenant, occasion), "Migrated", account
        )
        await source.reclaim(accounts.original_owner(retained), account)


async def load(hub: HubClient, name: str) -> Saved:
    secret = await hub.read(Secret, key := secret_key(hub, name))
    try:
        content = secret.data.get(_KEY, b"") if secret else b""
        if msgspec.json.decode(content, type=Versioned).format > _FORMAT:
            raise Stalled("NewerFormat", f"Secret {key} is a newer Hangar's. Upgrade Hangar.")
        return msgspec.json.decode(content, type=Saved)
    except msgspec.DecodeError:
        message = f"Secret {key}, with the tenant's keys, is gone or damaged. Put it back."
        raise Stalled("KeysMissing", message, retry_after=5) from None
