"""Who owns which schema and user.

The ledger is in the etcd that it describes, outside every tenant's prefix, so that claims are
atomic even between two DataStores or two hubs that share that etcd.
docs/reference/formats.md has the keys.
"""

import asyncio
import json
import time
from itertools import starmap

from hangar._storage.base import SPARE, Account, Owner
from hangar._storage.etcd import access
from hangar._storage.etcd.blobs import journal_prefix
from hangar._storage.etcd.client import EtcdClient
from hangar._storage.etcd.connection import ROOT
from hangar._storage.names import is_random, is_reserved, random_name, refused, unadoptable
from hangar._support.tasks import together

BATCH = 64
REVOKE_WITHIN_SECONDS = 24 * 3600

_ROOT = "kubehangar.io/v1"


def _key(section: str, name: str = "") -> bytes:
    return f"{_ROOT}/{section}/{name}".encode()


def _name(key: bytes) -> str:
    return key.decode().rpartition("/")[2]


def _value(**fields: object) -> bytes:
    return json.dumps(fields).encode()


def _stored(account: Account) -> bytes:
    return _value(schema=account.schema, user=account.user)


class Ledger:
    def __init__(self, etcd: EtcdClient) -> None:
        self._etcd = etcd
        self._turn = asyncio.Lock()

    async def account_of(self, owner: Owner) -> Account | None:
        stored = await self._etcd.get(_key("tenants", owner.uid))
        return None if stored is None else Account(**json.loads(stored))

    async def claim(self, owner: Owner, schema: str | None, user: str | None) -> Account:
        async with self._turn:
            while not (account := await self.account_of(owner)):
                if schema or user:
                    chosen = Account(schema or random_name(), user or random_name())
                    await self._claim_chosen(owner, chosen, chose=(schema, user))
                else:
                    await self._claim_spare(owner)
        return account

    async def check_user(self, owner: Owner, user: str) -> None:
        entry = await self._etcd.get(_key("users", user))
        taken = (
            json.loads(entry)["tenant"] != owner.key
            if entry
            else await access.is_taken(self._etcd, user)
        )
        if taken:
            raise refused("dataStoreUsername", user, "is taken in a DataStore with the same CA")

    async def share(self, owner: Owner, account: Account) -> None:
        async with self._turn:
            while not await self.account_of(owner):
                # A random name is never reused, so this is the same tenant coming back.
                if retired := await self._etcd.get(key := _key("retired", account.user)):
                    await self._record(owner, account, {key: retired}, {key: None})
                    continue
                await self._claim_chosen(owner, account, chose=account[:2], shared=True)

    async def tenants(self) -> set[str]:
        entries = await self._etcd.under(_key("schemas"))
        return {json.loads(entry)["tenant"] for entry in entries.values()}

    async def is_kept(self, schema: str) -> bool:
        entry = await self._etcd.get(_key("schemas", schema))
        return entry is not None and "uid" not in json.loads(entry)

    async def adopt(self, owner: Owner, account: Account, *, dry_run: bool) -> None:
        keys = [_key("schemas", account.schema), _key("users", account.user)]
        async with self._turn:
            while await self.account_of(owner) != account:
                if any([await self._etcd.get(key) for key in keys]) or await self.account_of(
                    owner
                ):
                    raise unadoptable(account, "belongs to another tenant")
                if any(is_reserved(name) for name in account[:2]):
                    raise unadoptable(account, "has a reserved name")
                if not await access.is_as_kamaji_makes_it(self._etcd, account):
                    raise unadoptable(account, "has no role for exactly that schema")
                if dry_run:
                    return
                await self._record(owner, account, dict.fromkeys(keys), {})

    async def reclaim(self, owner: Owner, account: Account, former_key: str) -> bool:
        async with self._turn:
            while await self.account_of(owner) != account:
                holder = json.loads(await self._etcd.get(_key("schemas", account.schema)) or "{}")
                earlier = Owner(holder.get("uid", ""), former_key)
                is_anothers = holder.get("tenant") != former_key or await self.account_of(owner)
                if is_anothers or await self.account_of(earlier) != account:
                    return False
                entry = _key("tenants", earlier.uid)
                await self._record(owner, account, {entry: _stored(account)}, {entry: None})
        return True

    async def release(self, owner: Owner, *, keep_data: bool) -> None:
        account = await self.account_of(owner)
        if account is None:
            return
        changes: dict[bytes, bytes | None] = {_key("tenants", owner.uid): None}
        # Waiting for a batch is safe only if nobody will ever use the schema again.
        if account.schema == account.user and is_random(account.user) and not keep_data:
            changes[_key("retired", account.user)] = _value(since=time.time(), uid=owner.uid)
        else:
            await access.revoke(self._etcd, account)
        if not keep_data:
            await self._erase(account.schema)
        vacated = _value(tenant=owner.key)
        changes[_key("schemas", account.schema)] = vacated if keep_data else None
        # Its certificates outlive a user, so a chosen name stays bound to the tenant's name.
        chosen_user = not is_random(account.user)
        changes[_key("users", account.user)] = vacated if chosen_user else None
        await self._etcd.swap({_key("tenants", owner.uid): _stored(account)}, changes)

    async def maintain(self) -> None:
        async with self._turn:
            retired = await self._etcd.under(_key("retired"))
            oldest = min((json.loads(v)["since"] for v in retired.values()), default=time.time())
            if await self._has_no_tenants() or time.time() - oldest > REVOKE_WITHIN_SECONDS:
                await self._run_batch()

    async def _has_no_tenants(self) -> bool:
        """Not ours, and not Kamaji's."""
        owners = await self._etcd.under(_key("tenants"), limit=2)
        if owners.keys() - {_key("tenants", SPARE.uid)}:
            return False
        users = await access.users(self._etcd)
        return all(name == ROOT or is_random(name) for name in users)

    async def _claim_spare(self, owner: Owner) -> None:
        spares = await self._etcd.under(_key("spares"), limit=1)
        if not spares:
            await self._run_batch()
        for key, value in spares.items():
            await self._record(owner, Account(_name(key), _name(key)), {key: value}, {key: None})

    async def _claim_chosen(
        self,
        owner: Owner,
        account: Account,
        chose: tuple[str | None, str | None],
        shared: bool = False,
    ) -> None:
        expected: dict[bytes, bytes | None] = {}
        fields = {"schemas": "dataStoreSchema", "users": "dataStoreUsername"}
        for (section, field), name in zip(fields.items(), chose, strict=True):
            if name is None:
                continue
            expected[_key(section, name)] = entry = await self._etcd.get(_key(section, name))
            if entry is not None:
                if json.loads(entry) != {"tenant": owner.key}:
                    raise refused(field, name, "belongs to another tenant")
            elif is_reserved(name) and not shared:
                raise refused(field, name, "is reserved")
            elif section == "schemas" and await self._etcd.count(access.prefix_of(name)):
                raise refused(field, name, "holds data that is not this tenant's")
            elif section == "users" and await access.is_taken(self._etcd, name):
                raise refused(field, name, "is a user or role that is not this tenant's")
        await self._record(owner, account, expected, {})

    async def _record(
        self,
        owner: Owner,
        account: Account,
        expected: dict[bytes, bytes | None],
        more_changes: dict[bytes, bytes | None],
    ) -> None:
        held = _value(tenant=owner.key, uid=owner.uid)
        changes = {
            _key("tenants", owner.uid): _stored(account),
            _key("schemas", account.schema): held,
            _key("users", account.user): held,
        }
        await self._etcd.swap(
            expected | {_key("tenants", owner.uid): None}, more_changes | changes
        )

    async def _run_batch(self) -> None:
        """Revoke what is retired and, if spares are low, make more: all in one disturbance."""
        etcd = self._etcd
        retired = await etcd.under(_key("retired"))
        making = [_name(key) for key in await etcd.under(_key("unfinished"))]
        target = max(BATCH, await etcd.count(_key("tenants")))
        stock = await etcd.count(_key("spares")) + len(making)
        if stock < target / 2:
            fresh = [random_name() for _ in range(target - stock)]
            await together(etcd.swap({}, {_key("unfinished", name): b"{}"}) for name in fresh)
            making += fresh
        # All at once, so that etcd syncs its disk less often and the disturbance is brief.
        await together(
            [access.revoke(etcd, Account(name, name)) for name in map(_name, retired)]
            + [access.grant(etcd, Account(name, name)) for name in making]
        )
        await together(
            [*starmap(self._forget_retired, retired.items()), *map(self._stock, making)]
        )

    async def _stock(self, name: str) -> None:
        draft = _key("unfinished", name)
        await self._etcd.swap({draft: b"{}"}, {draft: None, _key("spares", name): b"{}"})

    async def _forget_retired(self, key: bytes, entry: bytes) -> None:
        """Its certificate has worked until now, so its keys are erased once more."""
        account = Account(name := _name(key), name)
        prefix = access.prefix_of(name)
        is_ours = await self._etcd.swap(
            {key: entry}, {key: None}, (prefix, journal_prefix(prefix))
        )
        if not is_ours and await self._etcd.get(_key("users", name)):
            await access.grant(self._etcd, account)  # Another manager has brought its tenant back.

    async def _erase(self, schema: str) -> None:
        await self._etcd.delete_under(prefix := access.prefix_of(schema))
        await self._etcd.delete_under(journal_prefix(prefix))
