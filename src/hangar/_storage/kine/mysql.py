"""A database and a user for each tenant, in MySQL or MariaDB."""

import ssl
from collections.abc import Sequence
from typing import Any

import pymysql
from pymysql.constants import CLIENT, ER

from hangar._storage.base import Account, Settings
from hangar._storage.kine.server import CONNECT_SECONDS, LEDGER, refusing, unreachable
from hangar._storage.kine.sql import KINES_INDEXES, Cursor, SqlServer, rows
from hangar._storage.kine.table import COLUMNS, ROW_COLUMNS, Table
from hangar._storage.kine.table_blobs import JOURNAL
from hangar._support import tls
from hangar._support.errors import Stalled

_MAX_USER = 32
_FENCE = "hangar_fence"
_FIRST_CLIENT_ERROR = 2000
_ACCESS_DENIED = 1045
_TABLE = (
    "CREATE TABLE IF NOT EXISTS kine (id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY, "
    "name VARCHAR(630) CHARACTER SET ascii COLLATE ascii_bin, created INTEGER, deleted INTEGER, "
    "create_revision BIGINT UNSIGNED, prev_revision BIGINT UNSIGNED, lease INTEGER, "
    "value MEDIUMBLOB, old_value MEDIUMBLOB, "
    + "".join(f"INDEX {name} ({columns}), " for name, columns in KINES_INDEXES.items())
    + "UNIQUE INDEX kine_name_prev_revision_uindex (name, prev_revision)) ENGINE = InnoDB"
)


def _quoted(name: str) -> str:
    return f"`{name.replace('`', '``')}`"


def _user(account: Account) -> str:
    return f"{_quoted(account.user)}@`%`"


