"""Keeps one tenant's journal up with its change feed."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from hangar._features.datastore.feeds import ChangeFeed, Subscription
from hangar._features.history.journal import Journal, Pages
from hangar._features.history.net import NetChanges
from hangar._features.history.plan import head as plan
from hangar._features.history.plan.head import Entry, Head
from hangar._features.history.plan.settings import EVENTS, Settings, is_recorded
from hangar._storage.keyspace import Change, Page
from hangar._support.errors import Waiting

FLUSH_SECONDS = 5
"""What a kill loses of that is read from the datastore again, though without its times."""
IDLE_FLUSH_SECONDS = 60
"""So that the next manager finds the journal's revision not yet compacted."""
_LATE_SECONDS = 3
_FLUSH_BYTES = 2**20
_MAX_PENDING_BYTES = 32 * 2**20
_MAX_EXPECTED = 10_000
_PAGE = 1000


class Overwhelmed(Waiting):
    def __init__(self) -> None:
        message = "The tenant changes faster than its journal may grow. This leaves a gap."
        super().__init__("TooManyChanges", message, retry_after=0)


class Recorder:
    def __init__(
        self, feed: ChangeFeed, journal: Journal, settings: Settings, wake: Callable[[float], None]
    ) -> None:
        """`wake` asks for a call of `flush` within so many seconds."""
        self.feed, self.journal, self.settings = feed, journal, settings
        self.subscription = Subscription(0, self._receive, lambda: wake(0))
        self._flushed_at = time.monotonic()
        self.pending_bytes = 0
        self.is_following = False
        self._wake = wake
        self._pending: list[Entry] = []
        self._last_time = max((span.until for span in journal.head.spans), default=0.0)
        self._expected: set[int] = set()
        self._net: tuple[int, int, NetChanges] | None = None

    @property
    def head(self) -> Head:
        return self.journal.head

    @property
    def position(self) -> int:
        return self.head.end + len(self._pending)

    @property
    def is_full(self) -> bool:
        return self.pending_bytes > _FLUSH_BYTES

    @property
    def flush_due_in(self) -> float | None:
        """In seconds. The first change after a quiet time is stored at once."""
        if self.is_full:
            return 0
        if self.subscription.revision == self.head.revision:
            return None
        patience = FLUSH_SECONDS if self._pending else IDLE_FLUSH_SECONDS
        return max(self._flushed_at + patience - time.monotonic(), 0)

    def resume(self) -> None:
        """From where the journal ends."""
        self.subscription = replace(
            self.subscription,
            revision=self.head.revision,
            complete_at=self.head.complete_at,
            has_caught_up=False,
            failure=None,
        )
        self.feed.subscribe(self.subscription)
        self.is_following = True

    def drop_pending(self) -> None:
        """Once the subscription has failed."""
        self._pending, self.pending_bytes, self._net, self.is_following = [], 0, None, False

    async def bridge(self, place: str) -> None:
        """Record how the tenant differs from the journal's last state, as the changes are lost."""
        head, keyspace, began = self.head, self.feed.keyspace, time.time()
        revision = await keyspace.revision()
        is_here = head.place == place and head.revision <= revision
        has_run = not is_here or await keyspace.has_writes_since(head.revision)
        now = self._now()
        (net := await self.journal.net(0)).delete_all()
        async for page in keyspace.pages(revision):
            net.add(Entry(record.key, None, record.value, now) for record in page)

        async def recorded() -> Pages:
            nonlocal has_run
            for page in net.pages(now):
                yield (entries := [entry for entry in page if is_recorded(*entry[:3])])
                # Events expire while a tenant is stopped.
                has_run |= any(e.after or not e.key.startswith(EVENTS) for e in entries)

        await self.journal.append_merged(recorded(), now)
        if not head.place:
            head.horizon, head.begins_at = head.end, now
        elif has_run:
            plan.add_gap(head, head.complete_at, now)
        head.place, head.revision, head.complete_at = place, revision, began
        await self.journal.commit()

    async def catch_up(self) -> None:
        await self.feed.catch_up(self.subscription)

    async def flush(self) -> None:
        head, subscription = self.head, self.subscription
        entries, self._pending, self.pending_bytes = self._pending, [], 0
        if failure := subscription.failure:  # The datastore may have been restored since.
            raise failure.with_traceback(None)
        reached = subscription.revision, subscription.complete_at
        if entries:
            await self.journal.append(entries, self.settings.seconds)
        head.revision, head.complete_at = reached
        await self.journal.commit()
        self._flushed_at = time.monotonic()

    def forget_positions(self) -> None:
        """After the journal's spans have been merged or converted."""
        self._net = None

    def expect(self, page: Page) -> None:
        """These changes will be a reset's, whichever field managers the objects name."""
        if len(self._expected) > _MAX_EXPECTED:
            self._expected.clear()
        self._expected.update(hash(record[:2]) for record in page)

    async def entries(self, start: int, end: int) -> Pages:
        stored = self.head.end
        async for page in self.journal.entries(start, min(end, stored)):
            yield page
        for at in range(max(start - stored, 0), end - stored, _PAGE):
            yield self._pending[at : min(at + _PAGE, end - stored)]

    async def position_at(self, moment: float) -> int:
        if (position := await self.journal.position_at(moment)) < self.head.end:
            return position
        return position + sum(entry.time <= moment for entry in self._pending)

    async def changed_since(self, start: int) -> NetChanges:
        """The last answer is brought up to date, so that each reset reads only what is new."""
        known, self._net = self._net, None
        _, reached, net = known if known and known[0] == start else (start, start, NetChanges())
        async for page in self.entries(reached, end := self.position):
            net.add(page)
        net.drop_unchanged()
        self._net = start, end, net
        return net

    async def net(self, start: int, end: int) -> NetChanges:
        """With the keys too that were changed and changed back."""
        net = NetChanges()
        async for page in self.entries(start, end):
            net.add(page)
        return net

    def _now(self) -> float:
        self._last_time = max(time.time(), self._last_time)  # Clocks can be set back.
        return self._last_time

    def _receive(self, changes: Sequence[Change]) -> None:
        if not (recorded := [change for change in changes if is_recorded(*change[1:])]):
            return
        now, subscription, had = self._now(), self.subscription, self.pending_bytes
        if not subscription.has_caught_up or now > subscription.complete_at + _LATE_SECONDS:
            plan.add_gap(self.head, subscription.complete_at, now)
        for _, key, before, after in recorded:
            if by_reset := bool(self._expected) and hash((key, after)) in self._expected:
                self._expected.remove(hash((key, after)))
            self._pending.append(Entry(key, before, after, now, by_reset))
            self.pending_bytes += 200 + len(before or b"") + len(after or b"")
        if self.pending_bytes > _MAX_PENDING_BYTES:
            self.feed.unsubscribe(subscription, Overwhelmed())
        elif not had or self.is_full:
            self._wake(self.flush_due_in or 0)
