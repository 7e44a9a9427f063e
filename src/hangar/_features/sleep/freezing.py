"""The first stage of sleep: a tenant without clients, writes or due timers is suspended."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from prometheus_client.core import GaugeMetricFamily

from hangar._api import names
from hangar._api.tenant import FREEZE_ANNOTATION, Tenant, is_paused
from hangar._controller.metrics import gauge
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, source, spec_changed
from hangar._features.datastore.feeds import ChangeFeed, ChangeFeeds, Subscription
from hangar._features.sleep import plan, timers
from hangar._features.tenant.client import connect_to_replicas
from hangar._features.tenant.plan.control_plane import API_SERVER
from hangar._features.tenant.state import TenantState
from hangar._kube.verbs import ApiError, Unreachable
from hangar._runtime.base import Freezer, Runtime
from hangar._storage.keyspace import Change
from hangar._support import clock
from hangar._support.errors import NotReady, Waiting
from hangar._workload import Port

_LEAD_SECONDS = 3
"""By which it thaws ahead of its work."""
_RETRY_SECONDS = 10


@dataclass
class _Followed:
    feed: ChangeFeed = field(init=False)
    subscription: Subscription = field(init=False)
    stack: AsyncExitStack = field(init=False)
    changed_at: float = field(default_factory=lambda: time.monotonic())
    thawed_at: float = 0
    looked_at: float = 0
    work_at: datetime | None = None
    check_at: float = 0
    """When it is to run for a while, for the timers that nobody has listed."""
    freeze: asyncio.Task[None] | None = None

    @property
    def work_in(self) -> float:
        if not self.work_at:
            return float("inf")
        return (self.work_at - clock.now()).total_seconds() - _LEAD_SECONDS

    def thaw(self) -> None:
        if self.freeze:
            self.freeze.cancel()
            self.freeze, self.feed.is_frozen, self.thawed_at = None, False, time.monotonic()


@dataclass(eq=False)
class FreezeReconciler(Reconciler[Tenant]):
    kind = Tenant
    name = "freeze"

    runtime: Runtime
    feeds: ChangeFeeds

    def __post_init__(self) -> None:
        self._idle_seconds: dict[str, float] = {}
        self._followed: dict[str, _Followed] = {}

    async def prepare(self, state: TenantState) -> None:
        """A step of the tenant's reconcile. It changes the Workload that has been planned."""
        key, can_freeze = state.tenant.key, bool(self.runtime.freezer)
        if can_freeze and not plan.elects_leaders(state.tenant):
            state.workload = plan.freezable(state.workload)
        seconds, objection = plan.freeze_policy(
            state.tenant, state.sidecars, can_freeze=can_freeze
        )
        seconds = seconds if state.workload.replicas else None
        if objection:
            state.ignored.setdefault(objection, []).append(FREEZE_ANNOTATION)
        if self._idle_seconds.pop(key, None) != seconds:
            self.requeue(key)
        if seconds:
            self._idle_seconds[key] = seconds
        if (followed := self._followed.get(key)) and not followed.subscription.failure:
            state.changed_at = followed.changed_at

    def predicate(self, tenant: Tenant) -> object:
        return tenant.key in self._idle_seconds and (spec_changed(tenant), tenant.is_ready)

    def watches(self) -> Iterable[Watch]:
        def if_it_freezes(name: str) -> str | None:
            return key if (key := names.tenant_of(name)) in self._idle_seconds else None

        yield source(self.runtime.listeners, if_it_freezes)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        samples = [([key], one.feed.is_frozen) for key, one in self._followed.items()]
        help = "1 while the processes of an idle tenant are suspended."
        yield gauge("hangar_tenant_frozen", help, ["tenant"], samples)

    async def forget(self, key: str) -> None:
        self._idle_seconds.pop(key, None)
        await self._stop_following(key)

    async def close(self) -> None:
        for key in list(self._followed):
            await self.forget(key)

    async def reconcile(self, tenant: Tenant) -> Result:
        freezer, seconds = self.runtime.freezer, self._idle_seconds.get(tenant.key)
        if not (freezer and seconds and self._is_steady(tenant)):
            await self._stop_following(tenant.key)
            return Result()
        followed = await self._follow(tenant)
        if followed.freeze:
            if (left := min(followed.work_in, followed.check_at - time.monotonic())) > 0:
                return Result(requeue_after=min(left, plan.CLOCK_SECONDS))
            followed.thaw()
        idle = time.monotonic() - max(followed.changed_at, followed.thawed_at)
        if idle >= seconds:
            idle = await freezer.idle_seconds(tenant.workload_name)
        if idle < seconds:
            return Result(requeue_after=seconds - idle)
        await self._look_for_work(tenant, followed)
        if followed.work_in <= 0 or followed.changed_at >= followed.looked_at:
            return Result(requeue_after=seconds)
        followed.check_at = plan.next_check(followed.changed_at, time.monotonic())
        followed.freeze = asyncio.create_task(self._freeze(freezer, tenant, followed, seconds))
        return Result(requeue_after=0)

    async def report(self, tenant: Tenant, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):  # The tenant or its DataStore reports the cause.
            self.requeue(tenant.key, _RETRY_SECONDS)

    def _is_steady(self, tenant: Tenant) -> bool:
        replicas = self.runtime.status(tenant.workload_name)
        is_ours = self.hub.manages(tenant) and not (is_paused(tenant) or tenant.migration)
        runs = replicas.desired and replicas.rolled_out and self.feeds.can_change(tenant)
        return bool(is_ours and runs and tenant.is_ready)

    async def _freeze(
        self, freezer: Freezer, tenant: Tenant, followed: _Followed, seconds: float
    ) -> None:
        def on_frozen() -> None:
            followed.feed.is_frozen = followed.freeze is own

        own = asyncio.current_task()
        await freezer.freeze(tenant.workload_name, seconds, on_frozen)
        followed.thaw()
        self.requeue(tenant.key, seconds)

    async def _look_for_work(self, tenant: Tenant, followed: _Followed) -> None:
        """Past the gateway, which would take us for a client."""
        is_known = followed.work_at == timers.ALWAYS or followed.work_in > 0
        if is_known and followed.looked_at > followed.changed_at:
            return
        began, ports = time.monotonic(), [Port(API_SERVER, 0)]
        try:
            async with connect_to_replicas(self.hub, self.runtime, tenant.key, ports) as clients:
                for client in clients[API_SERVER]:
                    replicas = self.runtime.status(tenant.workload_name)
                    followed.work_at = await timers.next_work(client, replicas)
                    followed.looked_at = began
        except (ApiError, Unreachable) as error:
            raise Waiting("Unreachable", f"Waiting for the tenant's API: {error}.") from error

    async def _follow(self, tenant: Tenant) -> _Followed:
        if followed := self._followed.get(key := tenant.key):
            if not followed.subscription.failure and self.feeds.is_current(followed.feed, tenant):
                return followed
            await self._stop_following(key)
        followed = _Followed()
        async with AsyncExitStack() as stack:
            feed = followed.feed = await stack.enter_async_context(self.feeds.use(tenant))
            followed.subscription = Subscription(
                await feed.keyspace.revision(),
                partial(self._receive, key, followed),
                # Its API server has lost its watches too, and must catch up before a compaction.
                partial(self._disturb, key, followed),
            )
            feed.subscribe(followed.subscription)
            stack.callback(feed.unsubscribe, followed.subscription)
            stack.callback(followed.thaw)
            followed.changed_at = time.monotonic()
            followed.stack, self._followed[key] = stack.pop_all(), followed
        return followed

    async def _stop_following(self, key: str) -> None:
        if followed := self._followed.pop(key, None):
            await followed.stack.aclose()

    def _receive(self, key: str, followed: _Followed, changes: Sequence[Change]) -> None:
        if any(plan.is_activity(change.key, change.after) for change in changes):
            self._disturb(key, followed)

    def _disturb(self, key: str, followed: _Followed) -> None:
        followed.changed_at = time.monotonic()
        if followed.freeze:
            followed.thaw()
            self.requeue(key, 0.2)
