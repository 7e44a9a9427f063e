"""The data of RetainedTenants. It stays in the tenant's former account until somebody needs that
account's names, and is then copied, byte for byte, to one with random names."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager

from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.datastore.connections import DataStores
from hangar._features.retention.resource import RetainedTenant, by_datastore
from hangar._storage import copying
from hangar._storage.base import Account, Driver, Owner, erase_account, intact_account
from hangar._support.errors import Stalled


def account_in(retained: RetainedTenant) -> Account:
    account = retained.spec.account
    return Account(account.schema, account.user, account.prefix)


def original_owner(retained: RetainedTenant) -> Owner:
    return Owner(retained.spec.account.owner, retained.spec.tenant)


def copy_owner(retained: RetainedTenant) -> Owner:
    return Owner(f"{retained.name}.copy", retained.spec.tenant)


def is_copied(retained: RetainedTenant, driver: Driver) -> bool:
    return driver.settings.name in retained.spec.copied_in


def in_datastore(hub: HubClient, name: str) -> Sequence[RetainedTenant]:
    return hub.by_index(RetainedTenant, by_datastore, name)


def is_in_shard(hub: HubClient, retained: RetainedTenant) -> bool:
    """Only its tenant's manager touches its data, so that `locked` keeps all others out."""
    return hub.options.shard.has(retained.spec.tenant)


async def is_held_in(retained: RetainedTenant, driver: Driver) -> bool:
    owners = original_owner(retained), copy_owner(retained)
    return any([await driver.account_of(owner) for owner in owners])


def locked(hub: HubClient, name: str) -> AbstractAsyncContextManager[None]:
    return hub.holds.take(name, f"RetainedTenant {name}")


def missing(retained: RetainedTenant, driver: Driver) -> Stalled:
    return Stalled(
        "DataMissing",
        f"DataStore {driver.settings.name} no longer has the data of RetainedTenant "
        f"{retained.name}. Restore a backup.",
        retry_after=5,
    )


async def copy_from(
    hub: HubClient, retained: RetainedTenant, driver: Driver, source: Account
) -> None:
    """Gives it a copy of what nobody is writing."""
    try:
        own = await driver.claim(copy_owner(retained), None, None, source.key_prefix)
        async with driver.keyspace(source) as original, driver.keyspace(own) as target:
            await copying.replace(target, original)
    except Stalled:
        await erase_account(
            driver, copy_owner(retained)
        )  # It may be what has filled the datastore.
        raise
    await hub.patch(
        retained, {"spec": {"copiedIn": [*retained.spec.copied_in, driver.settings.name]}}
    )


async def copy_back(retained: RetainedTenant, driver: Driver, account: Account) -> None:
    if not (own := await intact_account(driver, copy_owner(retained))):
        raise missing(retained, driver)
    async with driver.keyspace(own) as source, driver.keyspace(account) as target:
        await copying.replace(target, source)


async def erase(datastores: DataStores, retained: RetainedTenant, places: Iterable[str]) -> None:
    async with locked(datastores.hub, retained.name):
        for name in places:
            datastore = datastores.hub.get(DataStore, name)
            if not datastore or datastore.is_given_up:
                continue
            for owner in (original_owner(retained), copy_owner(retained)):
                await erase_account(await datastores.driver(name), owner)


async def make_way(
    datastores: DataStores, driver: Driver, wanted: Account, heir: Owner | None, but: str = ""
) -> None:
    """Frees the schema and the user, if retained data has either. The same tenant, as an
    `heir`, gets the very account, emptied. `but` names a RetainedTenant to pass over."""
    hub = datastores.hub
    twins = [one.name for one in hub.list(DataStore) if one.endpoints == driver.settings.endpoints]
    for twin in twins:
        for retained in in_datastore(hub, twin):
            held = retained.spec.account
            if retained.name != but and (held.schema == wanted.schema or held.user == wanted.user):
                async with locked(hub, retained.name):
                    await _vacate(hub, retained.name, await datastores.driver(twin), wanted, heir)


async def _vacate(
    hub: HubClient, name: str, driver: Driver, wanted: Account, heir: Owner | None
) -> None:
    if not ((retained := hub.get(RetainedTenant, name)) and is_in_shard(hub, retained)):
        return
    # The record has the account from the tenant's status, which users may be able to write.
    account = await driver.account_of(owner := original_owner(retained))
    if not account or account[:2] != account_in(retained)[:2]:
        return
    if (tenant := hub.get(Tenant, owner.key)) and tenant.uid == owner.uid:
        return  # Its API servers have yet to stop.
    if not is_copied(retained, driver) and await driver.has_schema(account):
        await copy_from(hub, retained, driver, account)
    is_same = (*account[:2], account.key_prefix) == (*wanted[:2], wanted.key_prefix)
    if heir and is_same and heir.key == owner.key:
        await driver.grant(account)
        async with driver.keyspace(account) as keyspace:
            await keyspace.clear()
            await keyspace.journal.erase(sorted(await keyspace.journal.names(), reverse=True))
        await driver.reclaim(heir, account)
    await erase_account(driver, owner)
