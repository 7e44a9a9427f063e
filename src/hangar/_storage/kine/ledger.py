"""Who owns which schema and user: one document, kept in the server that it describes."""

import asyncio
import re
from collections.abc import Awaitable, Callable

import msgspec

from hangar._storage import names
from hangar._storage.base import Account, Owner
from hangar._storage.kine.server import Server
from hangar._support.errors import Stalled

_FORMAT = 1


class Entry(msgspec.Struct, frozen=True):
    tenant: str
    uid: str
    """Without one, its names are kept for a later tenant of the same name."""
    schema: str
    user: str
    prefix: str

    @property
    def account(self) -> Account:
        return Account(self.schema, self.user, self.prefix)


class _Document(msgspec.Struct):
    format: int
    accounts: list[Entry] = []


def _entry(owner: Owner, account: Account) -> Entry:
    return Entry(owner.key, owner.uid, account.schema, account.user, account.key_prefix)


def _own(entries: list[Entry], owner: Owner) -> Entry | None:
    return next((entry for entry in entries if entry.uid == owner.uid), None)


def _holder(entries: list[Entry], field: str, name: str) -> Entry | None:
    """MySQL can be blind to case."""
    return next((e for e in entries if getattr(e, field).lower() == name.lower()), None)


class Ledger:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._turn = asyncio.Lock()

    async def entries(self) -> list[Entry]:
        return (await self._read())[1]

    async def account_of(self, owner: Owner) -> Account | None:
        entry = _own(await self.entries(), owner)
        return entry.account if entry else None

    async def claim(self, owner: Owner, account: Account, *, chosen: list[str]) -> Account:
        """`chosen` are the names that a user has given."""

        async def change(entries: list[Entry]) -> list[Entry]:
            if _own(entries, owner):
                return entries
            await self._check(entries, owner, "schema", account.schema, chosen)
            await self._check(entries, owner, "user", account.user, chosen)
            kept = _holder(entries, "schema", account.schema)
            bound = _holder(entries, "user", account.user)
            others = [e for e in entries if e is not kept and (e is not bound or e.schema)]
            return [
                *others,
                _entry(owner, account._replace(prefix=kept.prefix) if kept else account),
            ]

        entry = _own(await self._update(change), owner)
        assert entry
        return entry.account

    async def check_user(self, owner: Owner, user: str) -> None:
        await self._check(await self.entries(), owner, "user", user, [])

    async def adopt(self, owner: Owner, account: Account, password: str, *, dry_run: bool) -> None:
        async def change(entries: list[Entry]) -> list[Entry]:
            if _own(entries, owner) == _entry(owner, account):
                return entries
            own = {"schema": account.schema, "user": account.user}
            if _own(entries, owner) or any(_holder(entries, *name) for name in own.items()):
                raise names.unadoptable(account, "belongs to another tenant")
            if any(names.is_reserved(n) or not re.fullmatch(r"[-\w]+", n) for n in own.values()):
                raise names.unadoptable(account, "has a reserved name")
            if not await self._server.opens(account, password):
                raise names.unadoptable(account, "does not open with the tenant's DB_PASSWORD")
            return entries if dry_run else [*entries, _entry(owner, account)]

        await self._update(change)

    async def reclaim(self, owner: Owner, account: Account, former_key: str) -> bool:
        def is_it(entry: Entry, key: str = former_key) -> bool:
            same = (entry.tenant, entry.schema, entry.user) == (key, *account[:2])
            return same and bool(entry.uid)

        async def change(entries: list[Entry]) -> list[Entry]:
            if _own(entries, owner):
                return entries
            return [_entry(owner, e.account) if is_it(e) else e for e in entries]

        entry = _own(await self._update(change), owner)
        return bool(entry and is_it(entry, owner.key))

    async def release(self, owner: Owner, *, keep_data: bool) -> None:
        async def change(entries: list[Entry]) -> list[Entry]:
            if not (own := _own(entries, owner)):
                return entries
            # A certificate can outlive its user, so a chosen name stays bound.
            user = "" if names.is_random(own.user) else own.user
            left = Entry(own.tenant, "", own.schema * keep_data, user, own.prefix)
            return [e for e in entries if e is not own] + [left] * bool(keep_data or user)

        await self._update(change)

    async def _check(
        self, entries: list[Entry], owner: Owner, field: str, name: str, chosen: list[str]
    ) -> None:
        server = self._server
        if holder := _holder(entries, field, name):
            ours = holder.tenant == owner.key and holder.uid in ("", owner.uid)
            why = None if ours and getattr(holder, field) == name else "belongs to another tenant"
        elif name in chosen and names.is_reserved(name):
            why = "is reserved"
        else:
            why = await (server.user_objection if field == "user" else server.schema_objection)(
                name
            )
        if why:
            raise names.refused(
                "dataStoreUsername" if field == "user" else "dataStoreSchema", name, why
            )

    async def _read(self) -> tuple[int, list[Entry]]:
        version, content = await self._server.read_ledger()
        document = msgspec.json.decode(content, type=_Document) if content else _Document(_FORMAT)
        if document.format > _FORMAT:
            message = "A newer Hangar has written this DataStore's ledger. Upgrade Hangar."
            raise Stalled("NewerFormat", message, retry_after=10)
        return version, document.accounts

    async def _update(
        self, change: Callable[[list[Entry]], Awaitable[list[Entry]]]
    ) -> list[Entry]:
        async with self._turn:
            while True:
                version, entries = await self._read()
                if (changed := await change(entries)) == entries:
                    return entries
                content = msgspec.json.encode(_Document(_FORMAT, changed))
                if await self._server.write_ledger(version, content):
                    return changed
