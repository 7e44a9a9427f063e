"""A tenant's journal in SQL: a table beside kine's, which is made when it is first written."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hangar._storage.kine.table import Table

JOURNAL = "hangar_journal"


class TableBlobs:
    def __init__(self, table: "Table") -> None:
        self._table = table
        self._exists = False

    async def names(self) -> set[str]:
        return {name for (name,) in await self._ask(f"SELECT name FROM {JOURNAL}")}

    async def read(self, name: str) -> bytes | None:
        found = await self._ask(f"SELECT content FROM {JOURNAL} WHERE name = %s", name)
        return bytes(found[0][0]) if found else None

    async def write(self, name: str, content: bytes) -> None:
        if not self._exists:
            await self._table.do(self._table.make_journal)
        await self._ask(f"INSERT INTO {JOURNAL} (name, content) VALUES (%s, %s)", name, content)

    async def erase(self, names: Sequence[str]) -> None:
        if names:
            marks = ", ".join(["%s"] * len(names))
            await self._ask(f"DELETE FROM {JOURNAL} WHERE name IN ({marks})", *names)

    async def _ask(self, query: str, *values: object) -> Sequence[Any]:
        table = self._table
        self._exists = self._exists or await table.do(table.has_journal)
        return await table.do(table.rows, query, *values) if self._exists else []
