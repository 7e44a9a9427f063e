"""One watch on each running tenant's keys, for all who follow its changes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from hangar._api import names
from hangar._api.tenant import MIGRATION, Tenant
from hangar._controller import watches
from hangar._controller.holds import Holds
from hangar._features.datastore.connections import DataStores
from hangar._runtime.base import Runtime
from hangar._storage.base import Account
from hangar._storage.keyspace import Change, HistoryCompacted, Keyspace, Watch
from hangar._support.errors import HangarError, Stalled, Waiting
from hangar._support.tasks import until_either_ends

log = logging.getLogger(__name__)

_CHECK_SECONDS, _FROZEN_CHECK_SECONDS = 1, 30
_BUSY_RATE, _BATCH_SECONDS = 200, 0.2
"""In changes a second. Each message of a watch costs more than the change that it carries."""
_PROGRESS_SECONDS = 0.02
_SILENCE_SECONDS = 15


@dataclass(eq=False)
class Subscription:
    revision: int
    """It has received every change up to this."""
    receive: Callable[[Sequence[Change]], None]
    on_end: Callable[[], None]
    complete_at: float = 0
    """It has received every change that was made before this time."""
    has_caught_up: bool = False
    failure: HangarError | None = None


class ChangeFeed:
    """Each subscription has a revision of its own, and the watch begins at the lowest."""

    def __init__(self, keyspace: Keyspace, account: Account, place: object) -> None:
        self.keyspace, self.account, self.place = keyspace, account, place
        self.is_broken = False
        self.is_frozen = False
        """Whether the tenant's API server is suspended, and so writes nothing."""
        self._subscriptions: list[Subscription] = []
        self._task: asyncio.Task[None] | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._count, self._checked_at = 0, 0.0
        self._asked, self._advanced = asyncio.Event(), asyncio.Event()

    def subscribe(self, subscription: Subscription) -> None:
        self._subscriptions.append(subscription)
        self._restart()

    def unsubscribe(self, subscription: Subscription, failure: HangarError | None = None) -> None:
        if subscription in self._subscriptions:
            self._subscriptions.remove(subscription)
            subscription.failure = failure or Waiting("Closed", "Try again.", retry_after=0)
            if failure:
                subscription.on_end()
            if not self._subscriptions:
                self._restart()

    async def catch_up(self, subscription: Subscription) -> None:
        """Until it has every change that was acknowledged before this call."""
        if not subscription.failure:
            self._waiters.append(waiter := asyncio.get_running_loop().create_future())
            self._asked.set()
            await waiter
        if subscription.failure:
            raise subscription.failure.with_traceback(None)

    def end(self, failure: HangarError) -> None:
        self.is_broken = True
        for subscription in list(self._subscriptions):
            self.unsubscribe(subscription, failure)

    def _restart(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = asyncio.create_task(self._run()) if self._subscriptions else None
        if not self._task:
            self._wake(len(self._waiters))

    def _wake(self, count: int) -> None:
        for waiter in self._waiters[:count]:
            if not waiter.done():
                waiter.set_result(None)
        del self._waiters[:count]

    @property
    def _revision(self) -> int:
        return min((one.revision for one in self._subscriptions), default=0)

    async def _run(self) -> None:
        try:
            while True:
                async with self.keyspace.watch(self._revision) as watch:
                    await until_either_ends(self._read(watch), self._check(watch))
                await self._unless_asked(_BATCH_SECONDS)
        except HistoryCompacted as error:
            lowest = self._revision
            for subscription in [one for one in self._subscriptions if one.revision == lowest]:
                self.unsubscribe(subscription, error)
            self._restart()
        except HangarError as error:
            self.end(error)
        except Exception as error:
            log.exception("change feed crashed")
            self.end(Waiting("Crashed", f"Its change feed failed: {error!r}.", retry_after=5))

    async def _read(self, watch: Watch) -> None:
        while True:
            changes, revision = await watch.read()
            self._count += len(changes)
            for one in list(self._subscriptions):
                if revision > one.revision:
                    new = [change for change in changes if change.revision > one.revision]
                    one.revision = revision
                    one.receive(new)
            self._advanced.set()

    async def _check(self, watch: Watch) -> None:
        """Datastores keep no times, so a change is dated between two of these checks.

        It returns if the tenant is so busy that it is cheaper to read its changes in batches.
        """
        while True:
            self._asked.clear()
            asked_at, waiting = time.time(), len(self._waiters)
            await self._reach(watch, await watch.newest())
            for one in self._subscriptions:
                one.complete_at, one.has_caught_up = asked_at, True
            self._wake(waiting)
            is_busy = self._count > _BUSY_RATE * max(asked_at - self._checked_at, _BATCH_SECONDS)
            self._count, self._checked_at = 0, asked_at
            if is_busy and watch.batches_when_behind and not waiting:
                return
            await self._until_next_check()

    async def _until_next_check(self) -> None:
        """While the tenant is frozen, time passes without asking the datastore."""
        for _ in range(_FROZEN_CHECK_SECONDS // _CHECK_SECONDS):
            # Word of a thaw takes a moment, so only the start of each wait is vouched for.
            began, was_frozen = time.time(), self.is_frozen
            await self._unless_asked(_CHECK_SECONDS)
            if self._asked.is_set() or not (was_frozen and self.is_frozen):
                return
            for one in self._subscriptions:
                one.complete_at = began

    async def _unless_asked(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._asked.wait()

    async def _reach(self, watch: Watch, revision: int) -> None:
        silent = 0.0
        while self._revision < revision:
            self._advanced.clear()
            await watch.request_progress()
            try:
                async with asyncio.timeout(patience := max(_PROGRESS_SECONDS, min(silent, 1))):
                    await self._advanced.wait()
                silent = 0
            except TimeoutError:
                if (silent := silent + patience) > _SILENCE_SECONDS:
                    message = "The datastore does not send the tenant's changes. Check its health."
                    raise Stalled("WatchSilent", message, retry_after=1) from None


def is_leaving(tenant: Tenant) -> bool:
    """Whether a migration is switching its datastore."""
    record = tenant.migration
    return record is not None and record.phase in ("Freezing", "Switching")


class ChangeFeeds:
    """A feed is open while anybody uses it."""

    def __init__(self, datastores: DataStores, runtime: Runtime) -> None:
        self.datastores = datastores
        self._runtime = runtime
        self._open: dict[str, tuple[ChangeFeed, AsyncExitStack]] = {}
        self._users: dict[ChangeFeed, int] = {}
        self._locks = Holds()

    def can_change(self, tenant: Tenant) -> bool:
        """Whether it has API servers, or is about to, on a datastore that it is not leaving."""
        workload = self._runtime.status(tenant.workload_name)
        has_servers = workload.desired or workload.replicas
        is_away = is_leaving(tenant) or tenant.awaited_restore is not None or tenant.is_deleting
        return bool(has_servers and tenant.has_certificates and not is_away)

    def starts_and_stops(self) -> watches.Watch:
        """Wakes a reconciler when a tenant gets its first replica, or loses its last."""
        running: set[str] = set()

        def if_changed(name: str) -> str | None:
            workload, ran = self._runtime.status(name), name in running
            (running.add if workload.desired or workload.replicas else running.discard)(name)
            return names.tenant_of(name) if not (ran and name in running) else None

        return watches.source(self._runtime.listeners, if_changed)

    def is_current(self, feed: ChangeFeed, tenant: Tenant) -> bool:
        return not feed.is_broken and feed.place == self._place_of(tenant)

    @asynccontextmanager
    async def use(self, tenant: Tenant) -> AsyncIterator[ChangeFeed]:
        async with self._locks.take(key := tenant.key, ""):
            if key in self._open and not self.is_current(self._open[key][0], tenant):
                await self._close(key)
            if key not in self._open:
                await self._connect(tenant)
            feed = self._open[key][0]
            self._users[feed] = self._users.get(feed, 0) + 1
        try:
            yield feed
        finally:
            self._users[feed] -= 1
            if not self._users[feed]:
                del self._users[feed]
                if key in self._open and self._open[key][0] is feed:
                    await self._close(key)

    async def forget(self, key: str) -> None:
        """Before the tenant's account goes, as PostgreSQL drops no database that is in use."""
        async with self._locks.take(key, ""):
            await self._close(key)

    async def close(self) -> None:
        for key in list(self._open):
            await self._close(key)

    def _place_of(self, tenant: Tenant) -> object:
        return tenant.uid, self.datastores.name_for(tenant), tenant.status.storage.setup.schema

    async def _connect(self, tenant: Tenant) -> None:
        if is_leaving(tenant) or tenant.is_deleting:
            cause = "the tenant's deletion" if tenant.is_deleting else MIGRATION
            raise Waiting("TenantBusy", f"Waiting for {cause}.", retry_after=0.5)
        stack = AsyncExitStack()
        keyspace, account = await stack.enter_async_context(self.datastores.keyspace(tenant))
        self._open[tenant.key] = ChangeFeed(keyspace, account, self._place_of(tenant)), stack

    async def _close(self, key: str) -> None:
        if found := self._open.pop(key, None):
            found[0].end(Waiting("Closed", "The tenant's place has changed.", retry_after=0.1))
            await found[1].aclose()
