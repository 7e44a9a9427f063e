"""A tenant's account in its datastore."""

import asyncio
import re
from collections import defaultdict
from contextlib import suppress

from hangar._api import names
from hangar._controllers.context import Context, owner_of
from hangar._controllers.tenant.placement import OVERRIDES, Placement, override_entry
from hangar._datastores.base import Account, Driver, Owner, Settings
from hangar._kube.objects import (
    Object,
    annotations_of,
    condition_of,
    conditions_of,
    dig,
    is_true,
    owners_of,
    secret_data,
)
from hangar._plan import credentials, kine, shards
from hangar._plan.tenant import Tenant, invalid
from hangar._support.errors import NotReady, Stalled, Waiting

_RESTORE = "/restore"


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


def _recorded_account(resource: Object) -> Account | None:
    setup = dig(resource, "status.storage.setup")
    if not (setup and setup.get("schema") and setup.get("user")):
        return None
    # Hangar records the prefix of every tenant on kine, and Kamaji of none.
    on_kine = dig(resource, "status.storage.driver", "etcd") != "etcd"
    prefix = dig(resource, "status.storage.prefix", kine.KAMAJIS_PREFIX) if on_kine else ""
    return Account(setup["schema"], setup["user"], prefix)


def _overrides(tenant: Tenant) -> dict[str, str]:
    overrides = {}
    for number, override in enumerate(tenant.spec.data_store_overrides or []):
        if not (
            override.data_store and re.fullmatch("[-.a-z0-9]*/[a-z0-9]+", override.resource or "")
        ):
            raise invalid(
                f"spec.dataStoreOverrides[{number}] needs a dataStore, and a resource as "
                "group/plural, such as /events or apps/deployments. Correct it."
            )
        overrides[str(override.resource)] = override.data_store
    return overrides


