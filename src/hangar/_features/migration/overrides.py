"""Moves a resource's objects when spec.dataStoreOverrides sends them to another etcd.

    Copying -> Erasing -> Complete

The tenant stops, the objects are copied and verified, and status.storage.overrides is stored.
Only then are they erased from where they were. So changing the spec back is always safe.
"""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from hangar._api.datastore import DataStore
from hangar._controller.operation import Operation, Step
from hangar._features.datastore import plan
from hangar._features.datastore.accounts import Accounts
from hangar._features.datastore.connections import DataStores
from hangar._features.tenant import credentials
from hangar._features.tenant.client import data_of
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.placement import OVERRIDES
from hangar._features.tenant.state import TenantState
from hangar._storage import copying, resources
from hangar._storage.base import Account
from hangar._storage.copying import MAX_FILLING_WRITES
from hangar._storage.keyspace import Keyspace, Record
from hangar._support.errors import Failed, Stalled, Waiting

_MOVING = "MovingOverrides"
_PROBE = b"kubehangar.io/probe"


def _in_kubectls_form(resource: str) -> str:
    group, _, plural = resource.partition("/")
    return f"{plural}.{group}".rstrip(".")


async def _are_one(source: Keyspace, target: Keyspace) -> bool:
    """Two DataStores can be one etcd under two addresses."""
    await target.write([Record(_PROBE, token := os.urandom(16))])
    seen = await source.values([_PROBE])
    await target.write([Record(_PROBE, None)])
    return seen == [token]


@dataclass(eq=False)
class Overrides:
    datastores: DataStores
    accounts: Accounts

    async def prepare(self, state: TenantState) -> None:
        """Stops the tenant if objects must move. If this raises, it goes on as it was."""
        tenant, storage = state.tenant, state.tenant.status.storage
        if storage.overrides is None and not tenant.spec.data_store_overrides:
            return
        TenantConfig.of(tenant)  # Nothing is stopped for a spec that would not start again.
        if storage.overrides is None:
            config = data_of(state.hub, tenant.key, credentials.DATASTORE_CONFIG)
            had_none = config and not config.get(OVERRIDES)
            storage.overrides = {} if had_none else plan.overrides_of(tenant)
            raise Waiting(_MOVING, "Recording where its objects are.", retry_after=0)
        await (move := MoveOverrides(state.hub, self.datastores, state)).run()
        if tenant.has_certificates and tenant.awaited_restore is not None:
            return  # It is stopped, and what is restored moves afterwards.
        if tenant.has_certificates and move.moves:
            await self._check(move)
            state.stopped = True
        else:
            storage.overrides = plan.overrides_of(tenant)

    async def move(self, state: TenantState) -> None:
        move = MoveOverrides(state.hub, self.datastores, state)
        if state.is_at_rest and state.tenant.awaited_restore is None and (moving := move.moves):
            await move.run()
            raise Waiting(_MOVING, f"Moved the objects of {', '.join(moving)}.", retry_after=0)

    async def _check(self, move: "MoveOverrides") -> None:
        if move.state.tenant.migration:
            message = "The change to spec.dataStoreOverrides must wait for the migration. Undo it."
            raise Stalled(_MOVING, message, retry_after=1)
        await self.accounts.place(move.state.tenant)
        for name, (source, target) in move.moves.items():
            await self.datastores.ready_driver(source)
            driver = await self.datastores.ready_driver(target)
            async with move.keyspace(source, name) as keyspace:
                gap = await driver.writes_to_reach(await keyspace.revision())
            if gap > MAX_FILLING_WRITES:
                raise Stalled(
                    "RevisionGap",
                    f"{name} stays in DataStore {source}: {target} is {gap} revisions behind. "
                    "Advance it by restoring its own snapshot with bumpRevision, or change "
                    "spec.dataStoreOverrides back.",
                    retry_after=10,
                )


@dataclass(eq=False)
class MoveOverrides(Operation):
    """Its phase follows from how status.storage differs from the spec."""

    datastores: DataStores
    state: TenantState

    @property
    def moves(self) -> dict[str, tuple[str, str]]:
        """For each resource, from where and to where."""
        tenant = self.state.tenant
        stored, wanted = tenant.status.storage.overrides or {}, plan.overrides_of(tenant)
        home = self.datastores.name_for(tenant)
        return {
            name: ends
            for name in sorted(stored.keys() | wanted.keys())
            if (ends := (stored.get(name, home), wanted.get(name, home)))[0] != ends[1]
            if resources.is_built_in(_in_kubectls_form(name))  # An API server heeds no others.
        }

    @property
    def phase(self) -> str:
        if self.state.tenant.status.storage.moved_from:
            return "Erasing"
        return "Copying" if self.moves else "Complete"

    @property
    def title(self) -> str:
        return "the move of the tenant's overrides"

    def steps(self) -> Mapping[str, Step]:
        return {"Copying": self._copy, "Erasing": self._erase}

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        await self.hub.update_status(self.state.tenant)

    async def _copy(self) -> str | None:
        if not self.state.is_at_rest:
            return None
        tenant, moved_from = self.state.tenant, {}
        async with self.hold(tenant.key):
            for name, (here, there) in self.moves.items():
                async with (
                    self.keyspace(here, name) as source,
                    self.keyspace(there, name) as target,
                ):
                    if not await _are_one(source, target):
                        await copying.replace(target, source)
                        moved_from[name] = here
        storage = tenant.status.storage
        storage.overrides, storage.moved_from = plan.overrides_of(tenant), moved_from
        return "Erasing"

    async def _erase(self) -> str:
        storage = self.state.tenant.status.storage
        for name, datastore in storage.moved_from.items():
            if self.hub.get(DataStore, datastore):
                async with self.keyspace(datastore, name) as keyspace:
                    await keyspace.clear()
        storage.moved_from = {}
        return "Complete"

    @asynccontextmanager
    async def keyspace(self, datastore: str, resource: str) -> AsyncIterator[Keyspace]:
        """The keys of that resource alone."""
        schema = (await self.datastores.account_of(self.state.tenant, datastore)).schema
        directory = resources.directory_of(_in_kubectls_form(resource)).decode().rstrip("/")
        driver = await self.datastores.driver(datastore)
        async with driver.keyspace(Account(f"{schema}/{directory}", "")) as keyspace:
            yield keyspace
