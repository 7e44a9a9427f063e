import importlib
import time
from contextlib import AbstractAsyncContextManager

from hangar._datastores import names
from hangar._datastores.base import Account, Leak, Owner, Settings
from hangar._datastores.keyspace import Keyspace
from hangar._datastores.kine.ledger import Ledger
from hangar._datastores.kine.server import Server
from hangar._support.errors import Stalled

_SIZE_SECONDS = 60


def _server(settings: Settings) -> Server:
    extra = settings.driver.lower()
    try:
        module = importlib.import_module(f"{__package__}.{extra}")
    except ImportError as error:
        raise Stalled(
            "DriverMissing",
            f"DataStore {settings.name} needs an extra. Install kubehangar[{extra}].",
            retry_after=10,
        ) from error
    server: Server = getattr(module, settings.driver)(settings)
    return server


class KineDriver:
    reports_progress = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.authority = settings.checked_authority()
        self._server = _server(settings)
        self._ledger = Ledger(self._server)
        self._size, self._size_due = 0, 0.0

    async def check(self) -> list[Leak]:
        leaks = await self._server.check()
        if self.settings.client.key and not (self.authority or self.settings.password):
            message = (
                "Tenants get the DataStore's own certificate, which needs no password. Give "
                "the DataStore the CA's privateKey, or basicAuth."
            )
            leaks.append(Leak("SharedCredentials", message))
        return leaks

    async def size(self) -> int:
        if time.monotonic() >= self._size_due:
            schemas = [entry.schema for entry in await self._ledger.entries() if entry.schema]
            self._size = await self._server.size(schemas)
            self._size_due = time.monotonic() + _SIZE_SECONDS
        return self._size

    async def claim(
        self, owner: Owner, schema: str | None, user: str | None, prefix: str = ""
    ) -> Account:
        name = names.random_name()
        wanted = Account(schema or name, user or name, prefix)
        return await self._open(owner, wanted, list(filter(None, [schema, user])))

    async def share(self, owner: Owner, account: Account) -> Account:
        return await self._open(owner, account, [])

    async def is_kept(self, schema: str) -> bool:
        return any(e.schema == schema and not e.uid for e in await self._ledger.entries())

    async def check_user(self, owner: Owner, user: str) -> None:
        await self._ledger.check_user(owner, user)

    async def adopt(
        self, owner: Owner, account: Account, password: str = "", *, dry_run: bool = False
    ) -> None:
        await self._ledger.adopt(owner, account, password, dry_run=dry_run)

    async def reclaim(self, owner: Owner, account: Account) -> bool:
        return await self._ledger.reclaim(owner, account)

    async def account_of(self, owner: Owner) -> Account | None:
        return await self._ledger.account_of(owner)

    async def verify(self, owner: Owner, *, in_use: bool = False) -> Account | None:
        if account := await self._ledger.account_of(owner):
            if in_use and not await self._server.schema_objection(account.schema):
                return None  # Making it again would quietly start an empty cluster.
            await self._server.set_up(account)
        return account

    async def set_password(self, account: Account, password: str) -> None:
        await self._server.set_password(account, password)

    async def release(self, owner: Owner, *, keep_data: bool) -> None:
        if account := await self._ledger.account_of(owner):
            await self._server.tear_down(account, keep_data=keep_data)
            await self._ledger.release(owner, keep_data=keep_data)

    async def writes_to_reach(self, revision: int) -> int:
        return 0

    def keyspace(self, account: Account) -> AbstractAsyncContextManager[Keyspace]:
        return self._server.keyspace(account)

    async def maintain(self) -> None:
        """There are no chores."""

    async def close(self) -> None:
        await self._server.close()

    async def _open(self, owner: Owner, wanted: Account, chosen: list[str]) -> Account:
        account = await self._ledger.claim(owner, wanted, chosen=chosen)
        await self._server.set_up(account)
        self._size_due = 0
        return account
