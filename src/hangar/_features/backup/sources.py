"""Where a Restore gets its keys from: an archive, or another tenant."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from hangar._api.tenant import LOWER_REVISION_ANNOTATION, Tenant, TenantSecret
from hangar._binaries.catalog import minor_of
from hangar._controller.hub import HubClient
from hangar._controller.operation import Operation
from hangar._features.backup import tenants
from hangar._features.backup.archive import Manifest, Reader
from hangar._features.backup.archives import Archives
from hangar._features.backup.resource import WAITING_FOR_ENCRYPTION, Restore
from hangar._features.backup.series import Series
from hangar._features.backup.volumes import Volumes
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.cipher import Cipher
from hangar._features.encryption.keyring import PLAIN
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.resource import Encryption
from hangar._features.history import past
from hangar._features.history.journals import Journals
from hangar._features.tenant import credentials
from hangar._features.tenant.client import data_of
from hangar._features.tenant.credentials import Data
from hangar._features.tenant.secrets import replace_root
from hangar._pki import lineage
from hangar._storage import cloning
from hangar._storage.base import intact_account, owner_of
from hangar._storage.copying import MAX_FILLING_WRITES
from hangar._storage.keyspace import Page
from hangar._support.errors import HangarError, NotReady, Stalled, Waiting

_MAX_LEAD = 100_000


@dataclass(eq=False)
class Source(ABC):
    """Its methods raise HangarError for what can never work."""

    operation: Operation
    restore: Restore
    datastores: DataStores
    keyrings: Keyrings

    @property
    def hub(self) -> HubClient:
        return self.operation.hub

    @abstractmethod
    async def verify(self, tenant: Tenant) -> None:
        """Everything that can be checked before the tenant stops."""

    @abstractmethod
    async def write_into(self, tenant: Tenant) -> int:
        """Returns the number of keys."""

    def _check_version(self, tenant: Tenant, version: str) -> None:
        runs = tenant.spec.kubernetes.version
        if not re.fullmatch(r"v?1\.[0-9]{1,4}\..*", version) or minor_of(version) > minor_of(runs):
            raise HangarError(
                f"The data is of Kubernetes {version[:40]}, and tenant {tenant.name} runs "
                f"{runs}. Upgrade it first."
            )

    def _check_overrides(self, tenant: Tenant) -> None:
        if tenant.keeps_more_than_events_elsewhere:
            raise HangarError(
                f"Tenant {tenant.name} keeps more than events in spec.dataStoreOverrides, "
                "which would hide the restored objects. Remove them."
            )

    async def _check_room(self, tenant: Tenant) -> None:
        self._check_overrides(tenant)
        try:
            # An account that is missing is made again once the tenant is held.
            if await intact_account(await self.datastores.driver_of(tenant), owner_of(tenant)):
                async with self.datastores.keyspace(tenant) as (keyspace, _):
                    await keyspace.check_room()
        except NotReady as trouble:
            raise HangarError(str(trouble)) from trouble

    def _check_encrypted(self, tenant: Tenant, resources: Sequence[str]) -> None:
        """What is encrypted at rest is never written as plain text unasked."""
        encryption, ring = self.hub.get(Encryption, tenant.key), self.keyrings.of(tenant.key)
        writer = ring.key(ring.writer) if ring and ring.target != PLAIN else None
        bare = [r for r in resources if not writer or r not in writer.resources]
        if not bare and (writer or not encryption):
            return
        if not encryption or encryption.is_deleting or encryption.is_ready:
            flags = "".join(f" --resource {r}" for r in bare if r != "secrets" or encryption)
            raise Stalled(
                "NotEncrypted",
                f"The data is encrypted at rest, and in tenant {tenant.name} it would not be. "
                f"Run `hangar encrypt {tenant.name}{flags[:500]}` first, "
                "with any KMS that the data is under.",
                retry_after=0.5,
            )
        message = f"Waiting for the encryption of {tenant.name}. {encryption.message}"
        raise (Stalled if encryption.stall else Waiting)(
            WAITING_FOR_ENCRYPTION, message, retry_after=0.1
        )

    async def _write(self, tenant: Tenant, pages: AsyncIterator[Page], revision: int = 0) -> int:
        keys = 0
        async with (
            self.operation.hold(tenant.key),
            self.datastores.keyspace(tenant) as (keyspace, account),
            Cipher(self.keyrings, tenant) as cipher,
        ):
            held = self.hub.get(Tenant, tenant.key)
            if not held or held.awaited_restore != self.restore.name:
                raise Waiting("Queued", "Another restore has begun.", retry_after=0)
            self._check_overrides(held)
            behind = await keyspace.revision() < revision
            await keyspace.clear()
            if behind:  # It was wiped, and clients have seen more than the archive.
                await keyspace.advance_to(revision + min(revision, _MAX_LEAD))
            async for page in pages:
                await keyspace.write(await cipher.sealed(page, account.key_prefix))
                keys += len(page)
            await keyspace.advance_to(0)
            await keyspace.check_room()
        return keys


def _prefix_of(tenant: Tenant) -> str:
    return tenant.status.storage.prefix or f"/{tenant.status.storage.setup.schema}"


def _joined(checksums: Sequence[str]) -> str:
    together = hashlib.sha256(" ".join(checksums).encode()).hexdigest()
    return checksums[0] if len(checksums) == 1 else f"sha256:{together}"


@dataclass(eq=False)
class FromTenant(Source):
    journals: Journals

    @property
    def _key(self) -> str:
        return self.restore.beside(self.restore.spec.source.tenant)

    async def verify(self, tenant: Tenant) -> None:
        if self._key == tenant.key:
            raise HangarError("A tenant cannot be its own clone. Name another.")
        await self._follow_version(tenant)
        if at := self.restore.spec.source.at:
            await past.check_time(self.journals, self.hub.settled_tenant(self._key), at)
        key = (ring := self.keyrings.of(self._key)) and ring.key(ring.target)
        self._check_encrypted(tenant, key.resources if key else ())
        await self._check_room(tenant)

    async def write_into(self, tenant: Tenant) -> int:
        async with (
            tenants.reading(self.operation, self.datastores, self._key) as (
                original,
                keyspace,
                account,
            ),
            Cipher(self.keyrings, original) as cipher,
        ):
            if at := self.restore.spec.source.at:
                pages = await past.state_at(self.journals, original, at)
            else:
                pages = keyspace.pages(await keyspace.revision())
            await self._follow_version(tenant)  # An upgrade can have begun meanwhile.
            pages = cipher.opened(pages, cipher.keys, account.key_prefix, _prefix_of(tenant))
            return await self._write(tenant, cloning.inherited(pages))

    async def _follow_version(self, tenant: Tenant) -> None:
        """A clone that has never run gets the newer version of a source that was upgraded."""
        version = self.hub.settled_tenant(self._key).spec.kubernetes.version
        is_new = tenant.awaited_restore == self.restore.name and not tenant.installed_version
        if is_new and minor_of(version) > minor_of(tenant.spec.kubernetes.version):
            tenant = await self.hub.patch(tenant, {"spec": {"kubernetes": {"version": version}}})
        self._check_version(tenant, version)


@dataclass(eq=False)
class FromArchive(Source):
    archives: Archives
    volumes: Volumes

    async def verify(self, tenant: Tenant) -> None:
        status, checksums = self.restore.status, []
        async with Cipher(self.keyrings, tenant) as cipher:
            async for reader, manifest in await self._files():
                if manifest.kind == "hub":
                    raise HangarError("That archive is a hub's. Restore it with --system.")
                self._check_encrypted(tenant, manifest.encryption.get("resources", ()))
                await self.volumes.to_restore(tenant, manifest)
                async for _ in self._opened(cipher, reader.pages(), manifest, tenant):
                    pass
                checksums.append(reader.checksum)
            await cipher.sealed([], "")  # Its own KMS must answer too.
        self._check_version(tenant, manifest.kubernetes_version)
        await self._check_room(tenant)
        await self._other_roots(tenant, manifest)
        await self._revision_for(tenant, manifest)
        status.checksum, status.journal_files = _joined(checksums), len(checksums) - 1

    async def write_into(self, tenant: Tenant) -> int:
        status, checksums = self.restore.status, list[str]()
        manifests = [manifest async for _, manifest in await self._files(status.journal_files)]
        last, volumes = manifests[-1], await self.volumes.to_restore(tenant, manifests[0])

        async def pages() -> AsyncIterator[Page]:
            async for reader, manifest in await self._files(status.journal_files):
                own = self._opened(
                    cipher, reader.pages(volumes.stage if volumes else None), manifest, tenant
                )
                if not self._keeps_identity(tenant, manifest):
                    own = cloning.inherited(own, replacing=manifest.kind == "journal")
                async for page in own:
                    yield page
                checksums.append(reader.checksum)

        async with Cipher(self.keyrings, tenant) as cipher:
            keys = await self._write(tenant, pages(), await self._revision_for(tenant, last))
        if _joined(checksums) != status.checksum:
            raise HangarError("The archive has changed since it was verified. Restore it again.")
        for secret, data in await self._other_roots(tenant, last):
            await replace_root(self.hub, secret, data)
        if volumes:  # Last, as that cannot be rolled back.
            await volumes.restore()
        return keys

    async def _files(self, count: int | None = None) -> AsyncIterator[tuple[Reader, Manifest]]:
        passphrase = await self.archives.passphrase(self.restore)
        place = await self.archives.locate(self.restore, source := self.restore.spec.source)
        return Series(*place, passphrase).files(source.at, count)

    @staticmethod
    def _opened(
        cipher: Cipher, pages: AsyncIterator[Page], manifest: Manifest, tenant: Tenant
    ) -> AsyncIterator[Page]:
        return cipher.opened(pages, manifest.encryption_keys, manifest.prefix, _prefix_of(tenant))

    def _keeps_identity(self, tenant: Tenant, manifest: Manifest) -> bool:
        return bool(self.restore.spec.keep_identity) or manifest.name == tenant.key

    async def _revision_for(self, tenant: Tenant, manifest: Manifest) -> int:
        """Clients that come with a revision from the future would wait for it in silence."""
        if not self._keeps_identity(tenant, manifest):
            return 0
        gap = await (await self.datastores.driver_of(tenant)).writes_to_reach(manifest.revision)
        if gap <= MAX_FILLING_WRITES:
            return manifest.revision
        if tenant.is_switched_on(LOWER_REVISION_ANNOTATION):
            return 0
        raise HangarError(
            f"The datastore is {gap} revisions behind the archive, and a running etcd gains only "
            "one with each write. Add --accept-lower-revision, and afterwards restart every "
            "kubelet and controller."
        )

    async def _other_roots(
        self, tenant: Tenant, manifest: Manifest
    ) -> list[tuple[TenantSecret, Data]]:
        """The tenant's Secrets that differ from the archive's, each with what it is to hold."""
        present = data_of(self.hub, tenant.key, credentials.CA)
        # The credentials that a rotation has revoked must not work again.
        is_rotated = lineage.is_rotated_from(present, manifest.secrets.get(credentials.CA, {}))
        if not self.restore.spec.keep_identity and (is_rotated or manifest.name != tenant.key):
            return []
        changes = []
        for part, root in credentials.ROOTS.items():
            try:
                wanted = root.complete(manifest.secrets.get(part, {}))
            except ValueError as error:
                message = f"In the archive, {part} is unusable: {error}. Use another."
                raise HangarError(message) from error
            if not (secret := await self.hub.read(TenantSecret, key := f"{tenant.key}-{part}")):
                raise Waiting("TenantBusy", f"Waiting for Secret {key}.", retry_after=0.5)
            with suppress(ValueError):
                if root.complete(secret.data) == wanted:
                    continue
            if not secret.metadata.owner_references:
                message = (
                    f"Secret {key} is your own, and differs from the archive's. Delete it first."
                )
                raise HangarError(message)
            changes.append((secret, wanted))
        return changes
