"""A journal in its datastore. Blobs never change, and writing a new head commits."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Self, TypeVar

import msgspec
import zstandard

from hangar._features.history.net import NetChanges
from hangar._features.history.plan import head as plan
from hangar._features.history.plan.head import FORMAT, Entry, Head, Span
from hangar._kube.model import Versioned
from hangar._storage.keyspace import MAX_BLOB_BYTES, Blobs
from hangar._support.errors import Stalled, Waiting

T = TypeVar("T")
Pages = AsyncIterator[Sequence[Entry]]

_HEAD, _NO_HEAD = "head-", "head-0"
_FRAME_BYTES = 2**20
_ENTRY_BYTES = 1000
"""Counted for each entry beside its values, so that a frame has at most a thousand."""
_MAX_FRAME_BYTES = 2**25


class JournalDamaged(Stalled):
    def __init__(self) -> None:
        message = (
            "Part of the tenant's journal is missing or damaged. To begin a new one, delete its "
            "checkpoints, set its annotation kubehangar.io/history to 0, and then remove that."
        )
        super().__init__("JournalDamaged", message)


class NoRoom(Stalled):
    def __init__(self, datastore: str) -> None:
        message = (
            f"DataStore {datastore} is nearly full, so the tenant's journal does not grow. "
            "Make room there."
        )
        super().__init__("DataStoreFull", message, retry_after=30)


async def _always_room(size: int) -> None:
    return


def _packed(value: object) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(value), 1)


def _unpacked(frame: bytes | None, shape: type[T]) -> T:
    try:
        if frame and 0 <= zstandard.frame_content_size(frame) <= _MAX_FRAME_BYTES:
            return msgspec.msgpack.decode(zstandard.decompress(frame), type=shape)
    except (zstandard.ZstdError, msgspec.DecodeError) as error:
        raise JournalDamaged from error
    raise JournalDamaged


async def pages_of(pages: Iterable[Sequence[Entry]]) -> Pages:
    for page in pages:
        yield page


async def _frames(pages: Pages) -> AsyncIterator[bytes]:
    batch, size = [], 0
    async for page in pages:
        for entry in page:
            batch.append(entry)
            size += _ENTRY_BYTES + len(entry.before or b"") + len(entry.after or b"")
            if size >= _FRAME_BYTES:
                yield _packed(batch)
                batch, size = [], 0
    if batch:
        yield _packed(batch)


async def erase(blobs: Blobs) -> None:
    """The heads go first, so that what a kill leaves is no journal at all."""
    names = await blobs.names()
    for part in (heads := {name for name in names if name.startswith(_HEAD)}), names - heads:
        await blobs.erase(sorted(part))


class Journal:
    """After any error, what it has in memory may be ahead of the datastore. Load it again."""

    def __init__(self, blobs: Blobs, head: Head, names: set[str]) -> None:
        self.head = head
        self.written = 0
        """In bytes."""
        self.check_room: Callable[[int], Awaitable[None]] = _always_room
        """It is asked before so many bytes of changes are written, and raises NoRoom."""
        self._blobs = blobs
        self._names = names

    @classmethod
    async def load(cls, blobs: Blobs, prefix: str) -> Self:
        """Its head has no place if there is no journal yet."""
        names = await blobs.names()
        if not (heads := [name for name in names if name.startswith(_HEAD)]):
            return cls(blobs, Head(FORMAT, prefix), names)
        content = await blobs.read(max(heads))
        if _unpacked(content, Versioned).format > FORMAT:
            message = "A newer Hangar has written the tenant's journal. Upgrade Hangar."
            raise Stalled("NewerFormat", message)
        head = _unpacked(content, Head)
        if not names.issuperset(name for span in head.spans for name in span.blob_names):
            raise JournalDamaged
        return cls(blobs, head, names)

    async def commit(self) -> None:
        """Heads are named by time, so that one which arrives late, after a kill, never counts."""
        last = max((name for name in self._names if name.startswith(_HEAD)), default=_NO_HEAD)
        if last != _NO_HEAD and await self._blobs.read(last) is None:
            raise Waiting("Superseded", "Another manager has written the journal.", retry_after=1)
        name = f"{_HEAD}{max(time.time_ns(), int(last.removeprefix(_HEAD)) + 1):020}"
        await self._put(name, _packed(self.head))
        needed = {name, *(blob for span in self.head.spans for blob in span.blob_names)}
        await self._blobs.erase(sorted(self._names - needed))
        self._names = needed

    async def entries(self, start: int, end: int | None = None) -> Pages:
        """Each of the two must be a position that exists."""
        end = self.head.end if end is None else end
        for span in [one for one in self.head.spans if one.start < end and one.end > start]:
            position = span.start
            async for page in self._read(span):
                yield page if span.is_merged else page[max(start - position, 0) : end - position]
                if not span.is_merged and (position := position + len(page)) >= end:
                    break

    async def position_at(self, moment: float) -> int:
        """That of the first change after it."""
        for span in self.head.spans:
            if span.start >= self.head.horizon and span.until > moment:
                earlier = 0
                if not span.is_merged and span.since <= moment:
                    async for page in self._read(span):
                        earlier += sum(entry.time <= moment for entry in page)
                return span.start + earlier
        return self.head.end

    async def append(self, entries: Sequence[Entry], seconds: float) -> None:
        """`seconds` is how long history is kept."""
        head, last = self.head, entries[-1].time
        size = len(_packed(entries)) if len(entries) < 1000 else 0
        joined = plan.joinable(head, size, last, seconds)
        start, since = (
            (joined[0].start, joined[0].since) if joined else (head.end, entries[0].time)
        )

        async def pages() -> Pages:
            async for page in self.entries(start):
                yield page
            yield entries

        span = await self._write(
            Span(start, head.end + len(entries), since, last, False, "", 0, 0), pages()
        )
        head.spans[len(head.spans) - len(joined) :] = [span]
        head.end = span.end

    async def append_merged(self, pages: Pages, moment: float) -> bool:
        """Returns whether there was any change."""
        head = self.head
        span = await self._write(
            Span(head.end, head.end + 1, moment, moment, True, "", 0, 0), pages
        )
        if span.blobs:
            head.spans.append(span)
            head.end = span.end
        return bool(span.blobs)

    async def net(self, start: int, end: int | None = None) -> NetChanges:
        net = NetChanges()
        async for page in self.entries(start, end):
            net.add(page)
        return net

    async def merge_through(self, last: Span) -> None:
        """Of the changes up to its end, keep only what leads from each mark to the next."""
        head, merged = self.head, []
        for start, end, spans in plan.stretches(head, last.end):
            if len(spans) == 1 and spans[0].is_merged:
                merged += spans
            elif spans:
                (net := await self.net(start, end)).drop_unchanged()
                span = Span(start, end, last.until, last.until, True, "", 0, 0)
                merged.append(await self._write(span, pages_of(net.pages(last.until))))
        later = [span for span in head.spans if span.start >= last.end]
        head.spans = [span for span in merged if span.blobs] + later
        head.horizon, head.begins_at = last.end, max(head.begins_at, last.until)
        if gap := plan.gap_at(head, head.begins_at):
            head.begins_at = gap[1]
        head.gaps = [gap for gap in head.gaps if gap[1] > head.begins_at]

    async def convert(
        self,
        is_stale: Callable[[Entry], bool],
        converted: Callable[[Sequence[Entry]], Awaitable[Sequence[Entry]]],
    ) -> None:
        """Write each span that has a stale entry again."""
        for number, span in enumerate(self.head.spans):
            if any([any(map(is_stale, page)) async for page in self._read(span)]):
                pages = (await converted(page) async for page in self._read(span))
                self.head.spans[number] = await self._write(span, pages)

    async def _put(self, name: str, content: bytes) -> None:
        self._names.add(name)
        self.written += len(content)
        await self._blobs.write(name, content)

    async def _write(self, like: Span, pages: Pages) -> Span:
        span = msgspec.structs.replace(like, name=os.urandom(8).hex(), blobs=0, size=0)
        buffer = bytearray()

        async def cut_off() -> None:
            content = bytes(buffer[:MAX_BLOB_BYTES])
            del buffer[:MAX_BLOB_BYTES]
            await self.check_room(len(content))
            await self._put(f"{span.name}-{span.blobs}", content)
            span.blobs, span.size = span.blobs + 1, span.size + len(content)

        try:
            async for frame in _frames(pages):
                buffer += len(frame).to_bytes(4) + frame
                while len(buffer) >= MAX_BLOB_BYTES:
                    await cut_off()
            if buffer:
                await cut_off()
        except NoRoom:
            await self._blobs.erase(span.blob_names)
            raise
        return span

    async def _read(self, span: Span) -> Pages:
        buffer = bytearray()
        for name in span.blob_names:
            if not (content := await self._blobs.read(name)) or len(buffer) > _MAX_FRAME_BYTES:
                raise JournalDamaged
            buffer += content
            while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
                yield _unpacked(bytes(buffer[4:end]), list[Entry])
                del buffer[:end]
        if buffer:
            raise JournalDamaged
