"""Brings one tenant in step with the catalog, and records that in its status.catalog."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

import structlog

from hangar._api import names
from hangar._controllers.catalog.credentials import Credentials, tenant_of
from hangar._controllers.catalog.entries import Entries, is_reachable
from hangar._controllers.catalog.projection import Projector, Versions
from hangar._controllers.context import Context, intent_of
from hangar._controllers.tenant.inside import manager_client
from hangar._kube.client import Client
from hangar._kube.objects import (
    CRD,
    Object,
    beside,
    condition_of,
    dig,
    is_deleting,
    is_true,
    key_of,
    labels_of,
    pruned,
)
from hangar._kube.queue import WorkQueue
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import catalog
from hangar._plan.catalog import Entry
from hangar._plan.tenant import minor_of
from hangar._support.errors import Stalled, Waiting

log = structlog.get_logger()

_AT_ONCE = 16
_PASS_SECONDS = 120
_PROBLEM_SECONDS = 10
_PATIENCE_SECONDS = 30
"""After so long, waiting counts as a problem."""


def _bearing(tenant: Object) -> object:
    ready = dig(tenant, "metadata") and condition_of(tenant, names.READY).get("reason")
    return intent_of(tenant), labels_of(tenant), ready


class ProjectionController:
    def __init__(
        self, context: Context, entries: Entries, wake_tenant: Callable[[str], None]
    ) -> None:
        self.queue = WorkQueue("catalog", self.reconcile, _AT_ONCE, _PASS_SECONDS)
        self.credentials = Credentials(context)
        self._context = context
        self._entries = entries
        self._wake_tenant = wake_tenant
        self._versions: defaultdict[str, Versions] = defaultdict(dict)
        self._waiting_since: defaultdict[str, dict[str, float]] = defaultdict(dict)
        self._searched: set[str] = set()
        """The tenants whose data is known to have nothing that their status does not tell."""
        context.catalog.listeners.append(self._on_entry)
        context.tenants.listeners.append(self._on_tenant)
        context.namespaces.listeners.append(self._on_namespace)
        context.secrets.listeners.append(self._on_tenants_secret)
        self.credentials.secrets.listeners.append(
            lambda old, new: self.queue.add(tenant_of(old or new))
        )

    def _on_entry(self, before: Object, after: Object) -> None:
        if intent_of(before) != intent_of(after):
            for key in self._context.tenants.objects:
                self.queue.add(key)
                if dig(before, "spec.mcp") or dig(after, "spec.mcp"):
                    self._wake_tenant(key)

    def _on_tenant(self, before: Object, after: Object) -> None:
        key = key_of(before or after)
        if not after or names.is_being_restored(after):
            self._versions.pop(key, None)
            self._waiting_since.pop(key, None)
            self._searched.discard(key)
        elif not before and not names.is_being_restored(after):
            self._searched.add(key)
        if _bearing(before) != _bearing(after):
            self.queue.add(key)

    def _on_namespace(self, before: Object, after: Object) -> None:
        if after and self._entries.all and labels_of(before) != labels_of(after):
            for key in self._context.tenants.objects:
                if key.startswith(f"{key_of(after)}/"):
                    self.queue.add(key)

    def _on_tenants_secret(self, _: Object, after: Object) -> None:
        if (
            after
            and self.credentials.secrets.objects
            and (name := labels_of(after).get(names.NAME_LABEL))
        ):
            self.queue.add(beside(after, name))

    def _need_awake(self, key: str, needed: bool) -> None:
        if needed != (key in self._context.needed_awake):
            (self._context.needed_awake.add if needed else self._context.needed_awake.discard)(key)
            self._wake_tenant(key)

    async def reconcile(self, key: str) -> float | None:
        context, tenant = self._context, self._context.tenants.get(key)
        ours = tenant and not is_deleting(tenant) and context.manages(tenant)
        wanted = self._entries.wanted_in(tenant) if ours else {}
        await self.credentials.drop_others(key, wanted)
        recorded = catalog.projections(tenant)
        if not (
            ours and is_reachable(tenant) and (wanted or recorded or key not in self._searched)
        ):
            self._need_awake(key, False)
            return None
        behind = any(
            not recorded[name].get("problem") for name in recorded.keys() - wanted.keys()
        ) or any(
            dig(recorded.get(name), "revision") != entry.revision
            or not (recorded[name].get("problem") or self._has_credentials(entry, key))
            for name, entry in wanted.items()
            if not entry.fault
        )
        self._need_awake(key, behind)
        # Before anything is put in, so that a removal always finds it.
        records = {name: {"name": name, "revision": names.ARRIVING} for name in wanted} | {
            name: record
            if name in wanted or record["revision"] == names.LEAVING
            else {"name": name, "revision": names.LEAVING}
            for name, record in recorded.items()
        }
        await self._record(key, records)
        workload = context.runtime.status(name := names.tenant_workload(key))
        if not is_true(tenant, names.READY) or names.is_asleep(tenant):
            return 1 if behind else context.policy.resync_seconds
        if workload.asleep:
            return 1
        try:
            address = await context.runtime.reach(name)
            async with await manager_client(address, context.ca_of(key)) as client:
                waits = await self._project(client, tenant, wanted, records)
        except (ApiError, Unreachable, Waiting) as error:
            log.info("waiting for the tenant's API", cause=str(error))
            return 1
        self._searched.add(key)
        await self._record(key, records)
        if waits:
            return 0.2
        self._need_awake(key, False)
        pauses = [entry.spec.repair_seconds for entry in wanted.values()]
        return min(
            pauses + [_PROBLEM_SECONDS] * any("problem" in r for r in records.values()),
            default=None,
        )

    def _has_credentials(self, entry: Entry, key: str) -> bool:
        try:
            return self.credentials.are_current(entry, key)
        except Waiting:
            return False

    async def _project(
        self, client: Client, tenant: Object, wanted: dict[str, Entry], records: dict[str, Object]
    ) -> bool:
        """Brings `records` up to date. Returns whether any entry is still waiting."""
        key, waiting = key_of(tenant), set[str]()
        await (projector := Projector(client, self._versions[key])).read_inventories()

        async def attempt(name: str, revision: str, work: Awaitable[None]) -> None:
            """One entry's trouble is no other's."""
            problem, since = "", self._waiting_since[key].pop(name, time.monotonic())
            try:
                await work
            except Stalled as refusal:
                problem = str(refusal)
            except (ApiError, Waiting) as error:
                problem, self._waiting_since[key][name] = f"{str(error)[:500].rstrip('.')}.", since
                if time.monotonic() - since < _PATIENCE_SECONDS:
                    return waiting.add(name)
            records[name] = pruned({"name": name, "revision": revision, "problem": problem})
            if revision == names.LEAVING and not problem:
                del records[name]
            return None

        # First, as another entry may be taking over their objects.
        held = {name: inventory.depends_on for name, inventory in projector.inventories.items()}
        for name in reversed(catalog.in_order({name: [] for name in records} | held)):
            if name not in wanted:
                asked = name in self._entries.all and self._entries.all[name].spec.delete_user_data
                await attempt(name, names.LEAVING, projector.withdraw(name, asked))
        if minor_of(tenant["spec"]["kubernetes"]["version"]) >= catalog.FIRST_MINOR_WITH_POLICIES:
            await projector.guard(any(entry.spec.read_only for entry in wanted.values()))
        crds = [r for entry in wanted.values() for r in entry.objects if r["kind"] == CRD.name]

        async def bring_in(entry: Entry) -> None:
            if not entry.fault:
                await projector.restrict(entry.name, entry)
            if fault := self._entries.fault(entry.name):
                raise Stalled("InvalidSpec", fault)
            for other in entry.spec.depends_on or []:
                if other in waiting:
                    raise Waiting("Projecting", f"Waiting for CatalogEntry {other}.")
                if other not in wanted or "problem" in records[other]:
                    lack = (
                        "is not in step here" if other in wanted else "does not select this tenant"
                    )
                    raise Stalled("Dependency", f"It needs CatalogEntry {other}, which {lack}.")
            version = tenant["spec"]["kubernetes"]["version"]
            if entry.spec.read_only and minor_of(version) < catalog.FIRST_MINOR_WITH_POLICIES:
                raise Stalled("TooOld", "spec.readOnly takes Kubernetes 1.30. Upgrade the tenant.")
            await projector.project(entry, crds)
            await self.credentials.ensure(client, entry, key)

        for name in catalog.in_order({n: e.spec.depends_on or [] for n, e in wanted.items()}):
            await attempt(name, wanted[name].revision, bring_in(wanted[name]))
        return bool(waiting)

    async def _record(self, key: str, records: dict[str, Object]) -> None:
        context, listed = self._context, [records[name] for name in sorted(records)]
        if (tenant := context.tenants.get(key)) and listed != dig(tenant, "status.catalog", []):
            changes = {
                "metadata": {"uid": tenant["metadata"]["uid"]},
                "status": {"catalog": listed or None},
            }
            context.tenants.remember(
                await context.hub.patch(names.TENANT, key, changes, part="/status")
            )
            self._wake_tenant(key)  # For its providers.
