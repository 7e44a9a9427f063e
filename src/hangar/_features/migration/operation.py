"""Moves a tenant to another DataStore. The phase is in the tenant's status.migration.

Copying -> Freezing -> Switching -> Cleaning -> Complete
   `----------`-----------`--> Returning -> Failed
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import cast

from hangar._api.datastore import DataStore
from hangar._api.job import FAILED
from hangar._api.tenant import MIGRATING, MIGRATION, Tenant
from hangar._api.tenant_status import Migration, MigrationPhase
from hangar._controller.hub import HubClient
from hangar._controller.operation import Operation, Step, failing
from hangar._features.datastore.accounts import Accounts
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.migration.resource import attempt_of
from hangar._features.migration.transfer import Transfer
from hangar._features.retention import plan as retention
from hangar._features.retention import records
from hangar._features.tenant import status
from hangar._features.tenant.state import TenantState
from hangar._storage.base import Driver, intact_account, owner_of
from hangar._storage.copying import copy_blobs
from hangar._support import clock
from hangar._support.errors import Failed, HangarError, Stalled, Waiting

_SWITCH_DEADLINE = timedelta(minutes=5)
_DOING = {
    "Copying": "Copying its data to DataStore {0.target}.",
    "Freezing": "Writes are paused, to catch up with the last of them.",
    "Switching": "Starting on DataStore {0.target}.",
    "Cleaning": "Leaving DataStore {0.source}.",
    "Returning": "Going back to DataStore {0.source}.",
}


def age_of(record: Migration) -> timedelta:
    return clock.now() - datetime.fromisoformat(record.since)


def destination(hub: HubClient, tenant: Tenant, source: str) -> str | None:
    """Where the tenant ought to be. None stands for any DataStore but `source`."""
    is_draining = (datastore := hub.get(DataStore, source)) and datastore.is_draining
    return tenant.spec.data_store or (None if is_draining else source)


@dataclass(eq=False)
class Migrate(Operation):
    undo = dict.fromkeys(("Copying", "Freezing", "Switching"), "Returning")

    datastores: DataStores
    accounts: Accounts
    keyrings: Keyrings
    transfers: dict[str, Transfer]
    """They do not outlast the manager. Without its transfer, a migration copies again."""
    state: TenantState
    applied: bool
    """Whether this reconcile has applied the tenant's Workload yet."""

    @property
    def tenant(self) -> Tenant:
        return self.state.tenant

    @property
    def record(self) -> Migration:
        assert self.tenant.status.migration
        return self.tenant.status.migration

    @property
    def phase(self) -> str:
        return self.record.phase if self.tenant.status.migration else "Complete"

    @property
    def title(self) -> str:
        return MIGRATION

    @property
    def news(self) -> Waiting | None:
        doing = _DOING.get(self.phase)
        return Waiting(MIGRATING, doing.format(self.record), retry_after=10) if doing else None

    def steps(self) -> Mapping[str, Step]:
        return {
            "Copying": self._copy,
            "Freezing": self._freeze,
            "Switching": self._switch,
            "Cleaning": self._clean,
            "Returning": self._return,
        }

    async def begin(
        self, source: str, target: str, phase: str, failure: Failed | None = None
    ) -> None:
        self.tenant.status.migration = Migration(
            source, target, "Copying", "", attempt_of(self.tenant)
        )
        await self.store(phase, failure)

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        tenant, record = self.tenant, self.record
        record.phase, record.since = cast(MigrationPhase, phase), clock.timestamp(clock.now())
        record.message = str(failure or record.message)
        if news := self.news:
            tenant.set_not_ready(news)
            tenant.status.kubernetes_resources.version.status = "Migrating"
        await self.hub.update_status(tenant)
        message = f"From DataStore {record.source} to {record.target}: {phase}."
        await self.hub.event(tenant, f"Migration{phase}", message, warning=phase == "Failed")
        if self.applied:
            self.state.requeue(0)

    def _running_transfer(self) -> Transfer | None:
        record, transfer = self.record, self.transfers.get(self.tenant.key)
        if destination(self.hub, self.tenant, record.source) not in (None, record.target):
            raise Failed("CalledOff", "The migration was called off.")
        if transfer and transfer.task.done() and (error := transfer.task.exception()):
            raise Failed(FAILED, str(error) if isinstance(error, HangarError) else repr(error))
        return transfer

    async def _drivers(self) -> tuple[Driver, Driver]:
        ready = self.datastores.ready_driver
        return await ready(self.record.source), await ready(self.record.target)

    async def _copy(self) -> str | None:
        if not (transfer := self._running_transfer()):
            with failing(on_any_stall=True):
                source, target = await self._drivers()
            transfer = Transfer(self.tenant, source, target, self.accounts, self.keyrings)
            self.transfers[self.tenant.key] = transfer
        if not transfer.caught_up:
            return None
        with failing(on_any_stall=True):
            await self._copy_journal()
        return "Freezing"

    async def _copy_journal(self) -> None:
        source, target = await self._drivers()
        old, new = [await intact_account(one, owner_of(self.tenant)) for one in (source, target)]
        if old and new:
            async with source.keyspace(old) as leaving, target.keyspace(new) as coming:
                await copy_blobs(coming.journal, leaving.journal)

    async def _freeze(self) -> str | None:
        if not (transfer := self._running_transfer()):
            await self.accounts.forget(self.tenant.key)  # Which lifts the fence.
            return "Copying"
        if transfer.task.done():
            account, self.record.revision = transfer.task.result()
            self.record.keys = transfer.keys
            target = await self.datastores.ready_driver(self.record.target)
            status.set_storage(self.tenant, target, account)
            return "Switching"
        transfer.may_freeze.set()
        replicas = self.state.replicas
        if transfer.needs_stop and not (replicas.replicas or replicas.desired):
            transfer.stopped.set()
        return None

    async def _switch(self) -> str | None:
        replicas, obstacle = self.state.replicas, self.state.obstacle
        if transfer := self.transfers.get(self.tenant.key):
            transfer.needs_stop = False
        if not self.applied:
            return None
        serves = any(replica.updated and replica.address for replica in replicas.replicas)
        if serves and transfer:
            self.record.paused_milliseconds = int(1000 * (time.monotonic() - transfer.frozen_at))
            del self.transfers[self.tenant.key]
        if replicas.rolled_out:
            with suppress(HangarError):  # The first copy has every checkpoint. The rest is a gap.
                await self._copy_journal()
            return "Cleaning"
        is_stuck = isinstance(obstacle, Stalled) or age_of(self.record) > _SWITCH_DEADLINE
        if is_stuck and not serves and await self._switch_back():
            raise Failed(FAILED, f"It did not start on {self.record.target}: {obstacle}")
        return None

    async def _switch_back(self) -> bool:
        """Only if the target is proven to have taken no write, which going back would lose."""
        source, target = await self._drivers()
        old, new = [await driver.account_of(owner_of(self.tenant)) for driver in (source, target)]
        if not (old and new):
            return False
        async with target.keyspace(new) as keyspace:

            async def is_untouched() -> bool:
                changes = keyspace.changes(self.record.revision or 0, await keyspace.revision())
                return not any([bool(page) async for page in changes])

            if not await is_untouched():
                return False
            await self.accounts.forget(self.tenant.key)  # If we stay, that lifts the fence.
            if not (await keyspace.fence() and await is_untouched()):
                return False
        status.set_storage(self.tenant, source, old)
        return True

    async def _clean(self) -> str:
        await self._leave(self.record.source, retain=True)
        return "Complete"

    async def _return(self) -> str:
        try:
            await self._leave(self.record.target, retain=False)
        except Stalled as trouble:
            message = f"It stays on DataStore {self.record.source}. {self.record.message}"
            raise Stalled("MigrationFailed", message, retry_after=2) from trouble
        return "Failed"

    async def _leave(self, name: str, *, retain: bool) -> None:
        """Gives up the copy in that DataStore, once the one that stays is known to be there."""
        tenant, owner = self.tenant, owner_of(self.tenant)
        if transfer := self.transfers.pop(tenant.key, None):
            await transfer.cancel()
            await self.accounts.forget(tenant.key)
        staying, leaving = self.datastores.name_for(tenant), self.hub.get(DataStore, name)
        home = await self.datastores.ready_driver(staying)
        if not (account := await intact_account(home, owner)):  # The hub may have been restored.
            raise Stalled(
                "DataMissing",
                f"DataStore {staying} has no record of it, so its copy in {name} is left alone. "
                "Restore a backup.",
                retry_after=5,
            )
        await home.grant(account)  # It may be fenced.
        if name == staying or not leaving or leaving.is_given_up:
            return
        async with self.hold(tenant.key):
            driver = await self.datastores.ready_driver(name)
            if retain and retention.seconds(tenant, leaving):
                occasion = f"{name} {self.record.since} {self.record.revision}"
                await records.retain_source(self.datastores, tenant, driver, occasion)
            await driver.release(owner, keep_data=False)
