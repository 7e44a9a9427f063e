"""The Backup reconciler. A backup reads the datastore at one revision, while the tenant runs.

Pending -> Complete or Failed
"""

from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from hangar._api.job import COMPLETE, PENDING
from hangar._api.tenant import Tenant
from hangar._controller.job import JobOperation, JobReconciler
from hangar._controller.operation import Step, failing
from hangar._features.backup import archive, tenants
from hangar._features.backup.archives import Archives, Located
from hangar._features.backup.manifests import manifest_of
from hangar._features.backup.resource import SCHEDULE_ANNOTATION, Backup, BackupSchedule
from hangar._features.backup.series import Series
from hangar._features.backup.volumes import Volumes
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.history import past
from hangar._features.history.journals import Journals
from hangar._support.errors import HangarError


@dataclass(eq=False)
class BackupReconciler(JobReconciler[Backup]):
    kind = Backup

    archives: Archives
    datastores: DataStores
    keyrings: Keyrings
    journals: Journals
    volumes: Volumes

    def operation(self, backup: Backup) -> "TakeBackup":
        return TakeBackup(
            self.hub,
            backup,
            self.archives,
            self.datastores,
            self.keyrings,
            self.journals,
            self.volumes,
        )

    async def erase(self, backup: Backup) -> None:
        place = await self.archives.locate(backup, backup.spec.destination)
        if await place.author() == backup.uid:
            await Series(*place, None).erase()


@dataclass(eq=False)
class TakeBackup(JobOperation[Backup]):
    archives: Archives
    datastores: DataStores
    keyrings: Keyrings
    journals: Journals
    volumes: Volumes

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
                await self._begin_shipping(tenant)
                manifest = await manifest_of(
                    self.keyrings, tenant, account, await keyspace.revision()
                )
                pages = keyspace.pages(manifest.revision)
                if backup.spec.volumes:
                    volumes = await self.volumes.to_save(tenant)
                    manifest.nodes, pages = volumes.nodes, volumes.after(pages)
                chunks = writer.stream(manifest, pages)
                await place.store.write(place.path, self._if_still_free(place, chunks))
        status.uri, status.revision, status.checksum = (
            place.uri,
            manifest.revision,
            writer.checksum,
        )
        status.keys, status.size_bytes = writer.keys, writer.size
        return COMPLETE

    async def _begin_shipping(self, tenant: Tenant) -> None:
        name = self.job.annotations.get(SCHEDULE_ANNOTATION, "")
        if (
            schedule := self.hub.get(BackupSchedule, self.job.beside(name))
        ) and schedule.spec.ship_journal:
            with suppress(HangarError):  # The archive matters more. The schedule reports it.
                await past.begin_shipping(self.journals, tenant, name, self.job.uid)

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