class TenantStorage:
    """Status names the account, but users may be able to write there. So no certificate is
    signed on its word alone."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._verified: defaultdict[str, dict[str, object]] = defaultdict(dict)
        """By tenant and DataStore, what that has confirmed; and under "", the password."""
        self._choosing = asyncio.Lock()

    def forget(self, key: str) -> None:
        self._verified.pop(key, None)

    def trouble(self, resource: Object) -> NotReady | None:
        """What keeps one of the tenant's datastores from being Ready."""
        overrides = dig(resource, "spec.dataStoreOverrides", [])
        used = [self._context.datastore_of(resource), *(o.get("dataStore") for o in overrides)]
        troubles = map(self.trouble_with, filter(None, used))
        return next(filter(None, troubles), None)

    def trouble_with(self, name: str) -> NotReady | None:
        datastore = self._context.datastores.get(name)
        if not datastore:
            known = ", ".join(sorted(self._context.datastores.objects)) or "none"
            return Stalled(
                "DataStoreMissing",
                f"DataStore {name} does not exist (there are: {known}). Create it.",
            )
        ready = condition_of(datastore, names.READY)
        if not ready:
            return Waiting("DataStorePending", f"Waiting for DataStore {name} to be checked.")
        return None if ready["status"] == "True" else Stalled(ready["reason"], ready["message"])

    async def ensure(self, tenant: Tenant, *, dry_run: bool = False) -> Placement:
        """A tenant that has an account is still managed while its datastore is down."""
        name, overrides = self._context.datastore_of(tenant.resource), _overrides(tenant)
        datastore = self._context.datastores.get(name)
        account, trouble = _recorded_account(tenant.resource), self.trouble_with(name)
        if trouble and (dry_run or not (account and datastore)):
            raise trouble
        driver = await self._context.connections.driver(datastore)
        verified, owner = self._verified[tenant.key], owner_of(tenant.resource)
        restore = annotations_of(tenant.resource).get(names.RESTORE_ANNOTATION)
        if restore != verified.get(_RESTORE):  # It may have to make the account again.
            verified.clear()
            verified[_RESTORE] = restore
        if dry_run:
            await self._adopt(tenant, driver, account, dry_run=True)
        elif restored := self._restored_account(tenant, driver):
            if not await driver.reclaim(owner, restored):
                await driver.adopt(owner, restored, self._config(tenant)["DB_PASSWORD"])
            if not (account := await driver.verify(owner, in_use=True)):
                raise _data_missing(driver, restored)
            verified[name] = (driver, owner, account)
        elif not account:
            if (closed := shards.why_closed(datastore)) and not await driver.account_of(owner):
                raise closed
            account = await self._claim(tenant, driver)
            verified[name] = (driver, owner, account)
        elif not trouble and verified.get(name) != (driver, owner, account):
            found = await self._verify(tenant, driver, account)
            verified[name], account = found and (driver, owner, found), found or account
        assert account
        confirmed = dry_run or verified.get(name) == (driver, owner, account)
        if not confirmed and (
            self._has_moved(tenant, driver) or not self._holds_key(tenant, driver, account)
        ):
            raise trouble or _pending(name)
        elsewhere = {
            resource: await self._share(
                tenant, driver, account, other, bool(confirmed) and not dry_run
            )
            for resource, other in overrides.items()
        }
        image = None if driver.settings.driver == "etcd" else self._context.policy.kine_image
        is_current = names.WATCH_PROGRESS not in conditions_of(datastore)
        return Placement(driver, account, elsewhere, image, bool(confirmed), is_current)

    async def set_password(self, key: str, placement: Placement, config: credentials.Data) -> None:
        """Once its Secret has it."""
        wanted = placement.driver, placement.account, config["DB_PASSWORD"]
        reachable = placement.confirmed and not self.trouble_with(placement.driver.settings.name)
        if reachable and self._verified[key].get("") != wanted:
            await placement.driver.set_password(
                placement.account, wanted[2].decode(errors="replace")
            )
            self._verified[key][""] = wanted

    def _config(self, tenant: Tenant) -> defaultdict[str, str]:
        secret = self._context.secrets.get(f"{tenant.key}-{credentials.DATASTORE_CONFIG}")
        return defaultdict(
            str, {k: v.decode(errors="replace") for k, v in secret_data(secret).items()}
        )

    def _restored_account(self, tenant: Tenant, driver: Driver) -> Account | None:
        """A backup tool gives the tenant a new UID, and brings its Secrets back without owners."""
        on_etcd, config = driver.settings.driver == "etcd", self._config(tenant)
        proof = credentials.DATASTORE_CERTIFICATE if on_etcd else credentials.DATASTORE_CONFIG
        if not (secret := self._context.secrets.get(f"{tenant.key}-{proof}")) or owners_of(secret):
            return None
        account = Account(
            config["DB_SCHEMA"], config["DB_USER"], "" if on_etcd else kine.KAMAJIS_PREFIX
        )
        proven = not on_etcd or self._holds_key(tenant, driver, account)
        return account if account.schema and account.user and proven else None

    def _has_moved(self, tenant: Tenant, driver: Driver) -> bool:
        return self._config(tenant)["DB_CONNECTION_STRING"] != ",".join(driver.settings.endpoints)

    def _holds_key(self, tenant: Tenant, driver: Driver, account: Account) -> bool:
        """Then a new certificate gives it nothing that it lacks."""
        secret = self._context.secrets.get(f"{tenant.key}-{credentials.DATASTORE_CERTIFICATE}")
        pair = credentials.pair_in(secret_data(secret), "server")
        return not driver.authority or driver.authority.vouches_for(pair, account.user)

    async def _siblings(self, driver: Driver) -> list[Driver]:
        """The other datastores that accept this one's certificates, as far as can be told."""
        siblings = []
        for datastore in list(self._context.datastores.objects.values()):
            with suppress(NotReady):
                other = await self._context.connections.driver(datastore)
                if (
                    other is not driver
                    and driver.authority
                    and other.authority == driver.authority
                ):
                    siblings.append(other)
        return siblings

    async def check_siblings(self, driver: Driver, owner: Owner, user: str) -> None:
        """That this datastore's certificate for the user opens nobody else's data in another."""
        for sibling in await self._siblings(driver):
            if sibling.settings.endpoints != driver.settings.endpoints:
                await sibling.check_user(owner, user)

    async def _claim(self, tenant: Tenant, driver: Driver) -> Account:
        owner, spec = owner_of(tenant.resource), tenant.spec
        if not spec.data_store_username:
            return await driver.claim(owner, spec.data_store_schema, None)
        async with self._choosing:
            await self.check_siblings(driver, owner, spec.data_store_username)
            return await driver.claim(owner, spec.data_store_schema, spec.data_store_username)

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
        password = self._config(tenant)["DB_PASSWORD"]
        await driver.adopt(owner_of(tenant.resource), account, password, dry_run=dry_run)

    async def _verify(self, tenant: Tenant, driver: Driver, account: Account) -> Account | None:
        resource, owner = tenant.resource, owner_of(tenant.resource)
        restoring = names.is_being_restored(resource)
        try:
            if dig(resource, "status.migration.phase") == "Freezing":
                found = await driver.account_of(owner)  # A repair would lift the fence.
            else:
                found = await driver.verify(owner, in_use=not restoring)
        except NotReady:
            return None  # The DataStore's next check reports it, and wakes us when it is back.
        if restoring:
            return found or await self._claim(tenant, driver)
        if found is None and names.is_adopted(resource) and not await driver.account_of(owner):
            await self._adopt(tenant, driver, account)
            return await driver.verify(owner)
        if found != account:
            raise _data_missing(driver, account)
        return account

    async def _share(
        self, tenant: Tenant, home: Driver, account: Account, name: str, may_write: bool
    ) -> Settings:
        """A datastore for overrides, once the account is there too."""
        datastore, trouble = self._context.datastores.get(name), self.trouble_with(name)
        if trouble and not datastore:
            raise trouble
        driver, owner = (
            await self._context.connections.driver(datastore),
            owner_of(tenant.resource),
        )
        if {driver.settings.driver, home.settings.driver} != {"etcd"}:
            raise invalid("spec.dataStoreOverrides works only from etcd to etcd. Remove it.")
        if driver.authority != home.authority:
            raise invalid(
                f"DataStore {name} in spec.dataStoreOverrides has another CA than "
                f"{home.settings.name}, and an API server has one certificate for all. Choose "
                "one with the same CA."
            )
        verified, in_use = self._verified[tenant.key], self._config(tenant)[OVERRIDES].split()
        is_new = not any(entry.startswith(f"{name}=") for entry in in_use)
        if may_write and not trouble and verified.get(name) != (driver, owner, account):
            if is_new:
                if names.is_adopted(tenant.resource):
                    with suppress(Stalled):  # Kamaji may never have used this one.
                        await driver.adopt(owner, account)
                await driver.share(owner, account)
            elif not await driver.reclaim(owner, account):
                raise _data_missing(driver, account)
            verified[name] = (driver, owner, account)
        confirmed = verified.get(name) == (driver, owner, account)
        if not (
            confirmed
            or override_entry(driver.settings) in in_use
            or (is_new and not may_write and not trouble)
        ):
            raise trouble or _pending(name)
        return driver.settings

    def unmet_wish(self, resource: Object, account: Account) -> Stalled | None:
        for field, value in {
            "dataStoreSchema": account.schema,
            "dataStoreUsername": account.user,
        }.items():
            if (resource["spec"].get(field) or value) != value:
                return Stalled(
                    "MoveNotSupported",
                    f"spec.{field} cannot change, so the tenant goes on using {value}. Create "
                    "another tenant.",
                )
        return None

    async def release(self, resource: Object) -> None:
        keep, owner = names.keeps_data(resource), owner_of(resource)
        account, name = _recorded_account(resource), self._context.datastore_of(resource)
        datastore, in_use = (
            self._context.datastores.get(name),
            self._context.datastores_of(resource),
        )
        # One for overrides that does not exist holds nothing.
        awaited = sorted({name} | in_use & self._context.datastores.objects.keys())
        if account and (trouble := next(filter(None, map(self.trouble_with, awaited)), None)):
            raise type(trouble)(
                trouble.reason,
                f"It cannot be deleted yet. {trouble} If the datastore is gone for good, "
                f"remove the tenant's finalizer {names.TENANT_FINALIZER}.",
            )
        if is_true(datastore, names.READY):
            driver = await self._context.connections.driver(datastore)
            for other in awaited if names.is_migrating(resource) else ():
                if other != name:
                    moved = await self._context.connections.driver(
                        self._context.datastores.get(other)
                    )
                    await moved.release(owner, keep_data=False)
            # Any of these may have had an override once.
            for holder in (*await self._siblings(driver), driver):
                if not self.trouble_with(holder.settings.name):
                    await holder.release(owner, keep_data=keep)
            if keep and account:
                message = f"Kept the data in DataStore {name}, schema {account.schema}."
                await self._context.event(resource, "DataKept", message, warning=False)