def _tls_context(settings: Settings) -> ssl.SSLContext:
    if ca := settings.ca.certificate:
        return tls.client_context(ca, settings.client.certificate, settings.client.key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _grant(cursor: Cursor, account: Account) -> None:
    """To exactly one database. In a grant, _ stands for any character, unless partial_revokes is
    on, and then its escape is taken literally."""
    literal, escaped = account.schema, account.schema.replace("_", r"\_")
    partial = any(v == "ON" for _, v in rows(cursor, "SHOW VARIABLES LIKE 'partial_revokes'"))
    right, wrong = (literal, escaped) if partial else (escaped, literal)
    cursor.execute(
        "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX "
        f"ON {_quoted(right)}.* TO {_user(account)}"
    )
    granted = "SELECT 1 FROM mysql.db WHERE db = %s AND user = %s AND host = '%%'"
    if wrong != right and rows(cursor, granted, wrong, account.user):
        cursor.execute(f"REVOKE ALL ON {_quoted(wrong)}.* FROM {_user(account)}")


def _update_table(cursor: Cursor) -> None:
    """kine's own takes keys that differ in case for one, and an older one's has 32-bit IDs."""
    changes = []
    for name, kind, collation, *_ in rows(cursor, "SHOW FULL COLUMNS FROM kine"):
        if name in ("id", "create_revision", "prev_revision") and not kind.startswith("bigint"):
            changes.append(f"MODIFY {name} BIGINT UNSIGNED" + " AUTO_INCREMENT" * (name == "id"))
        elif name == "name" and collation and not collation.endswith("_bin"):
            changes.append(f"MODIFY name VARCHAR(630) COLLATE {collation.partition('_')[0]}_bin")
    if changes:
        cursor.execute(f"ALTER TABLE kine {', '.join(changes)}")


class MySQL(SqlServer):
    errors = pymysql.Error
    home = ""

    def connect(self, database: str, user: str, password: str) -> Any:
        settings = self.settings
        host, port = settings.first_address
        return pymysql.connect(
            host=host,
            port=port,
            database=database or None,
            user=user,
            password=password.encode(),
            # Without a context, it uses TLS if the server offers that.
            ssl=_tls_context(settings) if settings.requires_tls else None,
            connect_timeout=CONNECT_SECONDS,
            read_timeout=60,
            write_timeout=60,
            autocommit=True,
            binary_prefix=True,
            init_command="SET sql_mode = 'STRICT_ALL_TABLES', lock_wait_timeout = 10",
        )

    def is_encrypted(self, connection: Any) -> bool:
        return bool(connection.server_capabilities & CLIENT.SSL)

    def explain(self, error: Any) -> Stalled:
        code, cause = error.args[0], str(error.args[-1]).partition("\n")[0].rstrip(".")
        answered = (
            isinstance(code, int) and 0 < code < _FIRST_CLIENT_ERROR and code != _ACCESS_DENIED
        )
        return (refusing if answered else unreachable)(self.settings, cause)

    def make_ledger(self) -> None:
        with self.session() as cursor:
            cursor.execute(f"CREATE DATABASE IF NOT EXISTS {LEDGER}")
            cursor.execute(
                f"CREATE TABLE IF NOT EXISTS {LEDGER}.ledger "
                "(id INT PRIMARY KEY, version INT, content LONGTEXT)"
            )
            cursor.execute(f"INSERT IGNORE INTO {LEDGER}.ledger VALUES (1, 0, '')")

    def table(self, cursor: Cursor, account: Account) -> Table:
        return _Table(self.run, cursor, account)

    async def size(self, schemas: list[str]) -> int:
        query = (
            "SELECT table_schema, data_length + index_length FROM information_schema.tables "
            f"WHERE table_name IN ('kine', '{JOURNAL}')"
        )
        return sum(int(size or 0) for schema, size in await self.ask(query) if schema in schemas)

    async def schema_objection(self, name: str) -> str | None:
        query = "SELECT 1 FROM information_schema.schemata WHERE schema_name = %s"
        return "is a database that is not this tenant's" if await self.ask(query, name) else None

    async def user_objection(self, name: str) -> str | None:
        if len(name) > _MAX_USER:
            return f"is longer than MySQL's {_MAX_USER} characters"
        taken = await self.ask("SELECT 1 FROM mysql.user WHERE user = %s", name)
        return "is a user that is not this tenant's" if taken else None

    async def owns(self, account: Account) -> bool:
        query = "SELECT 1 FROM mysql.db WHERE REPLACE(db, '\\\\', '') = %s AND user = %s"
        return bool(await self.ask(query, account.schema, account.user))

    async def set_up(self, account: Account) -> None:
        def work() -> None:
            user, database = _user(account), _quoted(account.schema)
            with self.session() as cursor:
                cursor.execute(f"CREATE USER IF NOT EXISTS {user} ACCOUNT LOCK")
                cursor.execute(f"CREATE DATABASE IF NOT EXISTS {database}")
                _grant(cursor, account)
                cursor.execute(f"USE {database}")
                cursor.execute(_TABLE)
                _update_table(cursor)
                if rows(cursor, "SHOW TRIGGERS"):
                    cursor.execute(f"DROP TRIGGER IF EXISTS {_FENCE}")

        await self.run(work)

    async def set_password(self, account: Account, password: str) -> None:
        user = _user(account).replace("%", "%%")
        await self.ask(f"ALTER USER {user} IDENTIFIED BY %s ACCOUNT UNLOCK", password)

    async def tear_down(self, account: Account, *, keep_data: bool) -> None:
        await self.ask(f"DROP USER IF EXISTS {_user(account)}")
        if not keep_data:
            await self.ask(f"DROP DATABASE IF EXISTS {_quoted(account.schema)}")


class _Table(Table):
    def await_writers(self) -> int:
        self.rows("LOCK TABLES kine READ")
        last = self.last_id()
        self.rows("UNLOCK TABLES")
        return last

    def refuse_inserts(self) -> bool:
        """Not by its rights, which an open connection keeps."""
        try:
            self.rows(
                f"CREATE TRIGGER IF NOT EXISTS {_FENCE} BEFORE INSERT ON kine FOR EACH ROW "
                "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'this cluster is being moved'"
            )
        except pymysql.Error:
            return False  # With a binary log, that takes the right SUPER.
        return True

    def insert(self, new: Sequence[tuple[object, ...]]) -> None:
        marks = ", ".join(["%s"] * len(COLUMNS.split(",")))
        self.cursor.executemany(f"INSERT INTO kine ({COLUMNS}) VALUES ({marks})", new)

    def continue_after(self, last_id: int) -> None:
        """Its counter follows the IDs that we insert."""

    def append(self, row: tuple[object, ...]) -> int:
        marks = ", ".join(["%s"] * len(row))
        try:
            self.rows(f"INSERT INTO kine ({ROW_COLUMNS}) VALUES ({marks})", *row)
        except pymysql.IntegrityError as error:
            if error.args[0] != ER.DUP_ENTRY:
                raise
            return 0
        return int(self.cursor.lastrowid)

    def has_journal(self) -> bool:
        query = (
            "SELECT 1 FROM information_schema.tables WHERE table_schema = %s AND table_name = %s"
        )
        return bool(self.rows(query, self.account.schema, JOURNAL))

    def make_journal(self) -> None:
        self.rows(
            f"CREATE TABLE IF NOT EXISTS {JOURNAL} (name VARCHAR(100) CHARACTER SET ascii "
            "PRIMARY KEY, content MEDIUMBLOB) ENGINE = InnoDB"
        )
