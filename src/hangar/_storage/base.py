"""What a datastore driver does for tenants."""

import ipaddress
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hangar._kube.model import Resource
from hangar._pki import trust
from hangar._pki.certificates import Authority, KeyPair
from hangar._storage.keyspace import Keyspace
from hangar._support.address import Address
from hangar._support.errors import Stalled


class Owner(NamedTuple):
    uid: str
    key: str


class Account(NamedTuple):
    schema: str
    user: str
    prefix: str = ""
    """Only with kine. In etcd, the schema is the prefix."""

    @property
    def key_prefix(self) -> str:
        return self.prefix or f"/{self.schema}"


async def _on_the_path() -> str:
    return "kine"


@dataclass(frozen=True)
class Settings:
    """A DataStore's spec, with its references resolved. What it lacks is empty."""

    name: str
    endpoints: Sequence[str]
    ca: KeyPair
    client: KeyPair
    driver: str = "etcd"
    username: str = ""
    password: str = field(default="", repr=False)
    kine: Callable[[], Awaitable[str]] = field(default=_on_the_path, compare=False)
    """Gives the program."""
    allows_plain_text: bool = False
    """Beyond loopback."""
    offers_tls: bool = False
    """As the last check found."""

    def checked_authority(self) -> Authority | None:
        """The CA, if its key is there. Raises if any of the tlsConfig is unusable."""
        part = "certificateAuthority"
        try:
            authority = Authority(self.ca) if self.ca.key else None
            trust.joined(*filter(None, [self.ca.certificate]))
            part = "clientCertificate"
            if self.client.certificate:
                self.client.load()
        except ValueError as error:
            raise Stalled(
                "InvalidCredentials",
                f"In DataStore {self.name}, tlsConfig.{part} is unusable: {error}. Correct it.",
                retry_after=1,
            ) from error
        return authority

    @property
    def first_address(self) -> Address:
        host, _, port = self.endpoints[0].rpartition(":")
        return Address(host.strip("[]"), int(port))

    @property
    def is_on_loopback(self) -> bool:
        hosts = {endpoint.rpartition(":")[0].strip("[]") for endpoint in self.endpoints}
        try:
            return all(ipaddress.ip_address(host).is_loopback for host in hosts - {"localhost"})
        except ValueError:
            return False

    @property
    def requires_tls(self) -> bool:
        return bool(self.ca.certificate) or not (self.allows_plain_text or self.is_on_loopback)

    def kine_endpoint(self, account: Account, password: str) -> str:
        """None of its parts has a character that would need escaping."""
        login, schema, first = f"{account.user}:{password}", account.schema, self.endpoints[0]
        # With a CA, kine's flags turn TLS on.
        unverified = self.offers_tls and not self.ca.certificate
        if self.driver == "PostgreSQL":
            # kine puts the path in lower case.
            query = [f"dbname={schema}"] * (schema != schema.lower())
            query += ["sslmode=require"] * unverified
            return f"postgres://{login}@{first}/{schema}?{'&'.join(query)}".rstrip("?")
        if self.driver == "MySQL":
            return f"mysql://{login}@tcp({first})/{schema}" + "?tls=skip-verify" * unverified
        login = f"{self.username}:{self.password}@" if self.username else ""
        others = "".join(f",nats://{endpoint}" for endpoint in self.endpoints[1:])
        return f"nats://{login}{first}?bucket={schema}&noEmbed{others}"


class Leak(NamedTuple):
    """A way in which one tenant could reach another's data."""

    reason: str
    message: str


class Usage(NamedTuple):
    """In bytes."""

    size: int
    in_use: int
    """Without free pages."""
    capacity: int | None = None
    """What the size may reach, if the server tells."""


class Driver(Protocol):
    """Every method can be repeated, and resumes after a kill. Problems are raised as NotReady."""

    settings: Settings
    authority: Authority | None
    """Signs tenants' certificates."""
    reports_progress: bool
    """Of watches, when it is asked to. It is known after `check`."""
    uses_tls: bool
    """Likewise."""

    async def check(self) -> list[Leak]: ...

    async def size(self) -> int:
        """In bytes."""
        ...

    async def usage(self) -> Usage: ...

    async def compact(self) -> None:
        """Have erased keys no longer count as in use."""
        ...

    async def reclaim_space(self) -> None:
        """Also give their room back, and have a full etcd take writes again."""
        ...

    async def claim(
        self, owner: Owner, schema: str | None, user: str | None, prefix: str = ""
    ) -> Account:
        """The owner's account, made if it has none. Names not given are random."""
        ...

    async def check_user(self, owner: Owner, user: str) -> None:
        """That a certificate for this user would open nobody else's data here."""
        ...

    async def tenants(self) -> set[str]:
        """The keys of all whose data is here, deleted ones too."""
        ...

    async def is_kept(self, schema: str) -> bool:
        """Whether a deleted tenant has left its data there."""
        ...

    async def share(self, owner: Owner, account: Account) -> Account:
        """Make an account with the names that the owner has in another datastore."""
        ...

    async def adopt(
        self, owner: Owner, account: Account, password: str = "", *, dry_run: bool = False
    ) -> None:
        """Record an account that Kamaji has made. With kine, the password proves the claim."""
        ...

    async def accepts(self, account: Account, password: str) -> bool:
        """Whether that password opens the account."""
        ...

    async def reclaim(self, owner: Owner, account: Account, former_key: str = "") -> bool:
        """Take an account from an earlier owner of the same key or of `former_key`, if any."""
        ...

    async def account_of(self, owner: Owner) -> Account | None: ...

    async def has_schema(self, account: Account) -> bool:
        """Whether its database or bucket is still there. A key prefix always is."""
        ...

    async def grant(self, account: Account) -> None:
        """Make its schema if that is missing, and give it its rights. This lifts a fence."""
        ...

    async def set_password(self, account: Account, password: str) -> None: ...

    async def writes_to_reach(self, revision: int) -> int:
        """How many it would take to advance a new account to that revision."""
        ...

    def keyspace(self, account: Account) -> AbstractAsyncContextManager[Keyspace]: ...

    async def release(self, owner: Owner, *, keep_data: bool) -> None: ...

    async def maintain(self) -> None:
        """Do the chores that are due."""
        ...

    async def close(self) -> None: ...


SPARE = Owner("spare", "hangar-system/spare")
"""Holds the account of a home's spare control plane. No tenant has that UID."""


def owner_of(tenant: Resource) -> Owner:
    return Owner(tenant.uid, tenant.key)


async def intact_account(driver: Driver, owner: Owner) -> Account | None:
    """The owner's account, unless its data has gone. Granting would start an empty cluster."""
    account = await driver.account_of(owner)
    return account if account and await driver.has_schema(account) else None


async def erase_account(driver: Driver, owner: Owner) -> None:
    """With its data, and also from a datastore that is full."""
    try:
        await driver.release(owner, keep_data=False)
    except DataStoreRefused:
        await driver.reclaim_space()  # A full etcd erases the keys, but writes no ledger.
        await driver.release(owner, keep_data=False)


class NameRefused(Stalled):
    """An account cannot have the schema or the user that was asked for."""

    def __init__(self, cause: str) -> None:
        message = f"{cause}. Delete this tenant and create it with another, or none."
        super().__init__("NameRefused", message, retry_after=10)
        self.cause = cause


class DataStoreRefused(Stalled):
    """The server answers, but refuses. It may be full."""

    def __init__(self, name: str, cause: object, advice: str) -> None:
        message = f"DataStore {name} refuses: {cause}. {advice}"
        super().__init__("DataStoreRefused", message, retry_after=2)
