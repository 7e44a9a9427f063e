"""One tenant's keys, whatever holds them."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, Protocol


class Record(NamedTuple):
    key: bytes
    """Without the tenant's prefix."""
    value: bytes | None
    """None stands for a deletion."""
    ttl: int = 0
    """In seconds. 0 is for ever."""


Page = list[Record]


class Keyspace(Protocol):
    """Problems are raised as NotReady. Only reading is safe while an API server uses it."""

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
