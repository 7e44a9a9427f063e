"""What differs between PostgreSQL, MySQL and NATS."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from hangar._api.datastore import PLAIN_TEXT_ANNOTATION
from hangar._storage.base import Account, DataStoreRefused, Leak, Settings
from hangar._storage.keyspace import Keyspace
from hangar._support.errors import Stalled

LEDGER = "kubehangar"
"""The database or bucket."""
CONNECT_SECONDS = 3
KINES_OWN = b"/registry/health"


class Server(Protocol):
    """Every method can be repeated, and raises its problems as NotReady."""

    async def check(self) -> list[Leak]: ...

    async def uses_tls(self) -> bool: ...

    async def size(self, schemas: list[str]) -> int: ...

    async def read_ledger(self) -> tuple[int, bytes]:
        """Its version and its content. One that was never written is empty."""
        ...

    async def write_ledger(self, version: int, content: bytes) -> bool:
        """If it still has that version."""
        ...

    async def schema_objection(self, name: str) -> str | None:
        """Why a new one cannot have this name."""
        ...

    async def user_objection(self, name: str) -> str | None: ...

    async def set_up(self, account: Account) -> None: ...

    async def set_password(self, account: Account, password: str) -> None: ...

    async def opens(self, account: Account, password: str) -> bool: ...

    async def tear_down(self, account: Account, *, keep_data: bool) -> None: ...

    def keyspace(self, account: Account) -> AbstractAsyncContextManager[Keyspace]: ...

    async def close(self) -> None: ...


def unreachable(settings: Settings, cause: str) -> Stalled:
    advice = (
        f" If it has no TLS, turn that on, or annotate the DataStore with {PLAIN_TEXT_ANNOTATION}"
        "=true."
    ) * (settings.requires_tls and not settings.ca.certificate)
    return Stalled(
        "DataStoreUnreachable",
        f"DataStore {settings.name} does not answer at {settings.endpoints[0]}: {cause}. Check "
        f"that {settings.driver} is running, and the DataStore's endpoints and credentials."
        + advice,
        retry_after=1,
    )


def refusing(settings: Settings, cause: str) -> DataStoreRefused:
    advice = "Check its free space, and the rights of the DataStore's user."
    return DataStoreRefused(settings.name, cause, advice)
