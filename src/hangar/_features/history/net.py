"""The net effect of many changes. It spills into a temporary file, so that memory stays flat."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from hangar._features.history.plan.head import Entry
from hangar._support.errors import Stalled

_PAGE_BYTES = 2**20
_ADD = "INSERT INTO net VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE SET after = excluded.after"


class NetChanges:
    """For each key, its value before the first change and after the last."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._run("PRAGMA journal_mode = OFF")
        self._run("CREATE TABLE net (key BLOB PRIMARY KEY, before BLOB, after BLOB)")

    def add(self, entries: Iterable[Entry]) -> None:
        with _explained():
            self._database.executemany(_ADD, (entry[:3] for entry in entries))

    def drop_unchanged(self) -> None:
        self._run("DELETE FROM net WHERE before IS after")

    def delete_all(self) -> None:
        """Become the changes that would delete what these have left."""
        self._run("UPDATE net SET before = after, after = NULL")

    def before(self, key: bytes) -> bytes | None:
        found = self._run("SELECT before FROM net WHERE key = ?", key).fetchone()
        return found[0] if found else None

    def pages(self, time: float = 0, after_key: bytes = b"") -> Iterator[Sequence[Entry]]:
        """In the order of their keys."""
        while True:
            page, size = [], 0
            rows = self._run("SELECT * FROM net WHERE key > ? ORDER BY key", after_key)
            with _explained():
                for after_key, before, after in rows:
                    page.append(Entry(after_key, before, after, time))
                    if (
                        size := size + 1000 + len(before or b"") + len(after or b"")
                    ) > _PAGE_BYTES:
                        break
                rows.close()
            if not page:
                return
            yield page

    def _run(self, query: str, *values: object) -> sqlite3.Cursor:
        with _explained():
            return self._database.execute(query, values)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        message = f"The manager cannot write a temporary file: {error}. Make room in its TMPDIR."
        raise Stalled("NoScratchSpace", message, retry_after=5) from error
