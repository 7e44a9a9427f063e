"""What a datastore driver does for tenants."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hangar._datastores.keyspace import Keyspace
from hangar._pki import trust
from hangar._pki.certificates import Authority, KeyPair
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

    def kine_endpoint(self, account: Account, password: str) -> str:
        """None of its parts has a character that would need escaping."""
        login, schema, first = f"{account.user}:{password}", account.schema, self.endpoints[0]
        if self.driver == "PostgreSQL":
            return f"postgres://{login}@{first}/{schema}"
        if self.driver == "MySQL":
            return f"mysql://{login}@tcp({first})/{schema}"
        login = f"{self.username}:{self.password}@" if self.username else ""
        others = "".join(f",nats://{endpoint}" for endpoint in self.endpoints[1:])
        return f"nats://{login}{first}?bucket={schema}&noEmbed{others}"


class Leak(NamedTuple):
    """A way in which one tenant could reach another's data."""

    reason: str
    message: str


class Driver(Protocol):
    """Every method can be repeated, and resumes after a kill. Problems are raised as NotReady."""

    settings: Settings
    authority: Authority | None
    """Signs tenants' certificates."""
    reports_progress: bool
    """Of watches, when it is asked to. It is known after `check`."""

    async def check(self) -> list[Leak]: ...

    async def size(self) -> int:
        """In bytes."""
        ...

    async def claim(
        self, owner: Owner, schema: str | None, user: str | None, prefix: str = ""
    ) -> Account:
        """The owner's account, made if it has none. Names not given are random."""
        ...

    async def check_user(self, owner: Owner, user: str) -> None:
        """That a certificate for this user would open nobody else's data here."""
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

    async def reclaim(self, owner: Owner, account: Account) -> bool:
        """Take an account from an earlier owner of the same key, if it has one."""
        ...

    async def account_of(self, owner: Owner) -> Account | None: ...

    async def verify(self, owner: Owner, *, in_use: bool = False) -> Account | None:
        """The same, with its rights repaired. One that was `in_use` must still have its data."""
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
