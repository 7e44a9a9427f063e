"""A tenant's account in its datastore.

The status names the account, but users may be able to write there. So no certificate is signed
on its word alone: the datastore must confirm it, or the tenant must already hold a key to it.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress

from hangar._api.datastore import WATCH_PROGRESS, DataStore
from hangar._api.tenant import FINALIZER, Tenant, TenantSecret
from hangar._features.datastore import plan
from hangar._features.datastore.connections import DataStores
from hangar._features.retention.resource import RetainedTenant, by_uid
from hangar._features.tenant import credentials, status
from hangar._features.tenant.client import data_of
from hangar._features.tenant.placement import OVERRIDES, Placement, override_entry
from hangar._features.tenant.plan import kine
from hangar._features.tenant.state import TenantState
from hangar._storage.base import (
    Account,
    Driver,
    Owner,
    Settings,
    erase_account,
    intact_account,
    owner_of,
)
from hangar._support.address import Address
from hangar._support.digest import digest
from hangar._support.errors import NotReady, Stalled, Waiting, invalid

MakeWay = Callable[[Driver, Account, Owner | None], Awaitable[None]]
"""Frees an account's names, if retained data has them. The owner may inherit the very account."""


def _pending(name: str) -> Waiting:
    message = f"Waiting to find the tenant's data at the endpoints of DataStore {name}."
    return Waiting("DataStorePending", message, retry_after=1)


def _data_missing(driver: Driver, account: Account) -> Stalled:
    """Making the account again would quietly start an empty cluster."""
    return Stalled(
        "DataMissing",
        f"DataStore {driver.settings.name} has no record of this tenant's schema "
        f"{account.schema}. Point it at the server that has the data, or restore a backup.",
        retry_after=5,
    )


class _Confirmed:
    """What datastores have confirmed for one tenant, so that most reconciles do not ask them."""

    def __init__(self, tenant: Tenant) -> None:
        # During a restore, the account may have to be made again.
        self.occasion = tenant.uid, tenant.awaited_restore
        self.accounts: dict[Driver, Account] = {}
        self.password: tuple[Driver, Account, bytes] | None = None


