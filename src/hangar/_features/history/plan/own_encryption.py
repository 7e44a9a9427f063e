"""Values under a tenant's own EncryptionConfiguration, whose keys Hangar does not know."""

from collections import defaultdict
from collections.abc import AsyncIterator

from hangar._api.tenant import Tenant
from hangar._features.history.plan.objects import Pair
from hangar._kms.values import MARK
from hangar._storage.keyspace import Page
from hangar._support.errors import BadInput


def _key_of(value: bytes) -> bytes:
    """The provider and the name of its key. It is empty for plain text."""
    return b":".join(value.split(b":", 5)[2:5]) if value.startswith(MARK) else b""


def _directory_of(key: bytes) -> bytes:
    parts = key.split(b"/", 2)
    return b"/".join(parts[: 1 + (b"." in parts[0])])


class OwnEncryption:
    """A key that no present value of a resource is under may have left the configuration."""

    def __init__(self, tenant: Tenant) -> None:
        self._is_configured = tenant.has_own_encryption_config
        self._needed: dict[tuple[bytes, bytes], str] = {}

    def note(self, pair: Pair) -> None:
        """One that is to be written."""
        key, wanted, present = pair
        needed, in_use = (one and _key_of(one.value) for one in (wanted, present))
        if wanted and needed != in_use and (needed or self._is_configured):
            self._needed[_directory_of(key), needed or b""] = wanted.title

    async def check(self, pages: AsyncIterator[Page]) -> None:
        """They are the tenant's present values, and are read only if necessary."""
        in_use: defaultdict[bytes, set[bytes]] = defaultdict(set)
        if self._needed:
            async for page in pages:
                for key, value, _ in page:
                    in_use[_directory_of(key)].add(_key_of(value or b""))
        for (directory, needed), title in self._needed.items():
            if in_use[directory] and needed not in in_use[directory]:
                how = (
                    f"under the key {needed.decode(errors='replace')!r}"
                    if needed
                    else "in plain text"
                )
                raise BadInput(
                    f"Back then, {title} was stored {how}, which your EncryptionConfiguration may "
                    "no longer read. Have it write one object of that resource in that way first."
                )
