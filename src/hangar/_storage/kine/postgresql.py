"""A database and a role for each tenant."""

import random
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Any

import psycopg
from psycopg import errors, sql

from hangar._pki.certificates import Identity, KeyPair
from hangar._storage.base import Account, Settings
from hangar._storage.kine.server import CONNECT_SECONDS, LEDGER, refusing, unreachable
from hangar._storage.kine.sql import KINES_INDEXES, Cursor, Result, SqlServer, rows
from hangar._storage.kine.table import COLUMNS, ROW_COLUMNS, Table
from hangar._storage.kine.table_blobs import JOURNAL
from hangar._support.digest import digest
from hangar._support.errors import Stalled
from hangar._support.files import memory_file

_HAS_DATABASE = "SELECT 1 FROM pg_database WHERE datname = %s"
_HAS_ROLE = "SELECT 1 FROM pg_roles WHERE rolname = %s"
_TABLE = (
    'CREATE TABLE kine (id BIGSERIAL PRIMARY KEY, name TEXT COLLATE "C", created INTEGER, '
    "deleted INTEGER, create_revision BIGINT, prev_revision BIGINT, lease INTEGER, value BYTEA, "
    "old_value BYTEA);"
    "CREATE UNIQUE INDEX kine_name_prev_revision_uindex ON kine (name, prev_revision);"
    "CREATE INDEX kine_list_query_index ON kine (name, id DESC, deleted);"
) + "".join(f"CREATE INDEX {name} ON kine ({columns});" for name, columns in KINES_INDEXES.items())
_IS_OUTDATED = (
    "SELECT 1 FROM information_schema.columns WHERE (table_schema, table_name) = ('public', "
    "'kine') AND (column_name = 'name' AND collation_name IS DISTINCT FROM 'C' OR column_name "
    "IN ('id', 'create_revision', 'prev_revision') AND data_type <> 'bigint')"
)
_UPDATE = (
    "SET lock_timeout = '10s';"
    'ALTER TABLE kine ALTER name TYPE TEXT COLLATE "C", ALTER id TYPE BIGINT, '
    "ALTER create_revision TYPE BIGINT, ALTER prev_revision TYPE BIGINT;"
    "ALTER SEQUENCE IF EXISTS kine_id_seq AS BIGINT"
)
"""An older kine's table sorts by the database's locale, in which a range of keys is empty."""
_COLLISIONS = (
    *(errors.InternalError_, errors.DeadlockDetected, errors.UniqueViolation),
    *(errors.DuplicateDatabase, errors.DuplicateObject, errors.DuplicateTable),
)
"""The first is "tuple concurrently updated"."""


def _despite_collisions(work: Callable[[], Result]) -> Result:
    """Of two changes to one catalog row, PostgreSQL fails the second. The other may be a
    cancelled reconcile's, or a dead manager's, which the server carries on with."""
    for attempt in range(1, 10):
        try:
            return work()
        except _COLLISIONS:
            time.sleep(random.uniform(0, 0.05 * attempt))
    return work()


def _do(cursor: Cursor, statement: Any, *names: str) -> None:
    cursor.execute(sql.SQL(statement).format(*map(sql.Identifier, names)))


def _make_database(cursor: Cursor, name: str) -> None:
    """Closed at first: anybody may connect to a new one."""
    if not rows(cursor, _HAS_DATABASE, name):
        _do(cursor, "CREATE DATABASE {} TEMPLATE template0 ALLOW_CONNECTIONS false", name)
    _do(cursor, "REVOKE ALL ON DATABASE {} FROM PUBLIC", name)
    _do(cursor, "ALTER DATABASE {} ALLOW_CONNECTIONS true", name)


def _set_password(cursor: Cursor, role: str, password: str) -> None:
    # Hashed here, so that the server's log cannot have it.
    hashed = cursor.connection.pgconn.encrypt_password(password.encode(), role.encode())
    statement = sql.SQL("ALTER ROLE {} PASSWORD {}")
    cursor.execute(statement.format(sql.Identifier(role), hashed.decode()))


