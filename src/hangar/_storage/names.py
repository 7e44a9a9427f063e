"""Names for schemas and users."""

import re
import secrets

from hangar._storage.base import Account, NameRefused
from hangar._support.errors import Stalled

_RANDOM = re.compile("hg_[0-9a-f]{20}")
_RESERVED = frozenset(
    {
        *("root", "guest", "admin", "registry", "hangar", "kubehangar", "kine", "public"),
        *("postgres", "template0", "template1"),
        *("mysql", "information_schema", "performance_schema", "sys"),
    }
)


def random_name() -> str:
    """80 random bits in 23 characters, which MySQL's 32 can hold."""
    return f"hg_{secrets.token_hex(10)}"


def is_random(name: str) -> bool:
    return bool(_RANDOM.fullmatch(name))


def is_reserved(name: str) -> bool:
    return name.lower() in _RESERVED or is_random(name)


def refused(field: str, name: str, why: str) -> NameRefused:
    return NameRefused(f"spec.{field} {name!r} {why}")


def unadoptable(account: Account, why: str) -> Stalled:
    return Stalled(
        "NotAdoptable",
        f"In the datastore, the user {account.user} with the schema {account.schema} {why}. Check "
        "that the DataStore is the one that Kamaji used, and that Kamaji has the tenant Ready.",
        retry_after=10,
    )
