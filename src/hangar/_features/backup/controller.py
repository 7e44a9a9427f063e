"""The Backup reconciler. A backup reads the datastore at one revision, while the tenant runs.

Pending -> Complete or Failed
"""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

from hangar._api.job import COMPLETE, PENDING
from hangar._api.tenant import Tenant
from hangar._controller.job import JobOperation, JobReconciler
from hangar._controller.operation import Step, failing
from hangar._features.backup import archive, tenants
from hangar._features.backup.archives import Archives, Located
from hangar._features.backup.resource import Backup
from hangar._features.datastore.connections import DataStores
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


@dataclass(eq=False)
class BackupReconciler(JobReconciler[Backup]):
    kind = Backup

    archives: Archives
    datastores: DataStores
    keyrings: Keyrings

    def operation(self, backup: Backup) -> "TakeBackup":
        return TakeBackup(self.hub, backup, self.archives, self.datastores, self.keyrings)

    async def erase(self, backup: Backup) -> None:
        place = await self.archives.locate(backup, backup.spec.destination)
        if await place.author() == backup.uid:
            await place.store.erase(place.path)


@dataclass(eq=False)
class TakeBackup(JobOperation[Backup]):
    archives: Archives
    datastores: DataStores
    keyrings: Keyrings

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._write}

    def describe(self, phase: str) -> str:
        return f"Saved {self.job.status.keys} keys in {self.job.status.uri}."

    async def _write(self) -> str:
        backup, key, status = self.job, self.job.beside(self.job.spec.tenant), self.job.status
        with failing():
            self.hub.settled_tenant(key)
            writer = archive.Writer(backup.uid, await self.archives.passphrase(backup))
            place = await self.archives.locate(backup, backup.spec.destination)
            async with tenants.reading(self, self.datastores, key) as (tenant, keyspace, account):
                await self._check_free(place)
                manifest = await self._manifest(tenant, account, await keyspace.revision())
                chunks = writer.stream(manifest, keyspace.pages(manifest.revision))
                await place.store.write(place.path, self._if_still_free(place, chunks))
        status.uri, status.revision, status.checksum = (
            place.uri,
            manifest.revision,
            writer.checksum,
        )
        status.keys, status.size_bytes = writer.keys, writer.size
        return COMPLETE

    async def _check_free(self, place: Located) -> None:
        """An archive with our own UID is from an attempt before a kill, and may be replaced."""
        if await place.author() not in ("", self.job.uid):
            raise HangarError(f"{place.uri} exists. Choose another name, or delete it.")

    async def _if_still_free(
        self, place: Located, chunks: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        """The archive gets its name after the last chunk, and somebody may have taken that."""
        async for chunk in chunks:
            yield chunk
        await self._check_free(place)

    async def _manifest(self, tenant: Tenant, account: Account, revision: int) -> archive.Manifest:
        """The keyring is read after the revision, so that it lacks no key."""
        ring, encryption = self.keyrings.of(tenant.key), self.hub.get(Encryption, tenant.key)
        return archive.Manifest(
            kind="tenant",
            name=tenant.key,
            taken_at=clock.timestamp(clock.now()),
            prefix=account.key_prefix,
            spec=tenant.spec.to_dict(),
            annotations={
                n: v for n, v in tenant.annotations.items() if n in BACKED_UP_ANNOTATIONS
            },
            secrets={part: await self._root(tenant, part) for part in credentials.ROOTS},
            revision=revision,
            encryption=ring.as_spec(encryption).to_dict() if ring and ring.writer != PLAIN else {},
            encryption_keys=[key.without_credentials() for key in ring.keys] if ring else [],
        )

    async def _root(self, tenant: Tenant, part: str) -> Data:
        secret = await self.hub.read(Secret, key := f"{tenant.key}-{part}")
        try:
            return credentials.ROOTS[part].complete(secret.data if secret else {})
        except ValueError as error:
            raise HangarError(f"Secret {key} is unusable: {error}. Mend it first.") from error
