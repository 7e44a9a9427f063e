"""What the manager does through a tenant's own API."""

import time
from contextlib import aclosing
from dataclasses import dataclass
from datetime import datetime

from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Kind, Object, dig, includes, key_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import control_plane
from hangar._plan.kubeadm import Planned
from hangar._support.errors import Waiting
from hangar._support.tasks import together
from hangar._workload import WorkloadStatus

REPAIR_SECONDS = 60


@dataclass
class Inside:
    """Remembers what has been done, so that most passes do not call the tenant at all."""

    _planned: Planned | None = None
    _repair_due: float = 0
    _leaders_checked_for: object = None
    _has_service_account: bool = False

    async def ensure(self, access: Access, planned: Planned, workload: WorkloadStatus) -> None:
        repair = planned != self._planned or time.monotonic() >= self._repair_due
        processes = [c.started_at for r in workload.replicas for c in r.components]
        check_leaders = processes != self._leaders_checked_for
        await_account = workload.rolled_out and not self._has_service_account
        if not (repair or check_leaders or await_account):
            return
        try:
            async with Client(access, connections=4) as client:
                if check_leaders:
                    await together(
                        _unseat_dead_leader(client, name, workload)
                        for name in (control_plane.CONTROLLER_MANAGER, control_plane.SCHEDULER)
                    )
                    self._leaders_checked_for = processes
                if repair:
                    await together(_ensure_object(client, *item) for item in planned)
                    self._planned = planned
                    self._repair_due = time.monotonic() + REPAIR_SECONDS - 1
                if await_account:
                    await _await_default_service_account(client)
                    self._has_service_account = True
        except (ApiError, Unreachable) as error:
            raise Waiting(
                "Bootstrapping", f"Waiting for the tenant's API: {error}.", retry_after=0.5
            ) from error


async def _ensure_object(client: Client, kind: Kind, wanted: Object) -> None:
    current = await client.get(kind, key_of(wanted))
    if includes(current, wanted):
        return
    if any(current.get(f) != wanted.get(f) for f in ("roleRef", "addressType") if f in current):
        await client.delete(kind, key_of(wanted))  # Those fields cannot be changed.
    await client.apply(kind, wanted)


async def _unseat_dead_leader(client: Client, component: str, workload: WorkloadStatus) -> None:
    """Free a lease taken before any live candidate started, which would idle them for 15 s."""
    starts = []
    for replica in workload.replicas:
        started = {c.name: c.started_at for c in replica.components}
        # One that is not running yet may be by now, but not from before its API server.
        starts.append(started[component] or started[control_plane.API_SERVER] or 0)
    key = f"kube-system/{component}"
    lease = await client.get(objects.LEASE, key)
    acquired = dig(lease, "spec.holderIdentity") and dig(lease, "spec.acquireTime")
    if acquired and datetime.fromisoformat(acquired).timestamp() < min(starts):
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
    changes = client.watch(
        objects.SERVICE_ACCOUNT,
        "default",
        seconds=2,
        fieldSelector="metadata.name=default",
        resourceVersion="0",
    )
    async with aclosing(changes):
        async for _ in changes:
            return
    raise Waiting(
        "Bootstrapping",
        "Waiting for kube-controller-manager to make the default ServiceAccount.",
        retry_after=0,
    )