class Accounts:
    def __init__(self, datastores: DataStores, make_way: MakeWay) -> None:
        self.make_way = make_way
        self._datastores = datastores
        self._hub = datastores.hub
        self._confirmed: dict[str, _Confirmed] = {}

    async def forget(self, key: str) -> None:
        """The next reconcile asks again, and grants the account its rights."""
        self._confirmed.pop(key, None)

    async def ensure(self, state: TenantState) -> None:
        tenant = state.tenant
        state.placement = await self.place(tenant)
        status.set_storage(tenant, state.placement.driver, state.placement.account)
        for name in self._datastores.used_by(tenant):
            endpoints = found.endpoints if (found := self._hub.get(DataStore, name)) else []
            state.egress.update(Address.parse(endpoint.lower()) for endpoint in endpoints)

    async def set_password(self, state: TenantState) -> None:
        """Only once its Secret has it."""
        driver, account = state.placement.driver, state.placement.account
        password = state.secrets.data[credentials.DATASTORE_CONFIG]["DB_PASSWORD"]
        known = self._known(state.tenant)
        reachable = state.placement.confirmed and not self._datastores.trouble(
            driver.settings.name
        )
        if reachable and known.password != (driver, account, password):
            await driver.set_password(account, password.decode(errors="replace"))
            known.password = driver, account, password

    async def check_health(self, state: TenantState) -> None:
        tenant = state.tenant
        used = [self._datastores.name_for(tenant), *plan.overrides_of(tenant).values()]
        trouble = next(filter(None, map(self._datastores.trouble, used)), None)
        if isinstance(trouble, Stalled) and state.config.replicas:
            raise trouble

    async def check_names(self, state: TenantState) -> None:
        if wish := plan.unmet_wish(state.tenant, state.placement.account):
            raise wish

    async def doubt_on_failure(self, state: TenantState) -> None:
        """When a tenant stops being Ready, the cause may be that its data is gone."""
        if state.obstacle and state.tenant.is_ready:
            await self.forget(state.tenant.key)

    async def place(self, tenant: Tenant, *, dry_run: bool = False) -> Placement:
        """A tenant that has an account is still managed while its datastore is down."""
        name, overrides = self._datastores.name_for(tenant), plan.overrides_of(tenant)
        account, trouble = plan.recorded_account(tenant), self._datastores.trouble(name)
        if trouble and (dry_run or not account):
            raise trouble
        driver, known = await self._datastores.driver(name), self._known(tenant).accounts
        if dry_run:
            await self._adopt(tenant, driver, account, dry_run=True)
        elif restored := self._restored_account(tenant, driver):
            known[driver] = account = await self._take_back(tenant, driver, restored)
        elif not account:
            known[driver] = account = await self._open(tenant, driver)
        elif not trouble and known.get(driver) != account:
            known.pop(driver, None)
            if found := await self._confirm(tenant, driver, account):
                known[driver] = account = found
        assert account
        confirmed = dry_run or known.get(driver) == account
        if not confirmed and (
            self._has_moved(tenant, driver) or not self._holds_key(tenant, driver, account)
        ):
            raise trouble or _pending(name)
        elsewhere = {
            resource: await self._share(tenant, driver, account, other, confirmed and not dry_run)
            for resource, other in overrides.items()
        }
        on_etcd, datastore = driver.settings.driver == "etcd", self._hub.get(DataStore, name)
        image = None if on_etcd else self._hub.options.kine_image or kine.IMAGE
        is_current = not (datastore and datastore.last_condition(WATCH_PROGRESS))
        return Placement(driver, account, elsewhere, image, confirmed, is_current)

    async def check_siblings(self, driver: Driver, owner: Owner, user: str) -> None:
        """That this datastore's certificate for the user opens nobody else's data in another."""
        for sibling in await self._siblings(driver):
            if sibling.settings.endpoints != driver.settings.endpoints:
                await sibling.check_user(owner, user)

    async def check_shareable(self, driver: Driver, owner: Owner) -> None:
        """By the datastore's own record, which knows other hubs' tenants too."""
        refusal = plan.why_unshareable(self._hub.get(DataStore, driver.settings.name))
        if refusal and await driver.tenants() - {owner.key} and not await driver.account_of(owner):
            raise refusal

    @asynccontextmanager
    async def admitting(self, driver: Driver, owner: Owner) -> AsyncIterator[None]:
        """Around the making of an account."""
        name = driver.settings.name
        for_one = plan.why_unshareable(self._hub.get(DataStore, name))
        async with self._hub.exclusively(f"admit.{digest(name)}") if for_one else nullcontext():
            await self.check_shareable(driver, owner)
            yield

    async def release(self, state: TenantState) -> None:
        """In every DataStore but those that retain it. No API server may run any more."""
        hub, datastores, tenant = self._hub, self._datastores, state.tenant
        name, account = datastores.name_for(tenant), plan.recorded_account(tenant)
        related = hub.by_index(RetainedTenant, by_uid, tenant.uid)
        records = [one for one in related if one.spec.account.owner == tenant.uid]
        retaining = {place for record in records for place in record.spec.data_stores}
        # One for overrides that does not exist holds nothing.
        existing = {other for other in datastores.used_by(tenant) if hub.get(DataStore, other)}
        awaited = sorted({name, *existing} - retaining)
        if account and (trouble := next(filter(None, map(datastores.trouble, awaited)), None)):
            raise type(trouble)(
                trouble.reason,
                f"It cannot be deleted yet. {trouble} If the datastore is gone for good, "
                f"remove the tenant's finalizer {FINALIZER}.",
            )
        if datastores.trouble(name):
            return
        for other in set(awaited) - {name} if tenant.migration else ():
            await (await datastores.driver(other)).release(owner_of(tenant), keep_data=False)
        # By endpoints, as two DataStores may be one server.
        spared = [one.endpoints for one in hub.list(DataStore) if one.name in retaining]
        await self._release_from(await datastores.driver(name), tenant, spared)
        if tenant.keeps_data and account:
            message = f"Kept the data in DataStore {name}, schema {account.schema}."
            await hub.event(tenant, "DataKept", message)

    async def _release_from(self, home: Driver, tenant: Tenant, spared: list[list[str]]) -> None:
        for driver in (*await self._siblings(home), home):  # Any may have had an override once.
            if driver.settings.endpoints in spared or self._datastores.trouble(
                driver.settings.name
            ):
                continue
            if tenant.keeps_data:
                await driver.release(owner_of(tenant), keep_data=True)
            else:
                await erase_account(driver, owner_of(tenant))

    def _known(self, tenant: Tenant) -> _Confirmed:
        fresh = _Confirmed(tenant)
        if self._confirmed.setdefault(tenant.key, fresh).occasion != fresh.occasion:
            self._confirmed[tenant.key] = fresh
        return self._confirmed[tenant.key]

    def _config(self, tenant: Tenant, entry: str) -> str:
        held = data_of(self._hub, tenant.key, credentials.DATASTORE_CONFIG)
        return held.get(entry, b"").decode(errors="replace")

    def _has_moved(self, tenant: Tenant, driver: Driver) -> bool:
        return self._config(tenant, "DB_CONNECTION_STRING") != ",".join(driver.settings.endpoints)

    def _holds_key(self, tenant: Tenant, driver: Driver, account: Account) -> bool:
        """Then a new certificate gives it nothing that it lacks."""
        held = data_of(self._hub, tenant.key, credentials.DATASTORE_CERTIFICATE)
        pair = credentials.pair_in(held, "server")
        return not driver.authority or driver.authority.vouches_for(pair, account.user)

    def _restored_account(self, tenant: Tenant, driver: Driver) -> Account | None:
        """A backup tool gives the tenant a new UID, and brings its Secrets back without owners."""
        on_etcd = driver.settings.driver == "etcd"
        proof = credentials.DATASTORE_CERTIFICATE if on_etcd else credentials.DATASTORE_CONFIG
        secret = self._hub.get(TenantSecret, f"{tenant.key}-{proof}")
        if not secret or secret.metadata.owner_references:
            return None
        schema, user = self._config(tenant, "DB_SCHEMA"), self._config(tenant, "DB_USER")
        account = Account(schema, user, "" if on_etcd else kine.kamajis_prefix(tenant))
        return account if schema and user and self._holds_key(tenant, driver, account) else None

    async def _take_back(self, tenant: Tenant, driver: Driver, restored: Account) -> Account:
        owner, password = owner_of(tenant), self._config(tenant, "DB_PASSWORD")
        is_proven = driver.authority or await driver.accepts(restored, password)
        if not (is_proven and await driver.reclaim(owner, restored)):
            await driver.adopt(owner, restored, password)
        if not (account := await intact_account(driver, owner)):
            raise _data_missing(driver, restored)
        await driver.grant(account)
        return account

    async def _open(self, tenant: Tenant, driver: Driver) -> Account:
        closed = plan.why_closed(self._hub.get(DataStore, driver.settings.name))
        if closed and not await driver.account_of(owner_of(tenant)):
            raise closed
        async with self.admitting(driver, owner_of(tenant)):
            return await self._claim(tenant, driver)

    async def _claim(self, tenant: Tenant, driver: Driver) -> Account:
        schema, user = tenant.spec.data_store_schema, tenant.spec.data_store_username
        await self.make_way(driver, Account(schema, user), None)
        async with self._hub.exclusively("usernames") if user else nullcontext():
            if user:
                await self.check_siblings(driver, owner_of(tenant), user)
            return await driver.claim(owner_of(tenant), schema or None, user or None)

    async def _confirm(self, tenant: Tenant, driver: Driver, recorded: Account) -> Account | None:
        """Also repairs its rights, unless a migration has fenced it. None if nobody answers."""
        owner, restoring = owner_of(tenant), tenant.awaited_restore is not None
        fenced = tenant.migration and tenant.migration.phase == "Freezing"
        try:
            found = await driver.account_of(owner)
            is_intact = found and (restoring or await driver.has_schema(found))
            if found and is_intact and not fenced:
                await driver.grant(found)
        except NotReady:
            return None  # The DataStore's next check reports it, and wakes us when it is back.
        if restoring:
            return found or await self._claim(tenant, driver)
        if not found and tenant.is_adopted:
            await self._adopt(tenant, driver, recorded)
            await driver.grant(recorded)
        elif not is_intact or found != recorded:
            raise _data_missing(driver, recorded)
        return recorded

    async def _adopt(
        self, tenant: Tenant, driver: Driver, account: Account | None, *, dry_run: bool = False
    ) -> None:
        if not (account and (account.prefix or self._holds_key(tenant, driver, account))):
            raise Stalled(
                "NotAdoptable",
                f"Secret {tenant.key}-{credentials.DATASTORE_CERTIFICATE} has no valid "
                "certificate for the user in status.storage.setup. Let Kamaji finish the tenant.",
                retry_after=5,
            )
        password = self._config(tenant, "DB_PASSWORD")
        await driver.adopt(owner_of(tenant), account, password, dry_run=dry_run)

    async def _siblings(self, driver: Driver) -> list[Driver]:
        """The other datastores that accept this one's certificates, as far as can be told."""
        others = []
        for datastore in self._hub.list(DataStore) if driver.authority else ():
            with suppress(NotReady):
                others.append(await self._datastores.driver(datastore.name))
        return [one for one in others if one is not driver and one.authority == driver.authority]

    async def _share(
        self, tenant: Tenant, home: Driver, account: Account, name: str, may_write: bool
    ) -> Settings:
        """A datastore for overrides, once the account is there too."""
        driver, trouble = await self._datastores.driver(name), self._datastores.trouble(name)
        if {driver.settings.driver, home.settings.driver} != {"etcd"}:
            raise invalid("spec.dataStoreOverrides works only from etcd to etcd. Remove it.")
        if driver.authority != home.authority:
            raise invalid(
                f"DataStore {name} in spec.dataStoreOverrides has another CA than "
                f"{home.settings.name}, and an API server has one certificate for all. Choose "
                "one with the same CA."
            )
        known, in_use = self._known(tenant).accounts, self._config(tenant, OVERRIDES).split()
        is_new = not any(entry.startswith(f"{name}=") for entry in in_use)
        if may_write and not trouble and known.get(driver) != account:
            if is_new:
                await self._copy_account(tenant, driver, account)
            elif not await driver.reclaim(owner_of(tenant), account):
                raise _data_missing(driver, account)
            known[driver] = account
        is_known = known.get(driver) == account or override_entry(driver.settings) in in_use
        if not (is_known or (is_new and not may_write and not trouble)):
            raise trouble or _pending(name)
        return driver.settings

    async def _copy_account(self, tenant: Tenant, driver: Driver, account: Account) -> None:
        owner = owner_of(tenant)
        if tenant.is_adopted:
            with suppress(Stalled):  # Kamaji may never have used this one.
                await driver.adopt(owner, account)
        await self.make_way(driver, account, owner)
        async with self.admitting(driver, owner):
            await driver.share(owner, account)
