"""The open journals. Whatever reads or marks one goes through here, one at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from hangar._api.tenant import Tenant
from hangar._controller.holds import Holds
from hangar._features.datastore.feeds import ChangeFeeds
from hangar._features.encryption.cipher import Cipher
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.history import values
from hangar._features.history.journal import Journal, NoRoom
from hangar._features.history.plan import settings
from hangar._features.history.recorder import FLUSH_SECONDS, Overwhelmed, Recorder
from hangar._features.history.resource import HISTORY_ANNOTATION
from hangar._storage.keyspace import HistoryCompacted
from hangar._support.errors import BadInput, Failed, HangarError
from hangar._support.tasks import together

RECORDS_UP_TO, WORKS_UP_TO = 0.7, 0.85
"""Shares of a datastore's capacity. Past the first, only what a user asks for is written."""
_CLOSING_SECONDS = 1
_USAGE_SECONDS = 30
_USAGE_BYTES = 4 * 2**20


class NoJournal(BadInput):
    def __init__(self, tenant: Tenant) -> None:
        advice = (
            "It has never run."
            if settings.is_on(tenant)
            else f"Take a checkpoint, or annotate it with {HISTORY_ANNOTATION}=24h."
        )
        super().__init__(f"Tenant {tenant.name} has no checkpoint and no history. {advice}")


def _note_version(recorder: Recorder, tenant: Tenant) -> None:
    head = recorder.head
    if head.version and {head.version, tenant.installed_version} != {tenant.version}:
        head.upgraded_at = recorder.position
    if tenant.installed_version == tenant.version:
        head.version = tenant.version


class Journals:
    def __init__(self, feeds: ChangeFeeds, keyrings: Keyrings) -> None:
        self.feeds, self.keyrings = feeds, keyrings
        self.wake: Callable[[str, float], None] = lambda key, after: None
        """Asks for a tenant's journal to be looked after within so many seconds."""
        self.behind: set[str] = set()
        """The tenants whose changes are no longer to be read one by one."""
        self._open: dict[str, tuple[Recorder, AsyncExitStack]] = {}
        self._locks = Holds()
        self._unmeasured = 0

    def is_open(self, key: str) -> bool:
        return key in self._open

    @asynccontextmanager
    async def open(self, tenant: Tenant, *, create: bool = False) -> AsyncIterator[Recorder]:
        """It has every change that was acknowledged before. Raises NoJournal."""
        if tenant.keeps_more_than_events_elsewhere:
            raise BadInput(
                f"Tenant {tenant.name} keeps more than events in spec.dataStoreOverrides, which "
                "its journal would lack. Remove them."
            )
        async with self.loaded(tenant, create=create) as recorder:
            yield await self.follow(recorder, tenant)

    @asynccontextmanager
    async def loaded(
        self, tenant: Tenant, *, create: bool, wakes: bool = True
    ) -> AsyncIterator[Recorder]:
        """As far as it has come."""
        async with self._locks.take(key := tenant.key, ""):
            if key in self._open:
                recorder = self._open[key][0]
                if recorder.subscription.failure or not self.feeds.is_current(
                    recorder.feed, tenant
                ):
                    await self._close(key)
            try:
                recorder = (
                    self._open[key][0] if key in self._open else await self._load(tenant, create)
                )
                recorder.journal.check_room = partial(self.check_room, tenant, WORKS_UP_TO)
                yield recorder
            except BaseException as error:
                if not isinstance(error, BadInput | Failed):  # Those come before any change.
                    await self._close(key)
                raise
            finally:
                if wakes:  # To go on recording, or to close it if the tenant does not run.
                    self.wake(key, 1 if key not in self._open else FLUSH_SECONDS)

    async def follow(self, recorder: Recorder, tenant: Tenant) -> Recorder:
        """Of a journal that is loaded."""
        try:
            await self._catch_up(recorder, tenant)
        except (HistoryCompacted, Overwhelmed):
            self.behind.add(tenant.key)
            recorder.drop_pending()
            await self._catch_up(recorder, tenant)
        _note_version(recorder, tenant)
        return recorder

    async def reseal(self, tenant: Tenant) -> None:
        with suppress(NoJournal):
            async with self.open(tenant) as recorder, Cipher(self.keyrings, tenant) as cipher:
                await recorder.flush()
                await values.reseal(recorder.journal, cipher)
                recorder.forget_positions()
                await recorder.journal.commit()

    async def check_room(self, tenant: Tenant, share: float, size: int = 0) -> None:
        datastores, self._unmeasured = self.feeds.datastores, self._unmeasured + size
        name, max_age = datastores.name_for(tenant), _USAGE_SECONDS
        if self._unmeasured > _USAGE_BYTES:
            self._unmeasured = max_age = 0
        usage = await datastores.usage(name, max_age)
        if usage.capacity and usage.in_use + size > share * usage.capacity:
            raise NoRoom(name)

    def unpin(self, key: str, name: str) -> None:
        """It is stored with the next change. If none comes, the mark expires."""
        if key in self._open:
            self._open[key][0].head.marks.pop(name, None)

    async def release(self, key: str) -> None:
        """From inside `loaded`."""
        await self._close(key)

    async def forget(self, key: str) -> None:
        async with self._locks.take(key, ""):
            await self._close(key)
        self.behind.discard(key)

    async def close(self) -> None:
        """What is not stored now would lose its times."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                await together(map(self._store_pending, list(self._open)))
        for key in list(self._open):
            await self._close(key)

    async def _store_pending(self, key: str) -> None:
        async with self._locks.take(key, ""):
            if key in self._open and (recorder := self._open[key][0]).pending_bytes:
                with suppress(HangarError):
                    await recorder.flush()

    async def _load(self, tenant: Tenant, create: bool) -> Recorder:
        datastores = self.feeds.datastores
        async with AsyncExitStack() as stack:
            feed = await stack.enter_async_context(self.feeds.use(tenant))
            journal = await Journal.load(feed.keyspace.journal, feed.account.key_prefix)
            if not (journal.head.place or create):
                raise NoJournal(tenant)
            usage = await datastores.usage(datastores.name_for(tenant), 10 * _USAGE_SECONDS)
            wanted = settings.settings_of(tenant, usage.capacity)
            recorder = Recorder(feed, journal, wanted, partial(self.wake, tenant.key))
            stack.callback(lambda: feed.unsubscribe(recorder.subscription))
            self._open[tenant.key] = recorder, stack.pop_all()
        return recorder

    async def _catch_up(self, recorder: Recorder, tenant: Tenant) -> None:
        if not recorder.is_following:
            head, (keyspace, account) = (
                recorder.head,
                (recorder.feed.keyspace, recorder.feed.account),
            )
            if head.prefix != account.key_prefix:
                async with Cipher(self.keyrings, tenant) as cipher:
                    await values.move(recorder.journal, cipher, account.key_prefix)
            place = f"{self.feeds.datastores.name_for(tenant)}/{account.schema}"
            can_resume = keyspace.keeps_every_revision and tenant.key not in self.behind
            if not (
                can_resume and head.place == place and head.revision <= await keyspace.revision()
            ):
                await recorder.bridge(place)
            self.behind.discard(tenant.key)
            recorder.resume()
        await recorder.catch_up()

    async def _close(self, key: str) -> None:
        if found := self._open.pop(key, None):
            if isinstance(found[0].subscription.failure, Overwhelmed):
                self.behind.add(key)
            await found[1].aclose()
