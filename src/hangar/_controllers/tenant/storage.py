"""A tenant's account in its datastore."""

from typing import NamedTuple

from hangar._api import names
from hangar._controllers.context import Context
from hangar._datastores.base import Account, Driver, Owner
from hangar._kube.objects import (
    Object,
    condition_of,
    dig,
    is_deleting,
    is_true,
    key_of,
    secret_data,
)
from hangar._plan import credentials
from hangar._plan.tenant import Tenant, datastore_of
from hangar._support.errors import NotReady, Stalled, Waiting


class Placement(NamedTuple):
    driver_name: str
    driver: Driver
    account: Account


def _owner(resource: Object) -> Owner:
    return Owner(resource["metadata"]["uid"], key_of(resource))


def _recorded_account(resource: Object) -> Account | None:
    setup = dig(resource, "status.storage.setup")
    return Account(setup["schema"], setup["user"]) if setup else None


class TenantStorage:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._verified: dict[str, Driver] = {}

    def forget(self, key: str) -> None:
        self._verified.pop(key, None)

    def trouble(self, resource: Object) -> NotReady | None:
        """What keeps the tenant's datastore from being Ready."""
        name = datastore_of(resource)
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

    async def ensure(self, resource: Object, tenant: Tenant) -> Placement:
        """A tenant that has an account is still managed while its datastore is down."""
        name, spec = datastore_of(resource), tenant.spec
        datastore = self._context.datastores.get(name)
        account, trouble = _recorded_account(resource), self.trouble(resource)
        if trouble and not (account and datastore):
            raise trouble
        if not account and is_deleting(datastore):
            raise Stalled(
                "DataStoreDeleting", f"DataStore {name} is being deleted. Choose another."
            )
        driver = await self._context.connections.driver(datastore)
        if not account:
            account = await driver.claim(
                _owner(resource), spec.data_store_schema, spec.data_store_username
            )
            self._verified[tenant.key] = driver
        elif not trouble and self._verified.get(tenant.key) is not driver:
            await self._verify(resource, driver, account)
        if self._verified.get(tenant.key) is not driver and self._has_moved(tenant, driver):
            raise trouble or Waiting(
                "DataStorePending",
                f"Waiting to find the tenant's data at the new endpoints of DataStore {name}.",
                retry_after=1,
            )
        return Placement(datastore["spec"]["driver"], driver, account)

    def _has_moved(self, tenant: Tenant, driver: Driver) -> bool:
        config = self._context.secrets.get(f"{tenant.key}-{credentials.DATASTORE_CONFIG}")
        in_use = secret_data(config).get("DB_CONNECTION_STRING", b"").decode(errors="replace")
        return in_use != ",".join(driver.settings.endpoints)

    async def _verify(self, resource: Object, driver: Driver, account: Account) -> None:
        try:
            found = await driver.verify(_owner(resource))
        except NotReady:
            return  # The DataStore's next check reports it, and wakes us when it is back.
        if found != account:
            # Making the account again would quietly start an empty cluster.
            raise Stalled(
                "DataMissing",
                f"DataStore {driver.settings.name} has no record of this tenant's schema "
                f"{account.schema}. Point it at the etcd that has the data, or restore that etcd.",
                retry_after=5,
            )
        self._verified[key_of(resource)] = driver

    def unmet_wish(self, resource: Object, account: Account) -> Stalled | None:
        """A change to the spec that would take moving the data."""
        actual = {
            "dataStore": datastore_of(resource),
            "dataStoreSchema": account.schema,
            "dataStoreUsername": account.user,
        }
        for field, value in actual.items():
            if (resource["spec"].get(field) or value) != value:
                advice = f"Set it to {value}" if field == "dataStore" else "Create another tenant"
                return Stalled(
                    "MoveNotSupported",
                    f"spec.{field} has changed, but this release cannot move a tenant's data, "
                    f"so the tenant goes on using {value}. {advice}.",
                )
        return None

    async def release(self, resource: Object) -> None:
        keep = names.keeps_data(resource)
        account, name = _recorded_account(resource), datastore_of(resource)
        datastore = self._context.datastores.get(name)
        if is_true(datastore, names.READY):
            driver = await self._context.connections.driver(datastore)
            await driver.release(_owner(resource), keep_data=keep)
            if keep and account:
                message = f"Kept the data in DataStore {name}, schema {account.schema}."
                await self._context.event(resource, "DataKept", message, warning=False)
        elif account and (trouble := self.trouble(resource)):
            raise type(trouble)(
                trouble.reason,
                f"It cannot be deleted yet. {trouble} If the datastore is gone for good, "
                f"remove the tenant's finalizer {names.TENANT_FINALIZER}.",
            )
