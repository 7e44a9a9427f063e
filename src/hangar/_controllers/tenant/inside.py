"""What the manager does through a tenant's own API."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Kind, Object, dig, includes, key_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._pki import lineage
from hangar._plan import control_plane, credentials
from hangar._plan.addons import OBJECTS, is_ours
from hangar._plan.credentials import Data
from hangar._plan.planned import Planned
from hangar._support.address import Address
from hangar._support.errors import Stalled, Waiting
from hangar._support.tasks import together
from hangar._workload import WorkloadStatus

_UNCHANGEABLE = ("roleRef", "addressType", "spec.clusterIP", "spec.selector.matchLabels")
LIMITS = "writePermissions"
_KAMAJIS_HOOK = "kamaji-write-permissions"
_MAX_ANSWER_BYTES = 8 * 2**20


class Wanted(NamedTuple):
    objects: Planned
    addons: dict[str, Planned]
    adopted: bool

    def repair_seconds(self, workload: WorkloadStatus) -> float:
        # Kamaji's API servers take the `kubernetes` endpoint along when they stop.
        if self.adopted and not all(replica.updated for replica in workload.replicas):
            return 0.5
        # A tenant's administrator can delete the policy, and gains little by it.
        return 10 if self.addons[LIMITS] else 60


@dataclass
class Inside:
    """Remembers what has been done, so that most passes do not call the tenant at all."""

    _wanted: Wanted | None = None
    _repaired_at: float = 0
    _processes: object = None
    _has_service_account: bool = False
    _looked_at: float = 0
    has_nodes: bool | None = None

    def repair_soon(self) -> None:
        self._wanted = None

    async def ensure(
        self,
        reach: Callable[[], Awaitable[Address]],
        ca: Data,
        wanted: Wanted,
        workload: WorkloadStatus,
    ) -> None:
        processes = [c.started_at for r in workload.replicas for c in r.components]
        restarted = processes != self._processes
        due = time.monotonic() >= self._repaired_at + wanted.repair_seconds(workload) * 0.95
        repair = due or wanted != self._wanted or (restarted and wanted.adopted)
        await_account = workload.rolled_out and not self._has_service_account
        if not (repair or restarted or await_account):
            return
        try:
            async with await manager_client(await reach(), ca) as client:
                if restarted:
                    await together(
                        _unseat_dead_leader(client, name, workload)
                        for name in (control_plane.CONTROLLER_MANAGER, control_plane.SCHEDULER)
                    )
                if repair:
                    await self._repair(client, wanted)
                self._processes = processes
                if await_account:
                    await _await_default_service_account(client)
                    await _ensure_addon(client, LIMITS, wanted.addons[LIMITS])
                    self._has_service_account = True
        except (ApiError, Unreachable) as error:
            raise Waiting(
                "Bootstrapping", f"Waiting for the tenant's API: {error}.", retry_after=0.5
            ) from error

    async def look_for_nodes(
        self, reach: Callable[[], Awaitable[Address]], ca: Data, every: float
    ) -> bool:
        """Returns whether that has changed."""
        had_nodes = self.has_nodes
        if time.monotonic() >= self._looked_at + every * 0.95:
            with suppress(ApiError, Unreachable, Waiting):  # It may be falling asleep.
                async with await manager_client(await reach(), ca) as client:
                    self.has_nodes = bool((await client.list(objects.NODE, limit=1))["items"])
                self._looked_at = time.monotonic()
        return had_nodes != self.has_nodes

    async def _repair(self, client: Client, wanted: Wanted) -> None:
        limits = wanted.addons[LIMITS]
        # They would keep a new tenant from getting its default ServiceAccount.
        if not limits or await client.get(objects.SERVICE_ACCOUNT, "default/default"):
            await _ensure_addon(client, LIMITS, limits)
        if wanted.adopted and await client.get(objects.ADMISSION_WEBHOOK, _KAMAJIS_HOOK):
            # It calls Kamaji, and would refuse everything once that is gone.
            await client.delete(objects.ADMISSION_WEBHOOK, _KAMAJIS_HOOK)
        await together(_ensure_object(client, *item) for item in wanted.objects)
        await together(_ensure_addon(client, *a) for a in wanted.addons.items() if a[0] != LIMITS)
        self._wanted, self._repaired_at = wanted, time.monotonic()


async def manager_client(address: Address, ca: Data, connections: int = 4) -> Client:
    access = await asyncio.to_thread(_access, address, ca)
    return Client(access, connections, _MAX_ANSWER_BYTES)


def _access(address: Address, ca: Data) -> Access:
    authority = credentials.authority_in(ca)
    pair = authority.issue(credentials.MANAGER, validity=timedelta(hours=1))
    return Access(
        address.url,
        lineage.trusted(ca),
        pair.certificate,
        pair.key,
        server_name="localhost",
    )


async def _ensure_object(client: Client, kind: Kind, wanted: Object) -> None:
    key = key_of(wanted)
    current = await client.get(kind, key)
    if includes(current, wanted):
        return
    if any(dig(current, path) not in (None, dig(wanted, path)) for path in _UNCHANGEABLE):
        await client.delete(kind, key)
    if not includes(await client.apply(kind, wanted), wanted):
        await client.patch(kind, key, wanted)  # Applying leaves what others added to a list.


async def _ensure_addon(client: Client, name: str, planned: Planned) -> None:
    try:
        if planned:
            await _ensure_object(client, *planned[0])
            await together(_ensure_object(client, *item) for item in planned[1:])
        if planned or is_ours(await client.get(*OBJECTS[name][0])):
            staying = [(kind, key_of(resource)) for kind, resource in planned]
            for place in reversed(OBJECTS[name]):
                if place not in staying and is_ours(await client.get(*place)):
                    await client.delete(*place)
    except ApiError as error:
        if error.code != 422:
            raise
        message = f"The tenant refuses the objects for {name}: {error}. Correct the spec."
        raise Stalled("AddonRefused", message, retry_after=5) from error


def _has_died(holder: str, acquired: str, component: str, workload: WorkloadStatus) -> bool:
    if hosts := [replica.host_name for replica in workload.replicas if replica.host_name]:
        # Not by the time: these have clocks of their own. A host name has at most 63 characters.
        return not any(holder.startswith(host[:60]) for host in hosts)
    starts = []
    for replica in workload.replicas:
        started = {c.name: c.started_at for c in replica.components}
        # One that is not running yet may be by now, but not from before its API server.
        starts.append(started[component] or started[control_plane.API_SERVER] or 0)
    return datetime.fromisoformat(acquired).timestamp() < min(starts)


async def _unseat_dead_leader(client: Client, component: str, workload: WorkloadStatus) -> None:
    """Free the lease of a leader that has gone, which would idle the others for 15 s."""
    key = f"kube-system/{component}"
    lease = await client.get(objects.LEASE, key)
    holder, acquired = (dig(lease, f"spec.{field}") for field in ("holderIdentity", "acquireTime"))
    if holder and acquired and _has_died(holder, acquired, component, workload):
        unchanged = {"resourceVersion": lease["metadata"]["resourceVersion"]}
        try:
            await client.patch(
                objects.LEASE, key, {"metadata": unchanged, "spec": {"holderIdentity": ""}}
            )
        except ApiError as error:
            if error.code != 409:
                raise


async def _await_default_service_account(client: Client) -> None:
    """Its arrival shows that the controller-manager works."""
    if await client.wait_for(objects.SERVICE_ACCOUNT, "default/default", bool, 2):
        return
    raise Waiting(
        "Bootstrapping",
        "Waiting for kube-controller-manager to make the default ServiceAccount.",
        retry_after=0,
    )
