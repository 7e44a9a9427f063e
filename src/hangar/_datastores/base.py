"""What a datastore driver does for tenants."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from hangar._pki.certificates import Authority, KeyPair

RESERVED_NAMES = frozenset(
    {
        *("root", "guest", "admin", "registry", "hangar", "kubehangar", "kine", "public"),
        *("postgres", "template0", "template1"),
        *("mysql", "information_schema", "performance_schema", "sys"),
    }
)


class Settings(NamedTuple):
    """A DataStore's spec, with its references resolved."""

    name: str
    endpoints: Sequence[str]
    ca: KeyPair
    client: KeyPair


class Owner(NamedTuple):
    uid: str
    key: str


class Account(NamedTuple):
    schema: str
    user: str


class Leak(NamedTuple):
    """A way in which one tenant could reach another's data."""

    reason: str
    message: str


class Driver(Protocol):
    """Every method can be repeated, and resumes after a kill. Problems are raised as NotReady."""

    settings: Settings
    authority: Authority

    async def check(self) -> list[Leak]: ...

    async def claim(self, owner: Owner, schema: str | None, user: str | None) -> Account:
        """The owner's account, made if it has none. Names not given are random."""
        ...

    async def check_user(self, owner: Owner, user: str) -> None:
        """That a certificate for this user would open nobody else's data here."""
        ...

    async def share(self, owner: Owner, account: Account) -> None:
        """Make an account with the names that the owner has in another datastore."""
        ...

    async def adopt(self, owner: Owner, account: Account, *, dry_run: bool = False) -> None:
        """Record an account that Kamaji has made."""
        ...

    async def reclaim(self, owner: Owner, account: Account) -> bool:
        """Take an account from an earlier owner of the same key, if it has one."""
        ...

    async def verify(self, owner: Owner) -> Account | None:
        """The owner's account with its rights repaired, if it has one."""
        ...

    async def release(self, owner: Owner, *, keep_data: bool) -> None: ...

    async def maintain(self) -> None:
        """Do the chores that are due."""
        ...

    async def close(self) -> None: ...
