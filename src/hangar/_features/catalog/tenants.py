"""Brings one tenant in step with the catalog, and records that in its status.catalog."""

import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass

from hangar._api.tenant import Tenant, TenantSecret, tenant_labelled_on
from hangar._api.tenant_status import ARRIVING, LEAVING, Projection
from hangar._binaries.catalog import minor_of
from hangar._controller.hub import HubClient
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, spec_changed, watches
from hangar._features.catalog import credentials, plan
from hangar._features.catalog.credentials import ProviderSecret
from hangar._features.catalog.entries import Entries
from hangar._features.catalog.plan import Entry
from hangar._features.catalog.projection import Projector, Versions
from hangar._features.catalog.resource import CatalogEntry
from hangar._features.tenant.client import connect
from hangar._features.tenant.state import TenantState
from hangar._kube.client import Client
from hangar._kube.model import READY
from hangar._kube.models import Namespace
from hangar._kube.objects import CRD
from hangar._kube.verbs import ApiError
from hangar._runtime.base import Runtime
from hangar._support.errors import Stalled, Waiting, invalid
from hangar._workload import Provider

log = logging.getLogger(__name__)

_AT_ONCE = 16
_RECONCILE_SECONDS = 120
_PROBLEM_SECONDS = 10
_PATIENCE_SECONDS = 30
"""After so long, waiting counts as a problem."""


class _Memory:
    def __init__(self) -> None:
        self.versions: Versions = {}
        self.waiting_since: dict[str, float] = {}
        self.is_searched = True
        """Whether the tenant's data is known to have nothing that its status does not tell."""


@dataclass(eq=False)
class ProjectionReconciler(Reconciler[Tenant]):
    kind = Tenant
    name = "catalog"

    runtime: Runtime
    entries: Entries

    def __post_init__(self) -> None:
        self._memories: defaultdict[str, _Memory] = defaultdict(_Memory)
        self._has_work: set[str] = set()

    def predicate(self, tenant: Tenant) -> object:
        ready = tenant.condition(READY)
        return spec_changed(tenant), tenant.labels, ready and ready.reason

    def watches(self) -> Iterable[Watch]:
        yield watches(CatalogEntry, self._for_entry, spec_changed)
        yield watches(Namespace, self._in_namespace, lambda namespace: namespace.labels)
        yield watches(ProviderSecret, lambda secret: [secret.tenant])
        yield watches(
            TenantSecret, lambda secret: [tenant_labelled_on(secret)] * bool(self.entries.all)
        )

    def limits(self) -> tuple[int, float]:
        return _AT_ONCE, _RECONCILE_SECONDS

    def _for_entry(self, entry: CatalogEntry) -> Iterable[str]:
        keys = self.hub.informer(Tenant).objects
        for key in keys if entry.spec.mcp else ():
            self.hub.requeue(Tenant, key)  # Its route lists the providers.
        return keys

    def _in_namespace(self, namespace: Namespace) -> Iterable[str]:
        return self.hub.keys_in(Tenant, namespace.name) if self.entries.all else ()

    async def add_providers(self, state: TenantState) -> None:
        """A step of the tenant. It stays awake while the catalog has work in it."""
        state.stays_awake |= state.tenant.key in self._has_work
        state.providers = [
            Provider(entry.name, entry.spec.mcp.url, entry.spec.mcp.ca_bundle)
            for record in state.tenant.status.catalog
            if record.revision not in (ARRIVING, LEAVING)
            if (entry := self.hub.get(CatalogEntry, record.name))
            and entry.spec.mcp
            and not entry.is_deleting
        ]

    async def forget(self, key: str) -> None:
        self._memories.pop(key, None)
        self._has_work.discard(key)
        await credentials.drop_others(self.hub, key, [])

    async def reconcile(self, tenant: Tenant) -> Result:
        if not self.hub.tenant(key := tenant.key):
            await self.forget(key)
            return Result()
        if tenant.awaited_restore is not None:
            self._memories[key] = _Memory()
            self._memories[key].is_searched = False
        wanted, recorded, memory = (
            self.entries.wanted_in(tenant),
            plan.projections(tenant),
            self._memories[key],
        )
        await credentials.drop_others(self.hub, key, wanted.values())
        if not (plan.is_reachable(tenant) and (wanted or recorded or not memory.is_searched)):
            self._set_has_work(key, False)
            return Result()
        self._set_has_work(key, behind := self._is_behind(key, wanted, recorded))
        # Before anything is put in, so that a removal always finds it.
        records = {name: Projection(name, ARRIVING) for name in wanted} | {
            name: record
            if name in wanted or record.revision == LEAVING
            else Projection(name, LEAVING)
            for name, record in recorded.items()
        }
        await self._record(key, records)
        if not tenant.is_ready or tenant.is_asleep:
            return Result(requeue_after=1 if behind else self.hub.options.resync_seconds)
        if self.runtime.status(tenant.workload_name).asleep:
            return Result(requeue_after=1)
        return Result(requeue_after=await self._project(tenant, wanted, records))

    def _is_behind(
        self, key: str, wanted: dict[str, Entry], recorded: dict[str, Projection]
    ) -> bool:
        def is_current(entry: Entry) -> bool:
            record = recorded.get(entry.name)
            if not record or record.revision != entry.revision:
                return False
            return bool(record.problem) or credentials.are_current(self.hub, entry, key)

        leaving = any(
            not record.problem for name, record in recorded.items() if name not in wanted
        )
        return leaving or not all(entry.fault or is_current(entry) for entry in wanted.values())

    def _set_has_work(self, key: str, has_work: bool) -> None:
        if has_work != (key in self._has_work):
            self._has_work ^= {key}
            self.hub.requeue(Tenant, key)

    async def _project(
        self, tenant: Tenant, wanted: dict[str, Entry], records: dict[str, Projection]
    ) -> float | None:
        memory = self._memories[tenant.key]
        try:
            async with connect(self.hub, self.runtime, tenant.key) as client:
                sync = _Sync(self.hub, client, self.entries, memory, tenant, wanted, records)
                await sync.run()
        except Waiting as trouble:
            log.info("cannot project the catalog", extra={"cause": str(trouble)})
            return 1
        memory.is_searched = True
        await self._record(tenant.key, records)
        if sync.waiting:
            return 0.2
        self._set_has_work(tenant.key, False)
        pauses = [entry.spec.repair_seconds for entry in wanted.values()]
        return min(
            pauses + [_PROBLEM_SECONDS for one in records.values() if one.problem], default=None
        )

    async def _record(self, key: str, records: dict[str, Projection]) -> None:
        listed = [records[name] for name in sorted(records)]
        if (tenant := self.hub.get(Tenant, key)) and listed != tenant.status.catalog:
            changes = {"status": {"catalog": [record.to_dict() for record in listed] or None}}
            await self.hub.patch(tenant, changes, "/status")
            self.hub.requeue(Tenant, key)  # Its route lists the providers.


