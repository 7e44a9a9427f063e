"""Measures each running tenant from its change feed, and holds it to its limit.

The tenant's own API server refuses, by an admission policy. Its administrator can delete that,
so it is put back at once, and a tenant that keeps growing all the same is stopped.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from prometheus_client.core import GaugeMetricFamily

from hangar._api.datastore import DataStore
from hangar._api.tenant import RESTART_ANNOTATION, Tenant
from hangar._api.tenant_status import StorageUsage
from hangar._controller.metrics import gauge
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, spec_changed, watches
from hangar._features.datastore.feeds import ChangeFeed, ChangeFeeds, Subscription
from hangar._features.storage_limit import plan
from hangar._features.storage_limit.plan import BYPASSED, REWRITTEN, Baseline, Limit, Meter
from hangar._features.storage_limit.resource import OVER_STORAGE_LIMIT, STORAGE_LIMIT_ANNOTATION
from hangar._features.tenant.client import connect
from hangar._features.tenant.plan import write_limits
from hangar._features.tenant.state import TenantState
from hangar._kube import objects
from hangar._kube.model import Condition
from hangar._kube.objects import includes
from hangar._kube.planned import Planned
from hangar._runtime.base import Runtime
from hangar._storage.keyspace import COMPACTION_SECONDS, Change
from hangar._support.digest import digest
from hangar._support.errors import NotReady, Stalled

_GRACE_SECONDS = 4
"""An API server takes a second to apply a policy, and requests are under way."""
_REFUSING_SECONDS = 5
_ENFORCING_SECONDS = 15
"""If no policy is in place after that, a tenant that keeps growing is stopped all the same."""
_UNLIMITED_SECONDS = 3600
"""A tenant without a limit needs no watch, so it is only measured now and then."""
_POLICY_KEYS = {
    f"{kind.plural}/{plan.POLICY}".encode()
    for kind in (objects.ADMISSION_POLICY, objects.ADMISSION_POLICY_BINDING)
}


@dataclass(eq=False)
class _Metered:
    uid: str
    meter: Meter = field(default_factory=Meter)
    limit: Limit | None = None
    verdict: str = ""
    since: float = 0
    """From when the policy counts as being in place."""
    baseline: Baseline | None = None
    is_bypassed: bool = False
    is_measured: bool = False
    policy: Planned | None = None
    """What the tenant is known to have."""
    following: tuple[ChangeFeed, Subscription, AsyncExitStack] | None = None


def _occasion(tenant: Tenant) -> str:
    """A tenant that was stopped for getting round its limit starts again when this changes."""
    return digest(
        [tenant.annotations.get(n) for n in (STORAGE_LIMIT_ANNOTATION, RESTART_ANNOTATION)]
    )


def _is_outdated(usage: StorageUsage | None, size: int) -> bool:
    """Small changes are left to the metrics, so that a tenant at rest writes nothing."""
    if not usage:
        return True
    least = min(2**20, (usage.limit_bytes or math.inf) / 20)
    return abs(size - usage.stored_bytes) > max(usage.stored_bytes / 10, least)


@dataclass(eq=False)
class StorageLimitReconciler(Reconciler[Tenant]):
    kind = Tenant
    name = "storage-limit"

    runtime: Runtime
    feeds: ChangeFeeds

    def __post_init__(self) -> None:
        self._tenants: dict[str, _Metered] = {}

    def predicate(self, tenant: Tenant) -> object:
        return spec_changed(tenant), self.feeds.can_change(tenant), tenant.installed_version

    def watches(self) -> Iterable[Watch]:
        yield self.feeds.starts_and_stops()
        yield watches(
            DataStore,
            lambda _: list(self._tenants),
            lambda one: (one.annotations, (one.status.tenants or 0) > 1),
        )

    def manages(self, tenant: Tenant) -> bool:
        return self.hub.manages(tenant) or tenant.key in self._tenants

    async def forget(self, key: str) -> None:
        if metered := self._tenants.pop(key, None):
            await self._stop_following(metered)

    async def close(self) -> None:
        for key in list(self._tenants):
            await self.forget(key)

    async def reconcile(self, tenant: Tenant) -> Result:
        key, datastores = tenant.key, self.feeds.datastores
        if key in self._tenants and (self._tenants[key].uid != tenant.uid or tenant.is_deleting):
            await self.forget(key)
        if not (self.hub.manages(tenant) and self.feeds.can_change(tenant)):
            if metered := self._tenants.get(key):  # What it has rewritten still counts.
                await self._stop_following(metered)
            return Result()
        metered = self._tenants.get(key) or self._remember(tenant)
        usage = await datastores.usage(datastores.name_for(tenant), COMPACTION_SECONDS)
        is_alone = (home := datastores.home_of(tenant)) and (home.status.tenants or 0) <= 1
        metered.limit = plan.limit_of(tenant, usage.capacity, bool(is_alone))
        await self._follow(tenant, metered)
        self._judge(key, metered)
        await self._enforce(tenant, metered)
        if metered.policy:
            metered.since = min(metered.since, time.monotonic())
        reported = tenant.status.storage.usage
        if reported and reported.limit_bytes != (metered.limit and metered.limit.stored):
            self.hub.requeue(Tenant, key)
        if not metered.limit:
            await self._stop_following(metered)
            return Result(requeue_after=_UNLIMITED_SECONDS)
        return Result(requeue_after=_REFUSING_SECONDS if metered.verdict else COMPACTION_SECONDS)

    async def report(self, tenant: Tenant, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):  # The tenant or its DataStore reports the cause.
            self.requeue(tenant.key, _REFUSING_SECONDS)

    async def describe(self, state: TenantState) -> None:
        """A step of the tenant's reconcile. It comes before its replicas are planned."""
        tenant, storage = state.tenant, state.tenant.status.storage
        state.ignored.setdefault(state.MISTYPED, []).extend(plan.mistyped(tenant))
        if storage.usage and storage.usage.stopped_for != _occasion(tenant):
            storage.usage.stopped_for = ""
        metered = self._tenants.get(tenant.key)
        if metered and metered.uid == tenant.uid and metered.is_measured:
            self._describe_usage(tenant, metered)
        if storage.usage and storage.usage.stopped_for:
            message = (
                "It kept writing past its storage limit, so it is stopped to protect its "
                f"datastore. Change {STORAGE_LIMIT_ANNOTATION}, or run `hangar restart`."
            )
            tenant.set_condition(Condition.of(OVER_STORAGE_LIMIT, True, BYPASSED, message))
            state.stopped, state.operation = True, state.operation or Stalled(BYPASSED, message)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now, tenants = time.monotonic(), [p for p in self._tenants.items() if p[1].is_measured]
        for name, help, sizes in (
            ("stored", "The size of a tenant's objects.", [m.meter.stored for _, m in tenants]),
            (
                "rewritten",
                "The size of the values that it has replaced or deleted in ten minutes.",
                [one.meter.rewritten(now) for _, one in tenants],
            ),
            (
                "storage_limit",
                "Its storage limit.",
                [one.limit.stored if one.limit else math.inf for _, one in tenants],
            ),
        ):
            samples = zip(([key] for key, _ in tenants), sizes, strict=True)
            yield gauge(f"hangar_tenant_{name}_bytes", help, ["tenant"], samples)

    def _describe_usage(self, tenant: Tenant, metered: _Metered) -> None:
        storage, meter, limit = tenant.status.storage, metered.meter, metered.limit
        is_due = _is_outdated(storage.usage, meter.stored) or tenant.reason == "Starting"
        usage = storage.usage = storage.usage or StorageUsage()
        former = tenant.last_condition(OVER_STORAGE_LIMIT)
        if is_due or bool(former) != bool(metered.verdict):
            usage.stored_bytes = meter.stored
        usage.limit_bytes = limit and limit.stored
        if metered.is_bypassed:
            usage.stopped_for, metered.is_bypassed, metered.baseline = (
                _occasion(tenant),
                False,
                None,
            )
        if limit and metered.verdict:
            message = plan.explain(metered.verdict, limit)
            tenant.set_condition(Condition.of(OVER_STORAGE_LIMIT, True, metered.verdict, message))
        else:
            tenant.remove_condition(OVER_STORAGE_LIMIT)

    def _remember(self, tenant: Tenant) -> _Metered:
        """A restart of the manager forgives nothing."""
        metered = self._tenants[tenant.key] = _Metered(tenant.uid)
        former, usage = tenant.last_condition(OVER_STORAGE_LIMIT), tenant.status.storage.usage
        if former and former.reason == REWRITTEN and usage and usage.limit_bytes:
            metered.meter.add_rewritten(time.monotonic(), 2 * usage.limit_bytes)
        return metered

    async def _follow(self, tenant: Tenant, metered: _Metered) -> None:
        if metered.following:
            feed, subscription, _ = metered.following
            if not subscription.failure and self.feeds.is_current(feed, tenant):
                return
            await self._stop_following(metered)
        async with AsyncExitStack() as stack:
            feed = await stack.enter_async_context(self.feeds.use(tenant))
            revision, stored, has_policy = await feed.keyspace.revision(), 0, False
            async for page in feed.keyspace.pages(revision):
                stored += sum(len(key) + len(value or b"") for key, value, _ in page)
                has_policy |= any(record.key in _POLICY_KEYS for record in page)
            metered.meter.stored, metered.is_measured = stored, True
            metered.policy, metered.baseline = None if has_policy else [], None
            metered.since = time.monotonic() + _ENFORCING_SECONDS
            receive = partial(self._receive, tenant.key, metered)
            subscription = Subscription(revision, receive, partial(self.requeue, tenant.key, 0.2))
            feed.subscribe(subscription)
            stack.callback(feed.unsubscribe, subscription)
            metered.following = feed, subscription, stack.pop_all()

    async def _stop_following(self, metered: _Metered) -> None:
        following, metered.following = metered.following, None
        if following:
            await following[2].aclose()

    def _receive(self, key: str, metered: _Metered, changes: Sequence[Change]) -> None:
        now = time.monotonic()
        for _, name, before, after in changes:
            replaced, written = (0 if v is None else len(name) + len(v) for v in (before, after))
            metered.meter.add(now, replaced, written)
            if name in _POLICY_KEYS:
                metered.policy = None
                self.requeue(key)
        self._judge(key, metered)

    def _judge(self, key: str, metered: _Metered) -> None:
        now, meter, limit = time.monotonic(), metered.meter, metered.limit
        verdict, baseline = meter.verdict(now, limit), metered.baseline
        if verdict != metered.verdict:
            if not metered.verdict:
                metered.since, metered.baseline = now + _ENFORCING_SECONDS, None
            metered.verdict = verdict
            self.requeue(key)
            self.hub.requeue(Tenant, key)
        elif limit and verdict and now > metered.since + _GRACE_SECONDS:
            # An operation such as a reset writes past the policy, and may.
            if (
                not baseline
                or key in self.hub.holds.holders
                or now > baseline.at + COMPACTION_SECONDS
            ):
                stored = (
                    meter.stored
                    if key in self.hub.holds.holders or not baseline
                    else baseline.stored
                )
                metered.baseline = Baseline(now, stored, meter.written)
            elif baseline.is_bypassed(meter, limit) and not metered.is_bypassed:
                metered.is_bypassed = True
                self.hub.requeue(Tenant, key)
        tenant = self.hub.get(Tenant, key)
        if tenant and _is_outdated(tenant.status.storage.usage, meter.stored):
            self.hub.requeue(Tenant, key, 1)

    async def _enforce(self, tenant: Tenant, metered: _Metered) -> None:
        wanted = plan.plan_policy(metered.verdict, metered.limit)
        if wanted == metered.policy or not write_limits.is_possible(tenant.installed_version):
            return
        metered.policy = wanted  # First, as our own write, or another's, takes it back.
        try:
            async with connect(self.hub, self.runtime, tenant.key) as client:
                for kind, resource in wanted:
                    current = await client.get(kind, plan.POLICY)
                    if not _is_as_planned(current, resource):
                        version = {
                            "resourceVersion": objects.dig(current, "metadata.resourceVersion")
                        }
                        metadata = resource["metadata"] | objects.pruned(version)
                        await client.put(kind, resource | {"metadata": metadata})
                if not wanted:
                    for kind in (objects.ADMISSION_POLICY_BINDING, objects.ADMISSION_POLICY):
                        await client.delete(kind, plan.POLICY)
        except BaseException:
            metered.policy = None
            raise


def _is_as_planned(current: objects.Object, wanted: objects.Object) -> bool:
    """Also without anything that would narrow it."""
    spec = current.get("spec", {})
    constraints = spec.get("matchConstraints", {})
    added = {
        n: v for n, v in constraints.items() if n not in ("resourceRules", "matchPolicy") and v
    }
    return includes(current, wanted) and spec.keys() == wanted["spec"].keys() and not added
