"""Keeps one spare on the default DataStore, and hands it to a new tenant.

Nothing of a spare is in the hub, so no other controller can give out credentials for it. It lasts
only as long as this manager, and the next one erases what is left.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from hangar._api import names
from hangar._api.datastore import DataStore
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, source, spec_changed
from hangar._features.datastore import plan as datastore_plan
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.resource import KEYRING_SECRET, Encryption
from hangar._features.nodes.resource import NodeSet
from hangar._features.sleep.plan import CLOCK_SECONDS, FREEZE_SECONDS
from hangar._features.spare import plan
from hangar._features.tenant import credentials
from hangar._features.tenant.client import serves_name
from hangar._features.tenant.placement import Placement
from hangar._features.tenant.plan.control_plane import API_SERVER
from hangar._features.tenant.plan.service import plan_service
from hangar._features.tenant.state import TenantState
from hangar._kube.models import Secret
from hangar._runtime.base import Runtime
from hangar._storage.base import SPARE, erase_account, owner_of
from hangar._support.errors import NotReady, Waiting
from hangar._support.tasks import mapped
from hangar._workload import Template

_FIRST_SECONDS = 5
"""After the manager's start, which a tenant's usually follows."""
_AFTER_CLAIM_SECONDS = 0.5
_RETRY_SECONDS = 30
_LIFE_SECONDS = 24 * 3600
"""Its processes keep their first certificates, and its objects their creation times."""
_FROZEN_SECONDS = 3600
"""After two hours of silence, etcd drops a connection."""
_RELOAD_SECONDS = 1
_BROUGHT = (*credentials.ROOTS, credentials.DATASTORE_CONFIG, KEYRING_SECRET)


@dataclass(eq=False)
class SpareHost:
    datastore: str
    """The endpoint of the home's own etcd."""
    version: Callable[[], str | None]
    """That of a plain new tenant, if there is to be a spare and its programs are here."""
    rename: Callable[[str, str], Awaitable[None]]
    """A Workload keeps its endpoint and its processes."""


@dataclass(eq=False)
class _Spare:
    name: str
    version: str
    placement: Placement
    roots: dict[str, credentials.Data]
    template: Template
    made_at: float = field(default_factory=lambda: time.time())
    freeze: asyncio.Task[None] | None = None
    revision: str = ""
    """Its replica's, once a tenant has claimed it."""
    served_at: float = 0

    def thaw(self) -> None:
        if self.freeze:
            self.freeze.cancel()


