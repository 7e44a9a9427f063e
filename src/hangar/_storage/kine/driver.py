import importlib
import time
from contextlib import AbstractAsyncContextManager

from hangar._storage import names
from hangar._storage.base import Account, Leak, Owner, Settings, Usage
from hangar._storage.keyspace import Keyspace
from hangar._storage.kine.ledger import Ledger
from hangar._storage.kine.server import Server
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
    uses_tls = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.authority = settings.checked_authority()
        self._server = _server(settings)
        self._ledger = Ledger(self._server)
        self._size, self._size_due = 0, 0.0

    async def check(self) -> list[Leak]:
        leaks, self.uses_tls = await self._server.check(), await self._server.uses_tls()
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

    async def usage(self) -> Usage:
        return Usage(size := await self.size(), size)

    async def compact(self) -> None:
        """A database or bucket that is dropped frees its room at once."""

    reclaim_space = compact

    async def claim(
        self, owner: Owner, schema: str | None, user: str | None, prefix: str = ""
    ) -> Account:
        name = names.random_name()
        wanted = Account(schema or name, user or name, prefix)
        return await self._open(owner, wanted, list(filter(None, [schema, user])))

    async def share(self, owner: Owner, account: Account) -> Account:
        return await self._open(owner, account, [])

    async def tenants(self) -> set[str]:
        return {entry.tenant for entry in await self._ledger.entries() if entry.schema}

    async def is_kept(self, schema: str) -> bool:
        return any(e.schema == schema and not e.uid for e in await self._ledger.entries())

    async def check_user(self, owner: Owner, user: str) -> None:
        await self._ledger.check_user(owner, user)

    async def adopt(
        self, owner: Owner, account: Account, password: str = "", *, dry_run: bool = False
    ) -> None:
        await self._ledger.adopt(owner, account, password, dry_run=True)
        if not dry_run:
            # First, as a tenant that has a record is started even if its repair fails.
            await self._server.set_up(account)
            await self._ledger.adopt(owner, account, password, dry_run=False)

    async def accepts(self, account: Account, password: str) -> bool:
        # NATS has no password for a tenant, and reports that it cannot isolate.
        return self.settings.driver == "NATS" or await self._server.opens(account, password)

    async def reclaim(self, owner: Owner, account: Account, former_key: str = "") -> bool:
        return await self._ledger.reclaim(owner, account, former_key or owner.key)

    async def account_of(self, owner: Owner) -> Account | None:
        return await self._ledger.account_of(owner)

    async def has_schema(self, account: Account) -> bool:
        return bool(await self._server.schema_objection(account.schema))

    async def grant(self, account: Account) -> None:
        await self._server.set_up(account)

    async def set_password(self, account: Account, password: str) -> None:
        await self._server.set_password(account, password)

    async def release(self, owner: Owner, *, keep_data: bool) -> None:
        if account := await self._ledger.account_of(owner):
            await self._server.tear_down(account, keep_data=keep_data)
            await self._ledger.release(owner, keep_data=keep_data)
            self._size_due = 0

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
