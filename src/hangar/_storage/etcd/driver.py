from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from aetcd import rpc

from hangar._pki.certificates import Identity
from hangar._storage.base import Account, DataStoreRefused, Leak, Owner, Settings, Usage
from hangar._storage.etcd import access, space
from hangar._storage.etcd.client import EtcdClient
from hangar._storage.etcd.errors import (
    EtcdError,
    EtcdUnreachable,
    NoSpace,
    NotLoggedIn,
    PermissionDenied,
)
from hangar._storage.etcd.keyspace import EtcdKeyspace
from hangar._storage.etcd.ledger import Ledger
from hangar._storage.etcd.versions import range_bypass, reports_progress
from hangar._storage.keyspace import Keyspace
from hangar._storage.names import random_name
from hangar._support.errors import Stalled


class EtcdDriver:
    reports_progress = True
    uses_tls = True

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.authority = settings.checked_authority()
        ca = settings.ca.certificate
        self._etcd = EtcdClient(settings.endpoints, ca, settings.client)
        self._ledger = Ledger(self._etcd)

    async def check(self) -> list[Leak]:
        with self._explained():
            versions = await self._etcd.versions()
            await self._etcd.call("auth.RoleList", rpc.AuthRoleListRequest())
            leaks = [] if await self._enforces_auth(list(versions)) else [_AUTH_OFF]
        self.reports_progress = all(map(reports_progress, versions.values()))
        if message := range_bypass(versions.values()):
            leaks.append(Leak("RangeBypass", message))
        return leaks

    async def enable_auth(self) -> None:
        """For an etcd that is Hangar's own."""
        with self._explained():
            if not await self._enforces_auth(list(await self._etcd.versions())):
                await access.enable(self._etcd)

    async def size(self) -> int:
        with self._explained():
            return int((await self._etcd.call("maintenance.Status", rpc.StatusRequest())).dbSize)

    async def usage(self) -> Usage:
        with self._explained():
            return await space.usage(self.settings, next(iter(await self._etcd.versions())))

    async def compact(self) -> None:
        with self._explained():
            await space.compact(self.settings, next(iter(await self._etcd.versions())))

    async def reclaim_space(self) -> None:
        await self.compact()
        with self._explained():
            await space.defragment(self.settings, list(await self._etcd.versions()))

    async def claim(
        self, owner: Owner, schema: str | None, user: str | None, prefix: str = ""
    ) -> Account:
        with self._explained():
            account = await self._ledger.claim(owner, schema, user)
            await access.grant(self._etcd, account)
        return account

    async def check_user(self, owner: Owner, user: str) -> None:
        with self._explained():
            await self._ledger.check_user(owner, user)

    async def tenants(self) -> set[str]:
        with self._explained():
            return await self._ledger.tenants()

    async def is_kept(self, schema: str) -> bool:
        with self._explained():
            return await self._ledger.is_kept(schema)

    async def share(self, owner: Owner, account: Account) -> Account:
        with self._explained():
            await self._ledger.share(owner, account := account._replace(prefix=""))
            await access.grant(self._etcd, account)
        return account

    async def adopt(
        self, owner: Owner, account: Account, password: str = "", *, dry_run: bool = False
    ) -> None:
        with self._explained():
            await self._ledger.adopt(owner, account, dry_run=dry_run)

    async def accepts(self, account: Account, password: str) -> bool:
        return False

    async def reclaim(self, owner: Owner, account: Account, former_key: str = "") -> bool:
        with self._explained():
            return await self._ledger.reclaim(owner, account, former_key or owner.key)

    async def account_of(self, owner: Owner) -> Account | None:
        with self._explained():
            return await self._ledger.account_of(owner)

    async def set_password(self, account: Account, password: str) -> None:
        """Tenants have certificates."""

    async def writes_to_reach(self, revision: int) -> int:
        return max(revision - await EtcdKeyspace(self._etcd, b"/", self._explained).revision(), 0)

    @asynccontextmanager
    async def keyspace(self, account: Account) -> AsyncIterator[Keyspace]:
        async def fence() -> bool:
            await access.make_read_only(self._etcd, account)
            return await self._enforces_auth(list(await self._etcd.versions()))

        yield EtcdKeyspace(self._etcd, access.prefix_of(account.schema), self._explained, fence)

    async def has_schema(self, account: Account) -> bool:
        return True

    async def grant(self, account: Account) -> None:
        with self._explained():
            await access.grant(self._etcd, account)

    async def release(self, owner: Owner, *, keep_data: bool) -> None:
        with self._explained():
            await self._ledger.release(owner, keep_data=keep_data)

    async def maintain(self) -> None:
        with self._explained():
            await self._ledger.maintain()

    async def close(self) -> None:
        await self._etcd.close()

    async def _enforces_auth(self, endpoints: list[str]) -> bool:
        """Try what a tenant could: a certificate from the same CA, for a user with no rights."""
        assert self.authority, "the CRD requires its key"
        identity = self.authority.issue(Identity(random_name()))
        outsider = EtcdClient(endpoints, self.settings.ca.certificate, identity)
        try:
            await outsider.get(b"/")
        except PermissionDenied:
            return True
        finally:
            await outsider.close()
        return False

    @contextmanager
    def _explained(self) -> Iterator[None]:
        name = self.settings.name
        try:
            yield
        except EtcdUnreachable as error:
            raise Stalled(
                "DataStoreUnreachable",
                f"DataStore {name} does not answer at {error}. "
                "Check that etcd is running, and the DataStore's endpoints and tlsConfig.",
                retry_after=1,
            ) from error
        except EtcdError as error:
            advice = "Check etcd's log."
            if isinstance(error, NoSpace):
                advice = "Make room there."
            if isinstance(error, NotLoggedIn):
                advice = (
                    "Run etcd with --client-cert-auth, and give the DataStore a client "
                    "certificate whose common name is a user with the root role."
                )
            raise DataStoreRefused(name, error, advice) from error


_AUTH_OFF = Leak(
    "AuthDisabled",
    "Authentication is off, so any tenant's certificate opens every tenant's data. "
    "Add a root user and run `etcdctl auth enable`.",
)