def _copier(account: Account) -> str:
    """It has the form of a random name, which no tenant may choose."""
    return f"hg_c0de{digest(account.user)}"


class PostgreSQL(SqlServer):
    errors = psycopg.Error
    home = "postgres"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._authority = settings.checked_authority()
        self._logging_in = threading.Lock()

    def connect_for_data(self, account: Account) -> Any:
        """With no more rights than the tenant: kine must own its table, so a tenant can attach
        code to that, which runs as whoever uses it."""
        role, password = _copier(account), secrets.token_hex()

        def make_role() -> None:
            with self.session() as cursor:
                if not rows(cursor, _HAS_ROLE, role):
                    _do(cursor, "CREATE ROLE {} LOGIN", role)
                _do(cursor, "GRANT {} TO {}", account.user, role)
                _set_password(cursor, role, password)

        with self._logging_in:
            _despite_collisions(make_role)
            pair = self._authority.issue(Identity(role)) if self._authority else None
            return self.connect(account.schema, role, password, pair)

    def connect(self, database: str, user: str, password: str, pair: KeyPair | None = None) -> Any:
        settings, pair = self.settings, pair or self.settings.client
        host, port = settings.first_address
        files = {
            "sslrootcert": settings.ca.certificate,
            "sslcert": pair.certificate,
            "sslkey": pair.key,
        }
        without_ca = "require" if settings.requires_tls else "prefer"
        with ExitStack() as stack:
            tls: Any = {
                n: stack.enter_context(memory_file(pem)) for n, pem in files.items() if pem
            }
            connection = psycopg.connect(
                host=host,
                port=port,
                dbname=database,
                user=user,
                password=password,
                passfile="/dev/null/none",
                sslmode="verify-full" if settings.ca.certificate else without_ca,
                connect_timeout=CONNECT_SECONDS,
                tcp_user_timeout=30_000,
                keepalives_idle=10,
                autocommit=True,
                prepare_threshold=None,
                **tls,
            )
        # A database's owner could otherwise put its own functions before the system's.
        connection.execute("SET search_path = public")
        return connection

    def is_encrypted(self, connection: Any) -> bool:
        return bool(connection.pgconn.ssl_in_use)

    def explain(self, error: Any) -> Stalled:
        cause = (
            str(error).partition("\n")[0].rpartition("failed: ")[2].removeprefix("FATAL:").strip()
        )
        return (refusing if error.sqlstate else unreachable)(self.settings, cause.rstrip("."))

    def make_ledger(self) -> None:
        def work() -> None:
            with self.session() as cursor:
                _make_database(cursor, LEDGER)
            with self.session(LEDGER) as cursor:
                cursor.execute(
                    "CREATE TABLE IF NOT EXISTS ledger "
                    "(id INT PRIMARY KEY, version INT, content TEXT);"
                    "INSERT INTO ledger VALUES (1, 0, '') ON CONFLICT DO NOTHING"
                )

        _despite_collisions(work)

    def table(self, cursor: Cursor, account: Account) -> Table:
        return _Table(self.run, cursor, account)

    async def size(self, schemas: list[str]) -> int:
        query = "SELECT SUM(pg_database_size(oid)) FROM pg_database WHERE datname = ANY(%s)"
        return int((await self.ask(query, schemas))[0][0] or 0)

    async def schema_objection(self, name: str) -> str | None:
        return (
            "is a database that is not this tenant's"
            if await self.ask(_HAS_DATABASE, name)
            else None
        )

    async def user_objection(self, name: str) -> str | None:
        if name.startswith("pg_") or name == "none":
            return "is reserved"
        return "is a role that is not this tenant's" if await self.ask(_HAS_ROLE, name) else None

    async def owns(self, account: Account) -> bool:
        query = f"{_HAS_DATABASE} AND pg_get_userbyid(datdba) = %s"
        return bool(await self.ask(query, account.schema, account.user))

    async def set_up(self, account: Account) -> None:
        def work() -> None:
            schema, user = account.schema, account.user
            with self.session() as cursor:
                if not rows(cursor, _HAS_ROLE, user):
                    _do(cursor, "CREATE ROLE {} LOGIN", user)
                _do(cursor, "GRANT {} TO CURRENT_USER", user)
                _make_database(cursor, schema)
                _do(cursor, "ALTER DATABASE {} OWNER TO {}", schema, user)
            with self.session(schema) as cursor:
                ((owner,),) = rows(
                    cursor,
                    "SELECT MAX(tableowner::text) FROM pg_tables "
                    "WHERE tablename = 'kine' AND schemaname = 'public'",
                )
                if not owner:
                    cursor.execute(_TABLE)
                if owner != user:
                    _do(cursor, "ALTER TABLE kine OWNER TO {}", user)
                    _do(cursor, "ALTER TABLE IF EXISTS {} OWNER TO {}", JOURNAL, user)
                _do(cursor, "GRANT INSERT ON kine TO {}", user)
                if rows(cursor, _IS_OUTDATED):
                    with closing(self.connect_for_data(account)) as connection:
                        connection.execute(_UPDATE)

        await self.run(_despite_collisions, work)

    async def set_password(self, account: Account, password: str) -> None:
        def work() -> None:
            with self.session() as cursor:
                _set_password(cursor, account.user, password)

        await self.run(_despite_collisions, work)

    async def tear_down(self, account: Account, *, keep_data: bool) -> None:
        def work() -> None:
            schema, user = account.schema, account.user
            with self.session() as cursor:
                if not keep_data:
                    _do(cursor, "DROP DATABASE IF EXISTS {} WITH (FORCE)", schema)
                _do(cursor, "DROP ROLE IF EXISTS {}", _copier(account))
                if rows(cursor, _HAS_ROLE, user):
                    with self.session(
                        schema if rows(cursor, _HAS_DATABASE, schema) else ""
                    ) as inside:
                        _do(
                            inside,
                            "REASSIGN OWNED BY {0} TO CURRENT_USER; DROP OWNED BY {0}",
                            user,
                        )
                    _do(cursor, "DROP ROLE {}", user)

        await self.run(_despite_collisions, work)


