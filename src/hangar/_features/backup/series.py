"""An archive with the journal's files that continue it. They are named KEY.000001 and so on."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import NamedTuple

from hangar._features.backup.archive import Manifest, Reader
from hangar._storage.stores import Store
from hangar._support.errors import BadInput


def path_of(archive: str, number: int) -> str:
    return f"{archive}.{number:06}"


def _time(text: str, label: str) -> datetime:
    try:
        return datetime.fromisoformat(text.upper()).astimezone()
    except (ValueError, OverflowError):
        raise BadInput(f"{label} has a time that cannot be read. Use another.") from None


class Series(NamedTuple):
    store: Store
    path: str
    label: str
    passphrase: bytes | None

    async def files(
        self, until: str = "", count: int | None = None
    ) -> AsyncIterator[tuple[Reader, Manifest]]:
        """The archive, and with a time or a count, so many of the files that follow it."""
        if not await self.store.has(self.path):
            raise BadInput(f"There is no {self.label}, or you may not read it. Check the name.")
        first = Reader(self.label, self.store.read(self.path), self.passphrase)
        if (manifest := await first.open()).kind == "journal":
            raise BadInput(f"{self.label} only continues an archive. Name that, and add --at.")
        if until and _time(until, "--at") < _time(manifest.taken_at, self.label):
            raise BadInput(f"{self.label} is of {manifest.taken_at}. Use an earlier archive.")
        yield first, manifest
        number = 0
        while until and number != count:
            path, label = (path_of(one, number + 1) for one in (self.path, self.label))
            if not await self.store.has(path):
                if count or await self.store.has(path_of(self.path, number + 2)):
                    raise BadInput(f"{label} is missing. Put it back, or give an earlier time.")
                return
            reader = Reader(label, self.store.read(path), self.passphrase)
            manifest, number = await reader.open(), number + 1
            if (manifest.kind, reader.author, manifest.number) != (
                "journal",
                first.author,
                number,
            ):
                raise BadInput(f"{label} does not continue that archive. Remove it.")
            if _time(manifest.taken_at, label) > _time(until, "--at"):
                return
            yield reader, manifest

    async def is_continued(self) -> bool:
        return await self.store.has(path_of(self.path, 1))

    async def next_number(self, known: int = 0) -> int:
        """A file may have been written just before a kill."""
        while await self.store.has(path_of(self.path, known + 1)):
            known += 1
        return known + 1

    async def erase(self) -> None:
        """From the end, so that what a kill leaves is found again."""
        for number in reversed(range(1, await self.next_number())):
            await self.store.erase(path_of(self.path, number))
        await self.store.erase(self.path)
