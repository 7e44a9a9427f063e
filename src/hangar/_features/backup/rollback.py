"""What a restore in place goes back to: a RetainedTenant with a copy of the tenant's data."""

from hangar._api.tenant import Tenant, TenantSecret
from hangar._features.backup.resource import Restore
from hangar._features.datastore.connections import DataStores
from hangar._features.retention import accounts, records
from hangar._features.retention.plan import name_for
from hangar._features.retention.resource import RetainedTenant
from hangar._features.tenant import credentials
from hangar._features.tenant.secrets import replace_root
from hangar._support.errors import Stalled


async def has_data(datastores: DataStores, tenant: Tenant) -> bool:
    async with datastores.keyspace(tenant) as (keyspace, _):
        return bool(await keyspace.count(await keyspace.revision()))


async def save(datastores: DataStores, tenant: Tenant, restore: Restore) -> str:
    """Of a tenant that has stopped. Returns the name, or nothing if there is no data to keep."""
    if not await has_data(datastores, tenant):
        return ""
    driver, account = await datastores.driver_of(tenant), await datastores.account_of(tenant)
    name = name_for(tenant, restore.uid)
    retained = await records.create(datastores, tenant, name, "Restored", account, restore.name)
    if not accounts.is_copied(retained, driver):
        await accounts.copy_from(datastores.hub, retained, driver, account)
    return name


async def put_back(datastores: DataStores, tenant: Tenant, retained: RetainedTenant) -> None:
    driver = await datastores.driver_of(tenant)
    async with datastores.keyspace(tenant) as (keyspace, account):
        await keyspace.clear()
        try:
            await keyspace.check_room()
        except Stalled:
            await driver.reclaim_space()  # What was half written may be what has filled it.
    await accounts.copy_back(retained, driver, account)
    saved = await records.load(datastores.hub, retained.name)
    for part in credentials.ROOTS:
        secret = await datastores.hub.read(TenantSecret, f"{tenant.key}-{part}")
        if secret and secret.data != saved.secrets[part].data:
            await replace_root(datastores.hub, secret, saved.secrets[part].data)