class _Table(Table):
    def await_writers(self) -> int:
        with self.transaction():
            self.rows("SET LOCAL lock_timeout = '10s'; LOCK TABLE kine IN SHARE MODE")
            return self.last_id()

    def refuse_inserts(self) -> bool:
        user = self.account.user
        _despite_collisions(lambda: _do(self.cursor, "REVOKE INSERT ON kine FROM {}", user))
        return not self.rows("SELECT has_table_privilege(%s, 'kine', 'INSERT')", user)[0][0]

    def insert(self, new: Sequence[tuple[object, ...]]) -> None:
        with self.cursor.copy(f"COPY kine ({COLUMNS}) FROM STDIN") as copy:
            for row in new:
                copy.write_row(row)

    def continue_after(self, last_id: int) -> None:
        self.rows("SELECT setval(pg_get_serial_sequence('kine', 'id'), %s)", last_id)

    def append(self, row: tuple[object, ...]) -> int:
        marks = ", ".join(["%s"] * len(row))
        query = f"INSERT INTO kine ({ROW_COLUMNS}) VALUES ({marks}) ON CONFLICT DO NOTHING"
        return next((int(made) for (made,) in self.rows(f"{query} RETURNING id", *row)), 0)

    def has_journal(self) -> bool:
        return bool(self.rows("SELECT to_regclass(%s)", JOURNAL)[0][0])

    def make_journal(self) -> None:
        """The tenant owns it, so that our own role can be dropped."""
        statement = (
            "CREATE TABLE IF NOT EXISTS {0} (name TEXT PRIMARY KEY, content BYTEA);"
            "ALTER TABLE {0} OWNER TO {1}"
        )
        _despite_collisions(lambda: _do(self.cursor, statement, JOURNAL, self.account.user))
