"""What the manager does through a tenant's own API."""

import time
from dataclasses import dataclass
from datetime import datetime

from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Kind, Object, dig, includes, key_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import control_plane
from hangar._plan.addons import OBJECTS, is_ours
from hangar._plan.planned import Planned
from hangar._support.errors import Stalled, Waiting
from hangar._support.tasks import together
from hangar._workload import WorkloadStatus

REPAIR_SECONDS = 60
_UNCHANGEABLE = ("roleRef", "addressType", "spec.clusterIP", "spec.selector.matchLabels")


@dataclass
class Inside:
    """Remembers what has been done, so that most passes do not call the tenant at all."""

    _planned: object = None
    _repair_due: float = 0
    _leaders_checked_for: object = None
    _has_service_account: bool = False

    def repair_soon(self) -> None:
        self._repair_due = 0

    async def ensure(
        self,
        access: Access,
        planned: Planned,
        addons: dict[str, Planned],
        workload: WorkloadStatus,
    ) -> None:
        repair = (planned, addons) != self._planned or time.monotonic() >= self._repair_due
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
                    await together(_ensure_addon(client, *addon) for addon in addons.items())
                    self._planned = (planned, addons)
                    self._repair_due = time.monotonic() + REPAIR_SECONDS - 1
                if await_account:
                    await _await_default_service_account(client)
                    self._has_service_account = True
        except (ApiError, Unreachable) as error:
            raise Waiting(
                "Bootstrapping", f"Waiting for the tenant's API: {error}.", retry_after=0.5
            ) from error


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
        elif is_ours(await client.get(*OBJECTS[name][0])):
            for kind, key in reversed(OBJECTS[name]):
                if is_ours(await client.get(kind, key)):
                    await client.delete(kind, key)
    except ApiError as error:
        if error.code != 422:
            raise
        message = f"The tenant refuses spec.addons.{name}: {error}. Correct that."
        raise Stalled("AddonRefused", message, retry_after=5) from error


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
    if await client.wait_for(objects.SERVICE_ACCOUNT, "default/default", bool, 2):
        return
    raise Waiting(
        "Bootstrapping",
        "Waiting for kube-controller-manager to make the default ServiceAccount.",
        retry_after=0,
    )
