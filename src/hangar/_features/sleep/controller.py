"""The steps that decide when a tenant may sleep. The gateway and the runtime then make it so."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from hangar._api.tenant import RESTART_ANNOTATION, SLEEP_ANNOTATION
from hangar._api.tenant_status import CronJobs
from hangar._features.nodes.resource import NodeSet
from hangar._features.simulated_nodes.resource import NOT_SIMULATED
from hangar._features.sleep import timers
from hangar._features.sleep.plan import CLOCK_SECONDS, idle_policy
from hangar._features.tenant.client import connect
from hangar._features.tenant.state import TenantState
from hangar._kube.models import Node
from hangar._support import clock
from hangar._support.errors import Waiting
from hangar._workload import GatewayRoute

_FOR_GOOD = 10**9
_LEAD_SECONDS = 15
"""By which it wakes ahead of a CronJob."""


class _Look(NamedTuple):
    at: float
    has_nodes: bool


class Sleep:
    def __init__(self, *, has_gateway: bool) -> None:
        self._has_gateway = has_gateway
        self._looks: dict[str, _Look] = {}

    async def forget(self, key: str) -> None:
        self._looks.pop(key, None)

    async def read_policy(self, state: TenantState) -> None:
        node_set = state.hub.get(NodeSet, state.tenant.key)
        state.idle_seconds, objection = idle_policy(state.tenant, node_set, self._has_gateway)
        state.ignored[objection] = [SLEEP_ANNOTATION] * bool(objection)

    async def decide(self, state: TenantState) -> None:
        if not state.idle_seconds:
            return
        tenant, look = state.tenant, self._looks.get(state.tenant.key)
        if state.replicas.asleep:  # A change to its spec wakes it, to be shown to work.
            settled = tenant.status.observed_generation == tenant.metadata.generation
        else:
            settled = tenant.is_ready and look is not None
        settled &= tenant.status.restarted_at == tenant.annotations.get(RESTART_ANNOTATION, "")
        needed = state.stays_awake or tenant.migration or (look and look.has_nodes)
        state.may_sleep = settled and not (needed or _has_cron_job_due(state))

    async def report(self, state: TenantState) -> None:
        if state.replicas.asleep:
            state.obstacle = (
                None if state.may_sleep else Waiting("Waking", "Waiting for its turn to wake.")
            )

    async def look_for_work(self, state: TenantState) -> None:
        """Making a Node or a CronJob is traffic, so a look falls between that and sleep."""
        tenant, before = state.tenant, self._looks.get(state.tenant.key)
        if not state.takes_requests:
            return
        if not state.idle_seconds:
            tenant.status.cron_jobs = None
            return
        state.requeue(every := state.idle_seconds / 3)
        began = time.monotonic()
        if before and began < before.at + every * 0.95:
            return
        if before and state.changed_at < before.at and not _has_cron_job_due(state):
            return  # A needless look would thaw it.
        with suppress(Waiting):  # It may be falling asleep.
            async with connect(state.hub, state.runtime, tenant.key) as client:
                real = await client.list(Node.KIND, limit=1, labelSelector=NOT_SIMULATED)
                has_nodes = bool(real["items"])
                due = await timers.next_cron_job(client, state.replicas)
            found = CronJobs(clock.timestamp(due.astimezone(UTC)) if due else "")
            self._looks[tenant.key] = _Look(began, has_nodes)
            if not before or (before.has_nodes, tenant.status.cron_jobs) != (has_nodes, found):
                state.requeue(0)
            tenant.status.cron_jobs = found

    async def let_wake(self, state: TenantState) -> None:
        """One that is awake goes on serving when its reconcile fails, and so must a sleeper."""
        tenant, replicas = state.tenant, state.replicas
        if replicas.asleep and not (state.is_routed or tenant.is_stopped):
            served = GatewayRoute(replicas.route, tenant.deployment.replicas, True, _FOR_GOOD)
            await state.runtime.route(tenant.workload_name, served)
        if state.idle_seconds and not (state.obstacle or tenant.is_ready):
            state.requeue(0)  # It is about to be Ready, and from then on it may sleep.


def _has_cron_job_due(state: TenantState) -> bool:
    if (seen := state.tenant.status.cron_jobs) is None:
        return True  # Nobody has looked yet.
    if not seen.next_schedule_time:
        return False
    due = datetime.fromisoformat(seen.next_schedule_time)
    if (left := (due - clock.now()).total_seconds() - _LEAD_SECONDS) > 0:
        state.requeue(min(left, CLOCK_SECONDS))
    return left <= 0
