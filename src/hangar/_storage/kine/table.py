"""A tenant's keys in kine's table, a log in which each key's last row counts."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from hangar._storage.base import Account
from hangar._storage.keyspace import HistoryCompacted, Page, Record, Watch
from hangar._storage.kine.server import KINES_OWN
from hangar._storage.kine.table_blobs import TableBlobs
from hangar._storage.kine.table_watch import TableWatch

Result = TypeVar("Result")

COLUMNS = "id, name, created, deleted, create_revision, prev_revision, lease, value"
ROW_COLUMNS = "name, created, deleted, create_revision, prev_revision, lease, value, old_value"

_PAGE = 1000
_COMPACTED = "compact_rev_key"
_LATEST = "SELECT MAX(id) AS id FROM kine WHERE name LIKE %s AND name <> %s AND id <= %s"


class Table(ABC):
    """While kine runs on it, only `put` may write: kine would take our gaps for lost writes."""

    keeps_every_revision = True

    def __init__(self, run: Callable[..., Awaitable[Any]], cursor: Any, account: Account) -> None:
        self.cursor = cursor
        self.account = account
        self._run = run
        self._prefix = f"{account.key_prefix}/"
        self._ours = re.sub(r"[\\%_]", r"\\\g<0>", self._prefix) + "%", KINES_OWN.decode()
        self._busy = threading.Lock()
        self.journal = TableBlobs(self)

    @abstractmethod
    def await_writers(self) -> int:
        """Returns the last ID, once none before it is uncommitted."""

    @abstractmethod
    def refuse_inserts(self) -> bool: ...

    @abstractmethod
    def insert(self, new: Sequence[tuple[object, ...]]) -> None: ...

    @abstractmethod
    def continue_after(self, last_id: int) -> None: ...

    @abstractmethod
    def append(self, row: tuple[object, ...]) -> int:
        """Of ROW_COLUMNS. Returns its ID, or 0 if another row has that name and prev_revision."""

    @abstractmethod
    def has_journal(self) -> bool: ...

    @abstractmethod
    def make_journal(self) -> None: ...

    def rows(self, query: str, *values: object) -> Sequence[Any]:
        self.cursor.execute(query, values or None)
        return self.cursor.fetchall() if self.cursor.description else []

    def last_id(self) -> int:
        return int(self.rows("SELECT COALESCE(MAX(id), 0) FROM kine")[0][0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """After an error the connection is closed, which rolls it back."""
        self.rows("BEGIN")
        yield
        self.rows("COMMIT")

    def close(self, connection: Any) -> None:
        with self._busy:  # A thread goes on after its caller is cancelled.
            connection.close()

    async def revision(self) -> int:
        return await self.do(self.await_writers)

    async def pages(self, revision: int) -> AsyncIterator[Page]:
        query = (
            f"SELECT name, deleted, lease, value FROM kine JOIN ({_LATEST} AND name > %s GROUP BY "
            f"name ORDER BY name LIMIT {_PAGE}) latest ON latest.id = kine.id ORDER BY name"
        )
        last = ""
        while found := await self.do(self.rows, query, *self._ours, revision, last):
            last = found[-1][0]
            yield [self._record(*row) for row in found if not row[1]]
        await self.check_history(revision)

    async def changes(self, since: int, until: int) -> AsyncIterator[Page]:
        query = (
            "SELECT id, name, deleted, lease, value FROM kine WHERE name LIKE %s AND name <> %s "
            f"AND id > %s AND id <= %s ORDER BY id LIMIT {_PAGE}"
        )
        last = since
        while found := await self.do(self.rows, query, *self._ours, last, until):
            last = found[-1][0]
            yield list({row[1]: self._record(*row[1:]) for row in found}.values())
        await self.check_history(since)

    @asynccontextmanager
    async def watch(self, since: int) -> AsyncIterator[Watch]:
        yield TableWatch(self, since)

    async def has_writes_since(self, revision: int) -> bool:
        query = "SELECT 1 FROM kine WHERE name LIKE %s AND name <> %s AND id > %s LIMIT 1"
        return bool(await self.do(self.rows, query, *self._ours, revision))

    async def put(self, page: Page) -> list[int]:
        """kine finds new rows within a second, as it finds those of another replica's kine."""
        return [await self.do(self._put, record) for record in page]

    def _put(self, record: Record) -> int:
        name, value = self._name(record.key), record.value
        query = (
            "SELECT id, created, deleted, create_revision, value FROM kine WHERE name = %s "
            "ORDER BY id DESC LIMIT 1"
        )
        while True:
            found = self.rows(query, name)
            last, created, deleted, born, old = (
                found[0] if found else (self.last_id(), 0, 1, 0, b"")
            )
            if deleted and value is None:
                return 0
            row: tuple[object, ...]
            if deleted:
                row = name, 1, 0, 0, last, record.ttl, value, None
            else:
                kept = old if value is None else value
                born = last if created else born
                row = name, 0, int(value is None), born, last, record.ttl, kept, old
            if revision := self.append(row):
                return revision

    async def count(self, revision: int) -> int:
        query = (
            f"SELECT COUNT(*) FROM kine JOIN ({_LATEST} GROUP BY name) latest "
            "ON latest.id = kine.id WHERE deleted = 0"
        )
        return int((await self.do(self.rows, query, *self._ours, revision))[0][0])

    async def values(self, keys: Sequence[bytes]) -> list[bytes | None]:
        names = [self._name(key) for key in keys]
        query = f"SELECT name, deleted, value FROM kine WHERE {_among(names)} ORDER BY id"
        found = await self.do(self.rows, query, *names) if names else []
        latest = {name: None if deleted else bytes(value) for name, deleted, value in found}
        return [latest.get(name) for name in names]

    async def fence(self) -> bool:
        return await self.do(self.refuse_inserts)

    async def check_room(self) -> None:
        """A server that takes no writes shows that here."""
        await self.do(self.rows, "DELETE FROM kine WHERE id < 0")

    async def clear(self) -> None:
        def work() -> None:
            with self.transaction():
                last = self.last_id()
                self.rows("DELETE FROM kine")
                self._mark(last + 1)

        await self.do(work)

    async def write(self, page: Page) -> None:
        def work() -> None:
            names = [self._name(record.key) for record in page]
            with self.transaction():
                first = self.last_id() + 1
                self.rows(f"DELETE FROM kine WHERE {_among(names)}", *names)
                kept = [(n, r) for n, r in zip(names, page, strict=True) if r.value is not None]
                self.insert(
                    [(i, n, 1, 0, 0, 0, r.ttl, r.value) for i, (n, r) in enumerate(kept, first)]
                )
                self._mark(first + len(kept))

        if page:
            await self.do(work)

    async def advance_to(self, revision: int) -> None:
        def work() -> None:
            with self.transaction():
                self._mark(last := max(self.last_id(), revision))
            self.continue_after(last)

        await self.do(work)

    def _mark(self, last_id: int) -> None:
        """The last row, which says that there is no history before it."""
        self.rows("DELETE FROM kine WHERE name = %s", _COMPACTED)
        self.insert([(last_id, _COMPACTED, 1, 0, 0, last_id - 1, 0, b"")])

    async def check_history(self, revision: int) -> None:
        query = "SELECT COALESCE(MAX(prev_revision), 0) FROM kine WHERE name = %s"
        if (await self.do(self.rows, query, _COMPACTED))[0][0] > revision:
            raise HistoryCompacted

    def key_of(self, name: str) -> bytes | None:
        """None for a row that is kine's own."""
        is_ours = name.startswith(self._prefix) and name != self._ours[1]
        return name[len(self._prefix) :].encode() if is_ours else None

    def _name(self, key: bytes) -> str:
        return self._prefix + key.decode(errors="replace")

    def _record(self, name: str, deleted: int, lease: int, value: bytes) -> Record:
        return Record(name[len(self._prefix) :].encode(), None if deleted else value or b"", lease)

    async def do(self, work: Callable[..., Result], *arguments: object) -> Result:
        def alone() -> Result:
            with self._busy:
                return work(*arguments)

        result: Result = await self._run(alone)
        return result


def _among(names: Sequence[str]) -> str:
    return f"name IN ({', '.join(['%s'] * len(names))})"
