"""Reading all of a tenant's data, for a backup or a clone."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hangar._api.tenant import Tenant
from hangar._controller.operation import Operation
from hangar._features.datastore.connections import DataStores
from hangar._storage.base import Account
from hangar._storage.keyspace import Keyspace
from hangar._support.errors import HangarError


@asynccontextmanager
async def reading(
    operation: Operation, datastores: DataStores, key: str
) -> AsyncIterator[tuple[Tenant, Keyspace, Account]]:
    """No restore or migration erases the tenant's data meanwhile."""
    async with operation.hold_settled(key) as tenant:
        if tenant.keeps_more_than_events_elsewhere:
            raise HangarError(
                f"Tenant {tenant.name} keeps more than events in spec.dataStoreOverrides, which "
                "a copy would lack. Take snapshots of its datastores instead."
            )
        async with datastores.keyspace(tenant) as (keyspace, account):
            yield tenant, keyspace, account
