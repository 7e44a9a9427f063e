"""Records each running tenant's changes, and keeps its journal within its bounds."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hangar._api.job import by_tenant
from hangar._api.tenant import Tenant, is_paused
from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, spec_changed
from hangar._features.history import journal
from hangar._features.history.checkpoint import list_checkpoint
from hangar._features.history.journal import JournalDamaged, NoRoom
from hangar._features.history.journals import RECORDS_UP_TO, Journals, NoJournal
from hangar._features.history.plan import head as plan
from hangar._features.history.plan import settings
from hangar._features.history.recorder import IDLE_FLUSH_SECONDS, Overwhelmed, Recorder
from hangar._features.history.resource import RECORDING, Checkpoint
from hangar._features.tenant.state import TenantState
from hangar._kube.model import Condition
from hangar._storage.keyspace import COMPACTION_SECONDS
from hangar._support.errors import NotReady

_IF_CROWDED = 1 / 8


@dataclass
class _Burst:
    began: float
    written: int = 0


@dataclass(eq=False)
class JournalReconciler(Reconciler[Tenant]):
    kind = Tenant
    name = "journal"

    journals: Journals

    def __post_init__(self) -> None:
        self.journals.wake = self.requeue
        self._bursts: dict[str, _Burst] = {}
        self._troubles: dict[str, NotReady] = {}

    def predicate(self, tenant: Tenant) -> object:
        is_on, can_change = settings.is_on(tenant), self.journals.feeds.can_change(tenant)
        return spec_changed(tenant), is_on, can_change, tenant.installed_version, tenant.overrides

    def watches(self) -> Iterable[Watch]:
        yield self.journals.feeds.starts_and_stops()

    async def forget(self, key: str) -> None:
        self._bursts.pop(key, None)
        self._troubles.pop(key, None)
        await self.journals.forget(key)

    async def describe(self, state: TenantState) -> None:
        """A step of the tenant's reconcile."""
        state.ignored.setdefault(state.MISTYPED, []).extend(settings.mistyped(state.tenant))
        if trouble := self._troubles.get(state.tenant.key):
            state.tenant.set_condition(
                Condition.of(RECORDING, False, trouble.reason, str(trouble))
            )
        else:
            state.tenant.remove_condition(RECORDING)

    async def reconcile(self, tenant: Tenant) -> Result:
        is_ours = self.hub.manages(tenant) and not tenant.keeps_more_than_events_elsewhere
        if not (is_ours and self.journals.feeds.can_change(tenant)):
            await self._finish(tenant)
            return Result()
        try:
            async with self.journals.loaded(
                tenant, create=settings.is_on(tenant), wakes=False
            ) as recorder:
                return await self._record(tenant, recorder)
        except NoJournal:
            return Result()
        except JournalDamaged:
            if settings.is_on(tenant) or any(self._checkpoints_of(tenant)):
                raise
            async with self.journals.feeds.use(tenant) as feed:
                await journal.erase(feed.keyspace.journal)
            return Result()

    async def report(self, tenant: Tenant, outcome: Result | NotReady) -> None:
        """The DataStore reports its own outages."""
        before = self._troubles.pop(tenant.key, None)
        if isinstance(outcome, NoRoom | Overwhelmed | JournalDamaged) or (
            isinstance(outcome, NotReady) and outcome.retry_after is None
        ):
            self._troubles[tenant.key] = outcome
        if isinstance(outcome, NotReady):
            self.requeue(tenant.key, IDLE_FLUSH_SECONDS)
        if str(before) != str(self._troubles.get(tenant.key)) and not is_paused(tenant):
            self.hub.requeue(Tenant, tenant.key)

    async def _finish(self, tenant: Tenant) -> None:
        if self.journals.is_open(tenant.key) and not tenant.is_deleting:
            with suppress(NotReady, NoJournal):
                async with self.journals.loaded(tenant, create=False, wakes=False) as recorder:
                    if recorder.is_following:
                        await recorder.flush()  # First, as a fenced datastore may refuse the rest.
                        await recorder.catch_up()
                        await recorder.flush()
        await self.journals.forget(tenant.key)

    async def _record(self, tenant: Tenant, recorder: Recorder) -> Result:
        head, datastores = recorder.head, self.journals.feeds.datastores
        usage = await datastores.usage(datastores.name_for(tenant), COMPACTION_SECONDS)
        recorder.settings = settings.settings_of(tenant, usage.capacity)
        head.marks = {
            name: mark
            for name, mark in head.marks.items()
            if mark.is_checkpoint or (mark.expires_at or 0) > time.time()
        }
        if not (recorder.settings.is_on or head.marks):
            await journal.erase(recorder.feed.keyspace.journal)
            await self.journals.release(tenant.key)
            return Result()
        await self._list_checkpoints(tenant, recorder)
        await self._trim(tenant, recorder)
        burst = self._burst_of(tenant, recorder)
        recorder.journal.check_room = partial(self.journals.check_room, tenant, RECORDS_UP_TO)
        if not recorder.is_full:  # Catching up would keep a busy feed from reading in batches.
            await self.journals.follow(recorder, tenant)
        if recorder.flush_due_in == 0:
            before = recorder.journal.written
            await recorder.flush()
            burst.written += recorder.journal.written - before
        due = recorder.flush_due_in
        return Result(requeue_after=IDLE_FLUSH_SECONDS if due is None else due)

    def _burst_of(self, tenant: Tenant, recorder: Recorder) -> _Burst:
        """A journal must not double the harm that a flood of writes does to the datastore."""
        burst, now = self._bursts.get(tenant.key), time.monotonic()
        if not burst or now > burst.began + COMPACTION_SECONDS:
            burst = self._bursts[tenant.key] = _Burst(now)
        if burst.written > recorder.settings.burst:
            self.journals.behind.add(tenant.key)
            (overwhelmed := Overwhelmed()).retry_after = burst.began + COMPACTION_SECONDS - now
            raise overwhelmed
        return burst

    async def _trim(self, tenant: Tenant, recorder: Recorder) -> None:
        """Raises NoRoom if the datastore is too full to begin recording."""
        seconds, size = recorder.settings[1:3]
        crowding = None
        if not recorder.is_following:
            try:
                await self.journals.check_room(tenant, RECORDS_UP_TO)
            except NoRoom as error:
                crowding, size = error, int(size * _IF_CROWDED)
        if last := plan.next_horizon(recorder.head, time.time(), seconds, size):
            await recorder.journal.merge_through(last)
            recorder.forget_positions()
            await recorder.journal.commit()
        if crowding:
            raise crowding

    def _checkpoints_of(self, tenant: Tenant) -> Iterable[Checkpoint]:
        return self.hub.by_index(Checkpoint, by_tenant, tenant.key)

    async def _list_checkpoints(self, tenant: Tenant, recorder: Recorder) -> None:
        """The journal has them, so they come back with a tenant that is undeleted."""
        for name, mark in recorder.head.marks.items():
            if mark.is_checkpoint and not self.hub.get(Checkpoint, tenant.beside(name)):
                await list_checkpoint(self.hub, tenant, name, mark)
