"""What PostgreSQL and MySQL have in common. Their libraries block, so they run in threads."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from typing import Any, TypeVar

from hangar._pki import trust
from hangar._storage.base import Account, Leak, Settings
from hangar._storage.keyspace import Keyspace
from hangar._storage.kine.server import LEDGER
from hangar._storage.kine.table import Table
from hangar._support.errors import Stalled

Result = TypeVar("Result")
Cursor = Any

KINES_INDEXES = {
    "kine_name_index": "name",
    "kine_name_id_index": "name, id",
    "kine_id_deleted_index": "id, deleted",
    "kine_prev_revision_index": "prev_revision",
}


def rows(cursor: Cursor, query: str, *values: object) -> Sequence[Any]:
    cursor.execute(query, values or None)
    return cursor.fetchall() if cursor.description else []


class SqlServer(ABC):
    errors: type[Exception]
    home: str
    """A database that always exists."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        by_certificate = settings.client.certificate and not settings.username
        self.admin = (
            trust.common_name(settings.client.certificate) if by_certificate else settings.username
        )
        # Its own, so that a server that hangs holds up no other.
        self._threads = ThreadPoolExecutor(4)
        self._has_ledger = False

    @abstractmethod
    def connect(self, database: str, user: str, password: str) -> Any: ...

    @abstractmethod
    def is_encrypted(self, connection: Any) -> bool: ...

    @abstractmethod
    def explain(self, error: Any) -> Stalled: ...

    @abstractmethod
    def make_ledger(self) -> None: ...

    @abstractmethod
    def table(self, cursor: Cursor, account: Account) -> Table: ...

    def connect_for_data(self, account: Account) -> Any:
        return self.connect(account.schema, self.admin, self.settings.password)

    @contextmanager
    def session(self, database: str = "") -> Iterator[Cursor]:
        login = self.admin, self.settings.password
        with closing(self.connect(database or self.home, *login)) as connection:
            yield connection.cursor()

    async def run(self, work: Callable[..., Result], *arguments: object) -> Result:
        try:
            return await asyncio.wrap_future(self._threads.submit(work, *arguments))
        except self.errors as error:
            raise self.explain(error) from error
        except RuntimeError as error:
            message = f"DataStore {self.settings.name} has been changed meanwhile."
            raise Stalled("DataStorePending", message, retry_after=0) from error

    async def ask(self, query: str, *values: object, database: str = "") -> Sequence[Any]:
        def work() -> Sequence[Any]:
            with self.session(database) as cursor:
                return rows(cursor, query, *values)

        return await self.run(work)

    async def check(self) -> list[Leak]:
        await self.read_ledger()
        if self.settings.password and await self._lets_in(
            self.home, self.admin, secrets.token_hex()
        ):
            message = f"It lets {self.admin} in with any password. Have it check passwords."
            return [Leak("AuthDisabled", message)]
        return []

    async def uses_tls(self) -> bool:
        def work() -> bool:
            with self.session() as cursor:
                return self.is_encrypted(cursor.connection)

        return bool(self.settings.ca.certificate) or await self.run(work)

    async def read_ledger(self) -> tuple[int, bytes]:
        if not self._has_ledger:
            await self.run(self.make_ledger)
        self._has_ledger = False
        ((version, text),) = await self.ask("SELECT version, content FROM ledger", database=LEDGER)
        self._has_ledger = True
        return version, text.encode()

    async def write_ledger(self, version: int, content: bytes) -> bool:
        def work() -> bool:
            with self.session(LEDGER) as cursor:
                change = "UPDATE ledger SET version = version + 1, content = %s WHERE version = %s"
                rows(cursor, change, content.decode(), version)
                return bool(cursor.rowcount)

        return await self.run(work)

    async def opens(self, account: Account, password: str) -> bool:
        if not await self._lets_in(account.schema, account.user, password):
            return False
        return await self.owns(account)

    @abstractmethod
    async def owns(self, account: Account) -> bool:
        """Whether the database is this user's, as Kamaji arranges it."""

    @asynccontextmanager
    async def keyspace(self, account: Account) -> AsyncIterator[Keyspace]:
        connection = await self.run(self.connect_for_data, account)
        table = self.table(connection.cursor(), account)
        try:
            yield table
        finally:
            await asyncio.shield(asyncio.to_thread(table.close, connection))

    async def close(self) -> None:
        self._threads.shutdown(wait=False)

    async def _lets_in(self, database: str, user: str, password: str) -> bool:
        def work() -> bool:
            try:
                self.connect(database, user, password).close()
            except self.errors:
                return False
            return True

        return await self.run(work)
