"""The steps that begin a tenant's migration, drive it, and report on it."""

from datetime import timedelta
from functools import partial

from hangar._api.datastore import DataStore
from hangar._api.tenant import MIGRATING, Tenant
from hangar._features.datastore import plan
from hangar._features.datastore.accounts import Accounts
from hangar._features.datastore.connections import DataStores
from hangar._features.datastore.scheduler import Scheduler
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.migration.operation import Migrate, age_of, destination
from hangar._features.migration.resource import REVERT_ANNOTATION, attempt_of
from hangar._features.migration.transfer import Transfer
from hangar._features.tenant.state import TenantState
from hangar._kube.objects import Object
from hangar._storage.base import owner_of
from hangar._storage.names import is_random
from hangar._support.errors import Failed, NotReady, Stalled, Waiting
from hangar._support.limiter import Limiter

_AT_ONCE = 3
_RETRY_AFTER = timedelta(minutes=10)


class Migrations:
    def __init__(
        self, datastores: DataStores, accounts: Accounts, scheduler: Scheduler, keyrings: Keyrings
    ) -> None:
        self._hub = hub = datastores.hub
        self._datastores = datastores
        self._accounts = accounts
        self._scheduler = scheduler
        self._transfers: dict[str, Transfer] = {}
        self._limiter = Limiter(_AT_ONCE, on_grant=partial(hub.requeue, Tenant))
        self._operation = partial(Migrate, hub, datastores, accounts, keyrings, self._transfers)

    async def close(self) -> None:
        for key in list(self._transfers):
            await self.forget(key)

    async def forget(self, key: str) -> None:
        self._limiter.release(key)
        if transfer := self._transfers.pop(key, None):
            await transfer.cancel()

    async def advance(self, state: TenantState) -> None:
        """It comes before the tenant's account is looked at, as it may change which that is."""
        tenant = state.tenant
        state.operation = await self._drive(state, applied=False)
        transfer = self._transfers.get(tenant.key)
        state.stopped |= bool(transfer and transfer.needs_stop)

    async def conclude(self, state: TenantState) -> None:
        """Once the Workload has been applied, and it is known what the replicas lack."""
        if state.tenant.migration and state.tenant.migration.phase == "Switching":
            state.operation = await self._drive(state, applied=True)

    async def _drive(self, state: TenantState, *, applied: bool) -> NotReady | None:
        """Returns what to report, unless the rest of the reconcile finds worse."""
        tenant = state.tenant
        operation = self._operation(state, applied)
        outcome: NotReady | None
        try:
            if not tenant.migration:
                await self._begin(operation)
            await operation.run()
            outcome = self._failure(tenant) or operation.news
        except NotReady as obstacle:
            outcome = obstacle
        if tenant.is_between_datastores:
            self._limiter.try_acquire(tenant.key)  # It may have begun under an earlier manager.
        elif not (outcome and outcome.reason == "MigrationQueued"):
            self._limiter.release(tenant.key)
        return (
            Waiting(MIGRATING, "It stays where it is.") if await self._revert(state) else outcome
        )

    def _failure(self, tenant: Tenant) -> Stalled | None:
        """For as long as it is not to be tried again."""
        record = tenant.status.migration
        if not (record and record.phase == "Failed" and record.attempt == attempt_of(tenant)):
            return None
        if (
            age_of(record) > _RETRY_AFTER
            or destination(self._hub, tenant, record.source) == record.source
        ):
            return None
        message = f"It stays on DataStore {record.source}. {record.message}"
        return Stalled("MigrationFailed", message, retry_after=30)

    async def _begin(self, operation: Migrate) -> None:
        tenant = operation.tenant
        source = self._datastores.name_for(tenant)
        target = destination(self._hub, tenant, source)
        if target == source or not tenant.status.storage.setup.schema or self._failure(tenant):
            return
        holder = tenant.held_by or self._hub.holds.holders.get(tenant.key)
        if holder or not self._limiter.try_acquire(tenant.key):
            cause = holder or "other tenants' migrations"
            raise Waiting("MigrationQueued", f"Its migration waits for {cause}.", retry_after=1)
        try:
            target = target or self._scheduler.choose(tenant)
            await self._check(tenant, source, target)
        except Stalled as cause:
            if not (target and REVERT_ANNOTATION in tenant.annotations):
                message = f"It stays on DataStore {source}. {cause}"
                raise Stalled("MigrationRefused", message, retry_after=2) from cause
            await operation.begin(source, target, "Failed", Failed(cause.reason, str(cause)))
        else:
            await operation.begin(source, target, "Copying")

    async def _check(self, tenant: Tenant, source: str, target: str) -> None:
        owner, setup = owner_of(tenant), tenant.status.storage.setup
        await self._datastores.ready_driver(source)
        driver = await self._datastores.ready_driver(target)
        if closed := plan.why_closed(self._hub.get(DataStore, target)):
            raise closed
        await self._accounts.check_shareable(driver, owner)
        if tenant.overrides:
            raise Stalled(
                "DataElsewhere",
                "What spec.dataStoreOverrides keeps elsewhere would not move. Remove them first.",
            )
        if not is_random(setup.user):
            await self._accounts.check_siblings(driver, owner, setup.user)
        # The copy begins by erasing the account's keys.
        if await driver.is_kept(setup.schema):
            raise Stalled(
                "DataKept",
                f"DataStore {target} keeps a deleted tenant's data in the schema {setup.schema}. "
                "Choose another.",
            )
        if await driver.account_of(owner):
            raise Stalled(
                "AccountExists",
                f"DataStore {target} already has an account for it, so it may be the same "
                "database, or a copy of it. Choose another.",
            )

    async def _revert(self, state: TenantState) -> bool:
        """Returns whether it has set the spec back."""
        tenant, record = state.tenant, state.tenant.status.migration
        if REVERT_ANNOTATION not in tenant.annotations:
            return False
        changes: Object = {"metadata": {"annotations": {REVERT_ANNOTATION: None}}}
        if (
            record
            and record.phase in ("Returning", "Failed")
            and record.attempt == attempt_of(tenant)
        ):
            changes["spec"] = {"dataStore": record.source}
        elif tenant.migration or tenant.spec.data_store not in (
            "",
            self._datastores.name_for(tenant),
        ):
            return False
        patched = await self._hub.patch(tenant, changes, if_unchanged=True)
        tenant.metadata, tenant.spec = patched.metadata.copy(), patched.spec
        return "spec" in changes
