"""Which key each stored value is under, by the datastore's own word."""

from collections import Counter
from dataclasses import dataclass, field

from hangar._features.encryption.keyring import Keyring
from hangar._kms import values
from hangar._storage.keyspace import Keyspace
from hangar._storage.resources import Directories

PLAIN_TEXT = ""
_MAX_LISTED = 20_000


@dataclass
class StorageScan:
    objects: Counter[str] = field(default_factory=Counter)
    """By key's name. Plain text counts only in resources that a key is for."""
    absent: set[str] = field(default_factory=set)
    """The resources of which nothing is stored."""
    stale: int = 0
    """How many are not as the writer would write them."""
    first_stale: list[tuple[str, bytes]] = field(default_factory=list)
    """Resources and keys."""


async def scan_storage(keyspace: Keyspace, ring: Keyring) -> StorageScan:
    scan, writer, target = StorageScan(), ring.key(ring.writer), ring.key(ring.target)
    scan.absent = {resource for key in ring.keys for resource in key.resources}
    covered = Directories(scan.absent)
    async for page in keyspace.pages(await keyspace.revision()):
        for key, value, _ in page:
            sealed = values.parse(value)
            resource = sealed.resource if sealed else covered.resource_at(key)
            if resource is None:
                continue
            found = (
                (sealed.key, sealed.wrapped.key_id if sealed.wrapped else "") if sealed else None
            )
            encrypts = writer and resource in writer.resources
            scan.absent.discard(resource)
            if sealed or not target or resource in target.resources:
                scan.objects[sealed.key if sealed else PLAIN_TEXT] += 1
            if found != ((writer.name, ring.remote_id) if writer and encrypts else None):
                scan.stale += 1
                if scan.stale <= _MAX_LISTED:
                    scan.first_stale.append((resource, key))
    return scan