@dataclass
class _Sync:
    """Brings `records` up to date. One entry's trouble is no other's."""

    hub: HubClient
    client: Client
    entries: Entries
    memory: _Memory
    tenant: Tenant
    wanted: dict[str, Entry]
    records: dict[str, Projection]

    def __post_init__(self) -> None:
        self.waiting: set[str] = set()
        self._projector = Projector(self.client, self.memory.versions)
        self._has_policies = (
            minor_of(self.tenant.spec.kubernetes.version) >= plan.FIRST_MINOR_WITH_POLICIES
        )

    async def run(self) -> None:
        projector, wanted = self._projector, self.wanted
        await projector.read_inventories()
        # Removals come first, as another entry may be taking over their objects.
        held = {name: inventory.depends_on for name, inventory in projector.inventories.items()}
        for name in reversed(plan.in_order({name: [] for name in self.records} | held)):
            if name not in wanted:
                asked = name in self.entries.all and self.entries.all[name].spec.delete_user_data
                await self._attempt(name, LEAVING, projector.withdraw(name, asked))
        if self._has_policies:
            await projector.guard(any(entry.spec.read_only for entry in wanted.values()))
        for name in plan.in_order({name: entry.spec.depends_on for name, entry in wanted.items()}):
            await self._attempt(name, wanted[name].revision, self._bring_in(wanted[name]))

    async def _attempt(self, name: str, revision: str, work: Awaitable[None]) -> None:
        problem, since = "", self.memory.waiting_since.pop(name, time.monotonic())
        try:
            await work
        except Stalled as refusal:
            problem = str(refusal)
        except (ApiError, Waiting) as error:
            problem, self.memory.waiting_since[name] = f"{str(error)[:500].rstrip('.')}.", since
            if time.monotonic() - since < _PATIENCE_SECONDS:
                self.waiting.add(name)
                return
        self.records[name] = Projection(name, revision, problem)
        if revision == LEAVING and not problem:
            del self.records[name]

    async def _bring_in(self, entry: Entry) -> None:
        if not entry.fault:
            await self._projector.restrict(entry.name, entry)
        if fault := self.entries.fault(entry.name):
            raise invalid(fault)
        for other in entry.spec.depends_on:
            if other in self.waiting:
                raise Waiting("Projecting", f"Waiting for CatalogEntry {other}.")
            if other not in self.wanted or self.records[other].problem:
                lack = (
                    "is not in step here"
                    if other in self.wanted
                    else "does not select this tenant"
                )
                raise Stalled("Dependency", f"It needs CatalogEntry {other}, which {lack}.")
        if entry.spec.read_only and not self._has_policies:
            raise Stalled("TooOld", "spec.readOnly takes Kubernetes 1.30. Upgrade the tenant.")
        crds = [r for one in self.wanted.values() for r in one.objects if r["kind"] == CRD.name]
        await self._projector.project(entry, crds)
        await credentials.ensure(self.hub, self.client, entry, self.tenant.key)