@dataclass(eq=False)
class SpareReconciler(Reconciler[DataStore]):
    kind = DataStore
    name = "spare"

    runtime: Runtime
    datastores: DataStores
    host: SpareHost | None

    def __post_init__(self) -> None:
        self._spare: _Spare | None = None
        self._claimed: dict[str, _Spare] = {}
        """By the tenant's key, until that serves under its own name."""
        self._lock = asyncio.Lock()
        self._not_before = time.monotonic() + _FIRST_SECONDS

    def manages(self, datastore: DataStore) -> bool:
        return datastore.name == self.hub.options.default_datastore

    def predicate(self, datastore: DataStore) -> object:
        return spec_changed(datastore), datastore.conditions

    def watches(self) -> Iterable[Watch]:
        default = self.hub.options.default_datastore
        yield source(self.runtime.listeners, lambda name: default * names.is_spare(name))

    def leftovers(self) -> Iterable[str | None]:
        return [self.hub.options.default_datastore]

    async def forget(self, name: str) -> None:
        if name == self.hub.options.default_datastore:
            async with self._lock:
                await self._discard()

    async def close(self) -> None:
        if self._spare:
            self._spare.thaw()

    async def reconcile(self, datastore: DataStore) -> Result:
        async with self._lock:
            spare, version = self._spare, self._version_for(datastore)
            if not (spare and await self._is_usable(spare, version)):
                if not await self._discard():
                    return Result(requeue_after=5)
                if (left := self._not_before - time.monotonic()) > 0:
                    return Result(requeue_after=left)
                await self._replace(datastore, version)
            elif not spare.freeze and self.runtime.status(spare.name).rolled_out:
                spare.freeze = asyncio.create_task(self._keep_frozen(spare.name))
        return Result(requeue_after=CLOCK_SECONDS)

    async def report(self, datastore: DataStore, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):  # Tenants then start as they would without a spare.
            self.requeue(datastore.name, CLOCK_SECONDS)

    def _version_for(self, datastore: DataStore) -> str | None:
        closed = datastore_plan.why_closed(datastore) or datastore_plan.why_unshareable(datastore)
        is_wanted = self._is_the_homes(datastore) and not closed
        return self.host.version() if self.host and is_wanted else None

    def _is_the_homes(self, datastore: DataStore) -> bool:
        """Another server may have another home's spare."""
        return bool(self.host and datastore.endpoints == [self.host.datastore])

    async def _is_usable(self, spare: _Spare, version: str | None) -> bool:
        driver, status = spare.placement.driver, self.runtime.status(spare.name)
        is_fresh = spare.version == version and time.time() < spare.made_at + _LIFE_SECONDS
        is_same = driver is await self.datastores.driver(driver.settings.name)
        return is_fresh and is_same and bool(status.desired)

    async def _discard(self) -> bool:
        """Returns whether no process of any spare is left."""
        await self.close()
        self._spare = None
        left = filter(names.is_spare, self.runtime.workloads())
        return all([await self.runtime.remove(name) for name in left])

    async def _replace(self, datastore: DataStore, version: str | None) -> None:
        """The account is used again, as making or revoking one disturbs the other tenants."""
        if not self._is_the_homes(datastore):
            return
        driver = await self.datastores.ready_driver(datastore.name)
        if not (version and driver.authority):
            await erase_account(driver, SPARE)
            return
        self._not_before = time.monotonic() + _RETRY_SECONDS
        async with driver.keyspace(account := await driver.claim(SPARE, None, None)) as keyspace:
            await keyspace.clear()
        placement = Placement(driver, account, {}, None, True, driver.reports_progress)
        name, config = names.spare_workload(os.urandom(6).hex()), plan.config_for(version)
        exposure = await self.runtime.expose(name, plan_service(config))
        roots = plan.new_roots()
        workload = plan.plan_spare(name, config, exposure, placement, roots)
        await self.runtime.apply(workload)
        self._spare = _Spare(name, version, placement, roots, workload.template)

    async def _keep_frozen(self, name: str) -> None:
        while freezer := self.runtime.freezer:
            await asyncio.sleep(FREEZE_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(freezer.freeze(name, 0, lambda: None), _FROZEN_SECONDS)

    async def claim(self, state: TenantState) -> None:
        """A step of the tenant. It comes before its account, its endpoint and its keys.

        If it breaks off, the tenant starts as any other does, with or without the spare's account.
        """
        if self._spare and await self._suits(state, self._spare):
            async with self._lock:
                await self._hand_over(state)
        if spare := self._claimed.get(state.tenant.key):
            state.secrets.new_roots = spare.roots

    async def _suits(self, state: TenantState, spare: _Spare) -> bool:
        hub, tenant = self.hub, state.tenant
        if tenant.has_certificates or datastore_plan.recorded_account(tenant):
            return False
        datastore = self.datastores.home_of(tenant)
        is_there = datastore and datastore.is_ready and self.manages(datastore)
        has_more = hub.get(NodeSet, tenant.key) or hub.get(Encryption, tenant.key)
        if not is_there or has_more or state.stopped or state.replicas.endpoint:
            return False
        keys = [f"{tenant.key}-{part}" for part in _BROUGHT]
        return plan.is_plain(tenant, spare.version) and not any(
            await mapped(partial(hub.read, Secret), keys, len(keys))
        )

    async def _hand_over(self, state: TenantState) -> None:
        spare, tenant = self._spare, state.tenant
        datastore = self.datastores.home_of(tenant)
        if not (spare and self.host and datastore and plan.is_plain(tenant, spare.version)):
            return
        if not await self._is_usable(spare, self._version_for(datastore)):
            return
        spare.thaw()
        self._spare, self._not_before = None, time.monotonic() + _AFTER_CLAIM_SECONDS
        self.requeue(datastore.name)
        driver, account = spare.placement.driver, spare.placement.account
        if await driver.reclaim(owner_of(tenant), account, SPARE.key):
            spare.revision = self.runtime.status(spare.name).revision
            await self.host.rename(spare.name, tenant.workload_name)
            self._claimed[tenant.key] = spare

    async def keep_replica(self, state: TenantState) -> None:
        """A step of the tenant. It changes the Workload that has been planned."""
        if spare := self._claimed.get(state.tenant.key):
            if plan.is_equivalent(spare.template, state.workload.template):
                state.workload = replace(state.workload, equivalent_revision=spare.revision)
            else:
                del self._claimed[state.tenant.key]

    async def await_certificate(self, state: TenantState) -> None:
        """A step of the tenant. Its API server must notice the file that has its name."""
        tenant = state.tenant
        if not ((spare := self._claimed.get(tenant.key)) and state.takes_requests):
            return
        spare.served_at = spare.served_at or time.monotonic()
        if not await serves_name(self.hub, self.runtime, tenant.key, tenant.name):
            if time.monotonic() > spare.served_at + _RELOAD_SECONDS:
                spare.served_at = float("inf")  # The machine has run out of inotify instances.
                await self.runtime.restart_component(tenant.workload_name, API_SERVER)
            raise Waiting("Starting", "Waiting for its own certificate.", retry_after=0.02)
        del self._claimed[tenant.key]

    async def forget_tenant(self, key: str) -> None:
        self._claimed.pop(key, None)
