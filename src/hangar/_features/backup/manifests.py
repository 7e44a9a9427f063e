"""What an archive says of its tenant, beside the data."""

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.backup.archive import Manifest
from hangar._features.encryption.keyring import PLAIN
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.resource import Encryption
from hangar._features.tenant import credentials
from hangar._features.tenant.copies import BACKED_UP_ANNOTATIONS
from hangar._features.tenant.credentials import Data
from hangar._kube.models import Secret
from hangar._storage.base import Account
from hangar._support import clock
from hangar._support.errors import HangarError


async def _root(hub: HubClient, tenant: Tenant, part: str) -> Data:
    secret = await hub.read(Secret, key := f"{tenant.key}-{part}")
    try:
        return credentials.ROOTS[part].complete(secret.data if secret else {})
    except ValueError as error:
        raise HangarError(f"Secret {key} is unusable: {error}. Mend it first.") from error


async def manifest_of(
    keyrings: Keyrings, tenant: Tenant, account: Account, revision: int
) -> Manifest:
    """The keyring is read after the revision, so that it lacks no key."""
    hub = keyrings.hub
    ring, encryption = keyrings.of(tenant.key), hub.get(Encryption, tenant.key)
    return Manifest(
        kind="tenant",
        name=tenant.key,
        taken_at=clock.timestamp(clock.now()),
        prefix=account.key_prefix,
        spec=tenant.spec.to_dict(),
        annotations={n: v for n, v in tenant.annotations.items() if n in BACKED_UP_ANNOTATIONS},
        secrets={part: await _root(hub, tenant, part) for part in credentials.ROOTS},
        revision=revision,
        encryption=ring.as_spec(encryption).to_dict() if ring and ring.writer != PLAIN else {},
        encryption_keys=[key.without_credentials() for key in ring.keys] if ring else [],
    )
