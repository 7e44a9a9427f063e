"""The TenantControlPlane reconciler. It runs the steps that `_manager/features.py` lists."""

from collections.abc import Iterable
from dataclasses import dataclass

from hangar._api import names
from hangar._api.tenant import (
    ASLEEP,
    FINALIZER,
    PAUSED,
    UNDELETING_ANNOTATION,
    Tenant,
    TenantConfigMap,
    TenantSecret,
    is_paused,
)
from hangar._controller.hub import hub_refusals
from hangar._controller.reconciler import Result, StatusReconciler, set_outcome
from hangar._controller.watches import Watch, owns, source
from hangar._features.tenant import status
from hangar._features.tenant.config import workload_annotations
from hangar._features.tenant.state import Steps, TenantState
from hangar._runtime.base import Runtime
from hangar._support.errors import NotReady, Stalled


@dataclass(eq=False)
class TenantReconciler(StatusReconciler[Tenant]):
    kind = Tenant
    finalizer = FINALIZER

    runtime: Runtime
    steps: Steps

    def watches(self) -> Iterable[Watch]:
        yield owns(TenantSecret, names.NAME_LABEL)
        yield owns(TenantConfigMap, names.NAME_LABEL)
        yield source(self.runtime.listeners, names.tenant_of)
        yield from self.steps.watches

    def limits(self) -> tuple[int | None, float | None]:
        return self.hub.options.concurrent_reconciles, self.hub.options.reconcile_seconds

    def leftovers(self) -> Iterable[str | None]:
        return map(names.tenant_of, self.runtime.workloads())

    def manages(self, tenant: Tenant) -> bool:
        return self.hub.manages(tenant) and UNDELETING_ANNOTATION not in tenant.annotations

    async def process(self, key: str) -> float | None:
        """A paused tenant is neither reconciled nor finalized."""
        tenant = self.hub.get(Tenant, key)
        if not (tenant and self.manages(tenant) and is_paused(tenant)):
            return await super().process(key)
        state = TenantState(self.hub, self.runtime, tenant.copy())
        for step in self.steps.paused:
            await step(state)
        return None

    async def reconcile(self, tenant: Tenant) -> Result:
        state = TenantState(self.hub, self.runtime, tenant)
        state.requeue(self.hub.options.resync_seconds)
        tenant.remove_condition(PAUSED)
        try:
            with hub_refusals():
                for step in self.steps.reconcile:
                    await step(state)
        except NotReady as obstacle:
            state.obstacle = obstacle
        for pending in (state.obstacle, state.operation):
            if pending and pending.retry_after is not None:
                state.requeue(pending.retry_after)
        if not isinstance(state.obstacle, Stalled):
            state.obstacle = state.operation or state.obstacle
        for step in self.steps.afterwards:
            await step(state)
        if state.obstacle:
            raise state.obstacle
        return Result(f"Serving at https://{tenant.status.control_plane_endpoint}.")

    async def report(self, tenant: Tenant, outcome: Result | NotReady) -> None:
        replicas = self.runtime.status(tenant.workload_name)
        obstacle = outcome if isinstance(outcome, NotReady) else None
        tenant.status.observed_annotations = workload_annotations(tenant)
        status.summarize(tenant, replicas, obstacle)
        set_outcome(tenant, outcome)
        if replicas.asleep and not (obstacle or replicas.replicas):
            tenant.set_ready("The next connection wakes it.", ASLEEP)
        await self.hub.update_status(tenant)

    async def finalize(self, tenant: Tenant) -> None:
        for forget in self.steps.forget:
            await forget(tenant.key)
        state = TenantState(self.hub, self.runtime, tenant)
        for step in self.steps.finalize:
            await step(state)

    async def forget(self, key: str) -> None:
        for forget in self.steps.forget:
            await forget(key)
        # If somebody has removed the finalizer by hand, processes are left.
        if not names.is_preflight(key):
            await self.runtime.remove(names.tenant_workload(key))
