"""Copying a tenant's keys from one keyspace to another, and proving the copy."""

import hashlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from hangar._storage.keyspace import Blobs, Keyspace, Page
from hangar._support.errors import Stalled

MAX_FILLING_WRITES = 1_000_000
"""The most writes that Hangar makes just to raise an etcd's revision."""
_FEW_CHANGES = 500
_MAX_ROUNDS = 10
_LEAD_SECONDS = 60
_LEADS = 1000, 100_000


@dataclass
class Digest:
    """Of the keys that do not expire, in any order."""

    keys: int = 0
    total: int = 0

    def add(self, page: Page) -> None:
        for key, value, ttl in page:
            if not ttl:
                hashed = hashlib.sha256(b"%d:%b%b" % (len(key), key, value or b"")).digest()
                self.keys += 1
                self.total += int.from_bytes(hashed)


async def _digest(pages: AsyncIterator[Page]) -> Digest:
    digest = Digest()
    async for page in pages:
        digest.add(page)
    return digest


def _unequal(how: str) -> Stalled:
    return Stalled("CopyDiffers", f"The copy differs from its source: {how}. Try again.")


async def verify(target: Keyspace, expected: Digest) -> None:
    if (found := await _digest(target.pages(await target.revision()))) != expected:
        same = found.keys == expected.keys
        raise _unequal("its hash" if same else f"{found.keys} keys and not {expected.keys}")


async def replace(target: Keyspace, source: Keyspace) -> None:
    """For a source that nobody writes. The target's revision ends up past both of theirs."""
    revision, sent = await source.revision(), Digest()
    await target.clear()
    await target.advance_to(revision)
    async for page in source.pages(await source.revision()):
        sent.add(page)
        await target.write(page)
    await target.advance_to(0)
    await target.check_room()
    await verify(target, sent)


class Mirror:
    """Keeps the target's revision ahead of the source's. Clients that come with one of the
    source's are then told to list again, where they would otherwise wait for it in silence."""

    def __init__(
        self,
        source: Keyspace,
        target: Keyspace,
        convert: Callable[[Page], Awaitable[Page]],
        *,
        leads: bool,
        shared: bool,
    ) -> None:
        self.keys = 0
        self._source = source
        self._target = target
        self._convert = convert
        self._leads = leads
        self._shared = shared
        self._revision = 0
        self._began = 0, 0.0

    async def copy(self) -> None:
        """While the tenant runs. At the end, little is left to catch up with."""
        source, target, sent = self._source, self._target, Digest()
        await target.check_room()
        await target.clear()
        self._began = await source.revision(), time.monotonic()
        await self._lead(self._began[0])
        self._revision = await source.revision()
        async for page in self._converted(source.pages(self._revision)):
            sent.add(page)
            await target.write(page)
            self.keys += len(page)
        await verify(target, sent)
        for _ in range(_MAX_ROUNDS):
            if await self._catch_up() < _FEW_CHANGES:
                break
        await target.check_room()

    async def finish(self) -> int:
        """Once the tenant's writes have stopped. Returns the target's revision."""
        source, target = self._source, self._target
        await self._catch_up()
        await target.advance_to(0)
        self.keys, revision = await source.count(self._revision), await target.revision()
        if self.keys != await target.count(revision):  # Keys expire on each side by themselves.
            await verify(target, await _digest(self._converted(source.pages(self._revision))))
        return revision

    async def _converted(self, pages: AsyncIterator[Page]) -> AsyncIterator[Page]:
        async for page in pages:
            yield await self._convert(page)

    async def _catch_up(self) -> int:
        until, changed = await self._source.revision(), 0
        await self._lead(until)
        async for page in self._converted(self._source.changes(self._revision, until)):
            await self._target.write(page)
            lasting = [record for record in page if not record.ttl]
            if await self._target.values([r.key for r in lasting]) != [r.value for r in lasting]:
                raise _unequal("a key that has just changed")
            changed += len(page)
        self._revision = until
        return changed

    async def _lead(self, revision: int) -> None:
        """By as much as a shared source will gain until its last API server has gone."""
        if self._leads:
            first, began = self._began
            lead = int((revision - first) / max(time.monotonic() - began, 1) * _LEAD_SECONDS)
            lead = min(max(lead, _LEADS[0]), _LEADS[1]) if self._shared else 1
            await self._target.advance_to(revision + lead)


async def copy_blobs(target: Blobs, source: Blobs) -> None:
    """Until both have the same, as the source's last writer may not have finished.

    A journal's head sorts last, so the target has a whole journal wherever this is cut off.
    """
    while (wanted := await source.names()) != (held := await target.names()):
        for name in sorted(wanted - held):
            if (content := await source.read(name)) is None:
                break
            await target.write(name, content)
        else:
            await target.erase(sorted(held - wanted))
