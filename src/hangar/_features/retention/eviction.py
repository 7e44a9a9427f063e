"""Retained data gives way before it can fill a datastore."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from hangar._api.datastore import DataStore
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, watches
from hangar._features.datastore.connections import DataStores
from hangar._features.datastore.plan import capacity_of
from hangar._features.retention import accounts
from hangar._features.retention.controller import is_in_use
from hangar._features.retention.resource import RetainedTenant, by_datastore
from hangar._support.digest import digest
from hangar._support.errors import NotReady

# Shares of a datastore's capacity. The gap between the last two keeps defragmenting rare.
_WATCH_ABOVE, _EVICT_DOWN_TO, _EVICT_ABOVE = 0.5, 0.7, 0.8
_USUAL_SECONDS, _FILLING_SECONDS = 10, 1


@dataclass(eq=False)
class EvictionReconciler(Reconciler[DataStore]):
    kind = DataStore
    name = "eviction"

    datastores: DataStores

    def watches(self) -> Iterable[Watch]:
        yield watches(RetainedTenant, by_datastore, lambda one: one.uid)

    def is_in_shard(self, name: str) -> bool:
        """Each manager erases its own tenants' data, once that is the oldest."""
        return True

    async def reconcile(self, datastore: DataStore) -> Result:
        if not (kept := accounts.in_datastore(self.hub, datastore.name)):
            return Result()
        with suppress(NotReady):  # The DataStore's status says why.
            if await self._make_room(datastore, kept):
                return Result(requeue_after=_FILLING_SECONDS)
        return Result(requeue_after=_USUAL_SECONDS)

    async def _make_room(self, datastore: DataStore, kept: Sequence[RetainedTenant]) -> bool:
        """Returns whether it is full enough to need watching closely."""
        hub, name = self.hub, datastore.name
        if all(is_in_use(hub, one) for one in kept):
            return False
        usage = await (driver := await self.datastores.driver(name)).usage()
        if not (capacity := capacity_of(datastore, usage.capacity)):
            return False
        if usage.size <= _EVICT_ABOVE * capacity:
            return usage.size > _WATCH_ABOVE * capacity
        for oldest in sorted(kept, key=lambda one: one.spec.retained_at):
            await driver.compact()  # History alone is no reason to erase anything.
            if (await driver.usage()).in_use <= _EVICT_DOWN_TO * capacity:
                break
            retained = hub.get(RetainedTenant, oldest.name)
            if not retained or is_in_use(hub, retained):
                continue
            if accounts.is_in_shard(hub, retained):
                await self._evict(datastore, retained)
            elif await accounts.is_held_in(retained, driver):
                return True
        async with hub.exclusively(f"defragment.{digest(name)}"):
            is_alone = hub.options.shard.total == 1
            if is_alone or (await driver.usage()).size > _EVICT_ABOVE * capacity:
                await driver.reclaim_space()
        return True

    async def _evict(self, datastore: DataStore, retained: RetainedTenant) -> None:
        await self.hub.delete(retained)
        message = (
            f"DataStore {datastore.name} is nearly full, so RetainedTenant {retained.name} is "
            "erased early."
        )
        await self.hub.event(datastore, "RetainedTenantEvicted", message, warning=True)
        await accounts.erase(self.datastores, retained, [datastore.name])
