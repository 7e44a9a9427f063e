"""One tenant's keys, whatever holds them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

from hangar._support.errors import Stalled

COMPACTION_SECONDS = 600
"""How long a datastore that compacts every five minutes can hold a value that is replaced."""
MAX_BLOB_BYTES = 2**19
"""Within the default limits of etcd and NATS."""


class Record(NamedTuple):
    key: bytes
    """Without the tenant's prefix."""
    value: bytes | None
    """None stands for a deletion."""
    ttl: int = 0
    """In seconds. 0 is for ever."""


Page = list[Record]


class Change(NamedTuple):
    revision: int
    key: bytes
    before: bytes | None
    after: bytes | None


class HistoryCompacted(Stalled):
    def __init__(self) -> None:
        message = "The datastore dropped its history while that was being read. Try again."
        super().__init__("Compacted", message, retry_after=1)


class Watch(Protocol):
    """One task reads it, and another may ask how far it has to come."""

    @property
    def batches_when_behind(self) -> bool:
        """Whether one that starts in the past gets many changes in each message."""
        ...

    async def read(self) -> tuple[list[Change], int]:
        """Waits for the next changes, or for progress. All up to the revision have been read."""
        ...

    async def newest(self) -> int:
        """A revision that covers every write that has been acknowledged."""
        ...

    async def request_progress(self) -> None:
        """Have `read` return soon, even if only other tenants have written."""
        ...


class Blobs(Protocol):
    """Values that are kept beside a tenant's keys, and are erased with its account."""

    async def names(self) -> set[str]: ...

    async def read(self, name: str) -> bytes | None: ...

    async def write(self, name: str, content: bytes) -> None:
        """A name is never used for other content."""
        ...

    async def erase(self, names: Sequence[str]) -> None: ...


class Keyspace(Protocol):
    """Problems are raised as NotReady. While an API server uses it, write only with `put`."""

    keeps_every_revision: bool
    """Whether a watch from the past gives every change since, or else fails."""

    @property
    def journal(self) -> Blobs: ...

    def watch(self, since: int) -> AbstractAsyncContextManager[Watch]: ...

    async def has_writes_since(self, revision: int) -> bool:
        """Among the keys that exist now."""
        ...

    async def put(self, page: Page) -> list[int]:
        """Writes as an API server does, in any order. Returns each revision, or 0 for none."""
        ...

    async def revision(self) -> int:
        """No write up to it is still under way."""
        ...

    def pages(self, revision: int) -> AsyncIterator[Page]: ...

    def changes(self, since: int, until: int) -> AsyncIterator[Page]:
        """In order, with each key once in a page."""
        ...

    async def count(self, revision: int) -> int: ...

    async def values(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    async def fence(self) -> bool:
        """Have the tenant's writes refused until they are granted again, if that is possible."""
        ...

    async def check_room(self) -> None:
        """Raises unless it takes writes. Those that filled it may all have succeeded."""
        ...

    async def clear(self) -> None:
        """Its revision does not fall."""
        ...

    async def write(self, page: Page) -> None: ...

    async def advance_to(self, revision: int) -> None:
        """At least that far. This also comes last, after any writing."""
        ...
