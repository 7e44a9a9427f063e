"""Measures running control planes, and has their next pods request that much."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from hangar._api.tenant import Tenant, is_paused
from hangar._api.tenant_status import ComponentUsage
from hangar._controller.reconciler import Reconciler, Result
from hangar._features.sizing import plan
from hangar._features.tenant.client import connect_to_replicas
from hangar._features.tenant.plan import control_plane
from hangar._features.tenant.state import TenantState
from hangar._kube.client import Client
from hangar._kube.verbs import ApiError, Unreachable
from hangar._runtime.base import Runtime
from hangar._support.errors import NotReady
from hangar._workload import Port

_FIRST_SECONDS, _EVERY_SECONDS = 60, 3600
_AT_ONCE = 2
"""An API server's metrics take a few megabytes."""


@dataclass(eq=False)
class SizingReconciler(Reconciler[Tenant]):
    kind = Tenant
    name = "sizing"

    runtime: Runtime

    def __post_init__(self) -> None:
        self._measured: dict[str, dict[str, ComponentUsage]] = {}

    async def add_requests(self, state: TenantState) -> None:
        """A step of the tenant's reconcile. It changes the Workload that has been planned."""
        status, pods = state.tenant.status, state.workload.on_cluster
        for name, usage in self._measured.get(state.tenant.key, {}).items():
            status.usage |= {name: plan.steadied(name, status.usage.get(name), usage)}
        assert pods
        pods = replace(pods, requests=plan.requests_for(status.usage))
        state.workload = replace(state.workload, on_cluster=pods)

    def predicate(self, tenant: Tenant) -> object:
        return tenant.uid, tenant.reason

    def limits(self) -> tuple[int, float]:
        return _AT_ONCE, 120

    async def forget(self, key: str) -> None:
        self._measured.pop(key, None)

    async def reconcile(self, tenant: Tenant) -> Result:
        replicas = self.runtime.status(tenant.workload_name).replicas
        starts = [c.started_at for one in replicas for c in one.components if c.started_at]
        if not (starts and tenant.is_ready and self.hub.manages(tenant)):
            return Result()
        age = time.time() - min(starts)
        if age < _FIRST_SECONDS:
            return Result(requeue_after=_FIRST_SECONDS - age)
        if not is_paused(tenant):
            await self._measure(tenant, age)
        return Result(requeue_after=min(4 * age, _EVERY_SECONDS))

    async def report(self, tenant: Tenant, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):  # The tenant reports the cause.
            self.requeue(tenant.key, _EVERY_SECONDS)

    async def _measure(self, tenant: Tenant, age: float) -> None:
        ports = (
            Port(control_plane.API_SERVER, tenant.spec.network_profile.port),
            Port(control_plane.CONTROLLER_MANAGER, control_plane.CONTROLLER_MANAGER_PORT),
            Port(control_plane.SCHEDULER, control_plane.SCHEDULER_PORT),
        )
        async with connect_to_replicas(self.hub, self.runtime, tenant.key, ports) as clients:
            found = {name: await _usages(each, age) for name, each in clients.items()}
        self._measured[tenant.key] = {name: plan.highest(u) for name, u in found.items() if u}
        self.hub.requeue(Tenant, tenant.key)


async def _usages(clients: Iterable[Client], age: float) -> list[ComponentUsage]:
    found = []
    for client in clients:
        with suppress(ApiError, Unreachable):  # The last figure then stands.
            found.append(plan.usage_in(await client.text("/metrics"), age))
    return list(filter(None, found))
