"""Kubernetes' garbage collector looks for new kinds at its start, and then every 30 seconds.

No flag changes that. So in a tenant for tests, the controller-manager restarts as soon as an
ownerReference involves a CRD that it may not have seen.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from hangar._api.tenant import Tenant
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch
from hangar._features.datastore.feeds import ChangeFeeds, Subscription
from hangar._features.garbage_collection import plan
from hangar._features.pool.resource import POOL_LABEL, TEMPORARY_LABEL
from hangar._features.tenant.plan.control_plane import CONTROLLER_MANAGER
from hangar._runtime.base import Runtime
from hangar._storage.keyspace import Change

_DISCOVERY_SECONDS = 30


@dataclass
class _Followed:
    subscription: Subscription = field(init=False)
    stack: AsyncExitStack = field(init=False)
    new_groups: dict[bytes, float] = field(default_factory=dict)
    """When the last CRD of each was created."""
    is_due: bool = False


def _is_for_tests(tenant: Tenant) -> bool:
    return TEMPORARY_LABEL in tenant.labels or POOL_LABEL in tenant.labels


@dataclass(eq=False)
class GarbageCollectionReconciler(Reconciler[Tenant]):
    kind = Tenant
    name = "garbage-collection"

    runtime: Runtime
    feeds: ChangeFeeds

    def __post_init__(self) -> None:
        self._followed: dict[str, _Followed] = {}

    def predicate(self, tenant: Tenant) -> object:
        return _is_for_tests(tenant) and (tenant.uid, self.feeds.can_change(tenant))

    def watches(self) -> Iterable[Watch]:
        yield self.feeds.starts_and_stops()

    async def forget(self, key: str) -> None:
        if followed := self._followed.pop(key, None):
            await followed.stack.aclose()

    async def close(self) -> None:
        for key in list(self._followed):
            await self.forget(key)

    async def reconcile(self, tenant: Tenant) -> Result:
        followed = self._followed.get(tenant.key)
        if not (
            _is_for_tests(tenant) and self.hub.manages(tenant) and self.feeds.can_change(tenant)
        ):
            await self.forget(tenant.key)
        elif not followed or followed.subscription.failure:
            await self.forget(tenant.key)
            await self._follow(tenant)
        elif followed.is_due:
            followed.is_due, followed.new_groups = False, {}
            await self.runtime.restart_component(tenant.workload_name, CONTROLLER_MANAGER)
        return Result()

    async def _follow(self, tenant: Tenant) -> None:
        followed = _Followed()
        async with AsyncExitStack() as stack:
            feed = await stack.enter_async_context(self.feeds.use(tenant))
            followed.subscription = Subscription(
                await feed.keyspace.revision(),
                partial(self._receive, tenant.key, followed),
                partial(self.requeue, tenant.key, 0.2),
            )
            feed.subscribe(followed.subscription)
            stack.callback(feed.unsubscribe, followed.subscription)
            followed.stack, self._followed[tenant.key] = stack.pop_all(), followed

    def _receive(self, key: str, followed: _Followed, changes: Sequence[Change]) -> None:
        now = time.monotonic()
        unseen = {g for g, when in followed.new_groups.items() if now - when < _DISCOVERY_SECONDS}
        for change in changes:
            if group := plan.new_group(change):
                followed.new_groups[group] = now
                unseen.add(group)
            elif unseen and not followed.is_due and plan.involves(change, unseen):
                followed.is_due = True
                self.requeue(key)
