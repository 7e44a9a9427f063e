"""A datastore with accounts, revisions and a fence."""

import asyncio
import bisect
from collections import defaultdict
from contextlib import asynccontextmanager

from hangar._storage.base import Account, DataStoreRefused, NameRefused, Usage
from hangar._storage.keyspace import Change, HistoryCompacted, Record
from hangar._storage.names import random_name
from hangar._support.errors import Stalled


class FakeDataStore:
    """It is its own Driver."""

    authority, reports_progress, uses_tls = None, True, False

    def __init__(self, on_write):
        self.on_write = on_write
        self.settings = None
        self.log = []
        """Revisions, whole keys and values."""
        self.revision = 1
        self.compacted = 0
        self.journals = defaultdict(dict)
        self.watchers = set()
        self.accounts = {}
        self.fenced = set()
        self.leaks = []
        self.capacity = None
        self.is_down = False
        self.refuses = lambda record: False

    def put(self, key, value):
        self.revision += 1
        self.log.append((self.revision, key, value))
        for woken in self.watchers:
            woken.set()

    def read(self, prefix="", until=None, since=0):
        """The last value of each key. That of a deleted one is None."""
        start = prefix.encode() + b"/"
        return {
            key.removeprefix(start): value
            for revision, key, value in self.log
            if key.startswith(start) and since < revision <= (until or self.revision)
        }

    def contents(self, prefix="", until=None):
        return {key: value for key, value in self.read(prefix, until).items() if value is not None}

    def erase(self, prefix):
        for key in self.contents(prefix):
            self.put(prefix.encode() + b"/" + key, None)

    async def call(self):
        await asyncio.sleep(0.001)
        if self.is_down:
            raise Stalled("DataStoreUnreachable", "It does not answer.", retry_after=1)

    async def check(self):
        await self.call()
        return self.leaks

    async def size(self):
        return sum(map(len, self.contents().values()))

    async def usage(self):
        return Usage(size := await self.size(), size, self.capacity)

    async def _nothing(self, *_, **__):
        await asyncio.sleep(0)

    compact = reclaim_space = check_user = set_password = maintain = close = _nothing

    async def account_of(self, owner):
        await self.call()
        return self.accounts.get(owner)

    async def claim(self, owner, schema, user, prefix=""):
        name = random_name()
        return await self.share(owner, Account(schema or name, user or name))

    async def share(self, owner, account):
        if not await self.account_of(owner):
            if account.schema in [one.schema for one in self.accounts.values()]:
                raise NameRefused(f"the schema {account.schema} is taken")
            with self.on_write("claim"):
                self.accounts[owner] = account._replace(prefix="")
        return self.accounts[owner]

    async def adopt(self, owner, account, password="", *, dry_run=False):
        if not dry_run:
            await self.share(owner, account)

    async def reclaim(self, owner, account, former_key=""):
        for former, held in self.accounts.items():
            if former.key == (former_key or owner.key) and held[:2] == account[:2]:
                with self.on_write("reclaim"):
                    self.accounts[owner] = self.accounts.pop(former)
                return True
        return False

    async def release(self, owner, *, keep_data):
        if account := await self.account_of(owner):
            with self.on_write("release"):
                del self.accounts[owner]
                self.fenced.discard(account.schema)
                if not keep_data:
                    self.erase(account.key_prefix)
                    self.journals.pop(account.key_prefix, None)

    async def grant(self, account):
        await self.call()
        self.fenced.discard(account.schema)

    async def tenants(self):
        return {owner.key for owner in self.accounts}

    async def is_kept(self, schema):
        return False

    async def has_schema(self, account):
        return True

    async def writes_to_reach(self, revision):
        return 0

    @asynccontextmanager
    async def keyspace(self, account):
        await self.call()
        yield _Keyspace(self, account)


class _Blobs:
    def __init__(self, store, prefix):
        self._store, self._prefix = store, prefix

    async def names(self):
        await self._store.call()
        return set(self._store.journals.get(self._prefix, ()))

    async def read(self, name):
        await self._store.call()
        return self._store.journals.get(self._prefix, {}).get(name)

    async def write(self, name, content):
        await self._store.call()
        with self._store.on_write("journal head" if name.startswith("head") else "journal"):
            self._store.journals[self._prefix][name] = content

    async def erase(self, names):
        for name in names:
            with self._store.on_write("journal erase"):
                self._store.journals[self._prefix].pop(name, None)


class _Watch:
    batches_when_behind = True

    def __init__(self, store, prefix, since):
        self._store, self._start, self._reached = store, prefix.encode() + b"/", since
        self.woken = asyncio.Event()

    async def newest(self):
        await self._store.call()
        return self._store.revision

    async def request_progress(self):
        self.woken.set()

    async def read(self):
        store = self._store
        if self._reached >= store.revision:
            await self.woken.wait()
        await store.call()
        self.woken.clear()
        if self._reached < store.compacted:
            raise HistoryCompacted
        first, changes = bisect.bisect(store.log, self._reached, key=lambda row: row[0]), []
        for at, (revision, key, value) in enumerate(store.log[first:], first):
            earlier = (row[2] for row in reversed(store.log[:at]) if row[1] == key)
            if key.startswith(self._start):
                name = key.removeprefix(self._start)
                changes.append(Change(revision, name, next(earlier, None), value))
        self._reached = store.revision
        return changes, self._reached


class _Keyspace:
    keeps_every_revision = True

    def __init__(self, store, account):
        self._store, self._account, self._prefix = store, account, account.key_prefix
        self.journal = _Blobs(store, self._prefix)

    @asynccontextmanager
    async def watch(self, since):
        self._store.watchers.add((watch := _Watch(self._store, self._prefix, since)).woken)
        try:
            yield watch
        finally:
            self._store.watchers.remove(watch.woken)

    async def has_writes_since(self, revision):
        return any(self._store.read(self._prefix, since=revision).values())

    async def put(self, page):
        await self.write(page)
        return [self._store.revision] * len(page)

    async def revision(self):
        await self._store.call()
        return self._store.revision

    async def pages(self, revision):
        for item in self._store.contents(self._prefix, revision).items():
            await self._store.call()
            yield [Record(*item)]

    async def changes(self, since, until):
        yield [Record(*item) for item in self._store.read(self._prefix, until, since).items()]

    async def count(self, revision):
        return len(self._store.contents(self._prefix, revision))

    async def values(self, keys):
        return list(map(self._store.contents(self._prefix).get, keys))

    async def fence(self):
        with self._store.on_write("fence"):
            self._store.fenced.add(self._account.schema)
        return True

    async def check_room(self):
        await self._store.call()

    async def clear(self):
        with self._store.on_write("clear"):
            self._store.erase(self._prefix)

    async def write(self, page):
        await self._store.call()
        if any(map(self._store.refuses, page)):
            raise DataStoreRefused(self._store.settings.name, "it is full", "Make room.")
        with self._store.on_write("write"):
            for record in page:
                self._store.put(self._prefix.encode() + b"/" + record.key, record.value)

    async def advance_to(self, revision):
        self._store.revision = max(self._store.revision, revision)
