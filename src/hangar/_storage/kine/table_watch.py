"""A tenant's changes, by polling kine's table as kine itself does. It takes no lock."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hangar._storage.keyspace import Change, HistoryCompacted

if TYPE_CHECKING:
    from hangar._storage.kine.table import Table

_POLL_SECONDS = 0.25
_HOLE_SECONDS = 2
"""A running kine fills the hole of a failed insert sooner."""
_ROWS = (
    "SELECT kine.id, kine.name, kine.created, kine.deleted, kine.value, former.value FROM kine "
    "LEFT JOIN kine former ON former.id = kine.prev_revision AND kine.created = 0 "
    "WHERE kine.id > %s ORDER BY kine.id LIMIT 50"
)


class TableWatch:
    batches_when_behind = False

    def __init__(self, table: "Table", since: int) -> None:
        self._table = table
        self._reached = since
        self._committed = since
        """No ID up to it can still appear."""
        self._asked = asyncio.Event()

    async def newest(self) -> int:
        return await self._table.do(self._table.last_id)

    async def request_progress(self) -> None:
        self._asked.set()

    async def read(self) -> tuple[list[Change], int]:
        table, since, hole_since = self._table, self._reached, 0.0
        while True:
            self._asked.clear()
            if found := await table.do(table.rows, _ROWS, since):
                if found[-1][0] != since + len(found):
                    await table.check_history(since)
                if rows := self._in_sequence(found):
                    return list(filter(None, map(self._change, rows))), self._reached
                hole_since = hole_since or time.monotonic()
                if time.monotonic() > hole_since + _HOLE_SECONDS:
                    self._committed = await table.revision()
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._asked.wait()

    def _in_sequence(self, found: Sequence[Any]) -> Sequence[Any]:
        """IDs are given out before their rows commit, so a later one can appear first."""
        for count, row in enumerate(found):
            if row[0] > max(self._reached, self._committed) + 1:
                return found[:count]
            self._reached = row[0]
        return found

    def _change(self, row: Any) -> Change | None:
        revision, name, created, deleted, value, former = row
        if (key := self._table.key_of(name)) is None:
            return None
        if former is None and not created:
            raise HistoryCompacted
        return Change(revision, key, former, None if deleted else value or b"")
