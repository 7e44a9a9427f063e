"""The Restore controller: verify, hold the tenant, write, and let it go."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from hangar._api import names
from hangar._api.backup import RestoreSpec
from hangar._controllers.backup.context import FINISHED, BackupContext
from hangar._controllers.context import owner_of
from hangar._controllers.encryption.recrypt import Cipher
from hangar._controllers.tenant.move import MAX_FILLING_WRITES
from hangar._data import archive, cloning
from hangar._datastores.keyspace import Page
from hangar._kube.objects import (
    SECRET,
    Object,
    annotations_of,
    beside,
    condition_of,
    dig,
    encode_data,
    is_deleting,
    is_true,
    key_of,
    owners_of,
    secret_data,
)
from hangar._kube.queue import WorkQueue
from hangar._pki import lineage
from hangar._plan import credentials
from hangar._plan.encryption.keyring import PLAIN
from hangar._plan.tenant import minor_of
from hangar._support.errors import HangarError, NotReady, Stalled, Waiting

_MAX_LEAD = 100_000


class RestoreController:
    def __init__(self, context: BackupContext) -> None:
        self.queue = WorkQueue("restore", self.reconcile)
        self._context = context
        context.shared.wake(self.queue.add, context.restores)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        if not (restore := context.restores.get(key)):
            return None
        if dig(restore, "status.phase") not in FINISHED:
            return await context.run_once(
                context.restores, restore, _Run(context, restore).advance
            )
        if context.allowed.relay:
            await context.allowed.relay.erase(restore["metadata"]["uid"])
        tenant = context.shared.tenants.get(beside(restore, restore["spec"]["tenant"]))
        ours = dig(tenant, "metadata.uid") == restore["status"].get("tenantUID")
        holder = annotations_of(tenant).get(names.RESTORE_ANNOTATION) if tenant else None
        if (
            restore["status"]["phase"] == "Complete"
            and ours
            and holder == restore["metadata"]["name"]
        ):
            await _set_holder(context, tenant, None)
        return None


async def _set_holder(context: BackupContext, tenant: Object, name: str | None) -> None:
    """Over the version that was read, as a migration must not have begun meanwhile."""
    metadata = {"resourceVersion": tenant["metadata"]["resourceVersion"]}
    changes = {"metadata": metadata | {"annotations": {names.RESTORE_ANNOTATION: name}}}
    context.shared.tenants.remember(
        await context.shared.hub.patch(names.TENANT, key_of(tenant), changes)
    )


def _prefix_of(tenant: Object) -> str:
    storage = tenant["status"]["storage"]
    return str(storage.get("prefix") or f"/{storage['setup']['schema']}")


def _opened(
    cipher: Cipher, reader: archive.Reader, manifest: archive.Manifest, tenant: Object
) -> AsyncIterator[Page]:
    keys = manifest.encryption_keys
    return cipher.opened(reader.pages(), keys, manifest.prefix, _prefix_of(tenant))


class _Run:
    def __init__(self, context: BackupContext, restore: Object) -> None:
        self._context = context
        self._restore = restore
        self._name = restore["metadata"]["name"]
        self._spec = RestoreSpec.model_validate(restore["spec"])

    async def advance(self, status: Object) -> str:
        context, spec = self._context, self._spec
        tenant = context.tenant(self._restore, spec.tenant)
        if status["phase"] != "Writing":
            await (
                self._check_clone(tenant) if spec.source.tenant else self._verify(tenant, status)
            )
            status.update(phase="Writing", tenantUID=tenant["metadata"]["uid"])
            raise Waiting("Writing", f"Stopping tenant {spec.tenant}.", retry_after=0)
        if status["tenantUID"] != tenant["metadata"]["uid"]:
            status["phase"] = "Failed"
            raise HangarError(
                f"Tenant {spec.tenant} was deleted meanwhile. Create another Restore."
            )
        await self._hold(tenant, status)
        context.shared.data_turns.announce_wait(key_of(tenant), self._restore)
        if source := spec.source.tenant:
            async with (
                context.reading(self._restore, source) as (original, keyspace, account),
                Cipher(context.shared, original) as cipher,
            ):
                pages = keyspace.pages(await keyspace.revision())
                # Again, as an upgrade can have begun while this waited for its turn.
                self._check_version(tenant, context.tenant(self._restore, source)["spec"])
                pages = cipher.opened(pages, cipher.keys, account.key_prefix, _prefix_of(tenant))
                inherited = (list(filter(cloning.is_inherited, page)) async for page in pages)
                status["keys"] = await self._write(tenant, inherited)
        else:
            reader = await self._reader(status)
            manifest = await reader.open()
            async with Cipher(context.shared, tenant) as cipher:
                pages = _opened(cipher, reader, manifest, tenant)
                status["keys"] = await self._write(
                    tenant, pages, await self._revision_for(tenant, manifest)
                )
            if reader.checksum != status["checksum"]:
                raise HangarError(
                    "The archive has changed since it was verified. Restore it again."
                )
            for key, data in (await self._other_roots(tenant, manifest)).items():
                changes = {"data": dict.fromkeys(lineage.KEYS) | encode_data(data)}
                secret = await context.shared.hub.patch(SECRET, key, changes)
                context.shared.secrets.remember(secret)
        return f"Wrote {status['keys']} keys into tenant {spec.tenant}."

    async def _reader(self, status: Object) -> archive.Reader:
        context = self._context
        passphrase = await context.passphrase(self._restore, self._spec.passphrase_secret_ref)
        place = await context.locate(self._restore, self._spec.source, status)
        if not await place.store.has(place.path):
            raise HangarError(f"There is no {place.uri}. Check the name.")
        return archive.Reader(place.uri, place.store.read(place.path), passphrase)

    async def _check_clone(self, tenant: Object) -> None:
        if self._spec.source.tenant == self._spec.tenant:
            raise HangarError("A tenant cannot be its own clone. Name another.")
        source = self._context.tenant(self._restore, str(self._spec.source.tenant))
        ring = self._context.shared.keyrings.of(key_of(source))
        self._check_encrypted(
            tenant, key.resources if ring and (key := ring.key(ring.target)) else ()
        )
        await self._check_target(tenant, source["spec"])

    def _check_encrypted(self, tenant: Object, resources: Sequence[str]) -> None:
        """What is encrypted at rest is never written as plain text unasked."""
        shared, name = self._context.shared, self._spec.tenant
        encryption, ring = shared.encryptions.get(key := key_of(tenant)), shared.keyrings.of(key)
        writer = ring and ring.target != PLAIN and ring.key(ring.writer)
        bare = [r for r in resources if not writer or r not in writer.resources]
        if not bare and (writer or not encryption):
            return
        if not encryption or is_deleting(encryption) or is_true(encryption, names.READY):
            flags = "".join(f" --resource {r}" for r in bare if r != "secrets" or encryption)
            raise Stalled(
                "NotEncrypted",
                f"The data is encrypted at rest, and in tenant {name} it would not be. "
                f"Run `hangar encrypt {name}{flags[:500]}` first, "
                "with any KMS that the data is under.",
                retry_after=0.5,
            )
        cause = condition_of(encryption, names.READY).get("message", "")
        raise (Stalled if names.is_stalled(encryption) else Waiting)(
            "NotEncrypted", f"Waiting for the encryption of {name}. {cause}", retry_after=0.1
        )

    async def _verify(self, tenant: Object, status: Object) -> None:
        manifest = await (reader := await self._reader(status)).open()
        if manifest.kind != "tenant":
            raise HangarError("That archive is a hub's. Restore it with --system.")
        self._check_encrypted(tenant, manifest.encryption.get("resources", ()))
        async with Cipher(self._context.shared, tenant) as cipher:
            async for _ in _opened(cipher, reader, manifest, tenant):
                pass
            await cipher.sealed([], "")  # Its own KMS must answer too.
        await self._check_target(tenant, manifest.spec)
        await self._other_roots(tenant, manifest)
        await self._revision_for(tenant, manifest)
        status["checksum"] = reader.checksum

    def _check_version(self, tenant: Object, spec: Object) -> None:
        had, has = (str(dig(given, "kubernetes.version")) for given in (spec, tenant["spec"]))
        if not re.fullmatch(r"v?1\.[0-9]{1,4}\..*", had) or minor_of(had) > minor_of(has):
            raise HangarError(
                f"The data is of Kubernetes {had[:40]}, and tenant {self._spec.tenant} runs "
                f"{has}. Upgrade it first."
            )

    async def _check_target(self, tenant: Object, spec: Object) -> None:
        self._check_version(tenant, spec)
        if names.keeps_more_than_events_elsewhere(tenant):
            raise HangarError(
                f"Tenant {self._spec.tenant} keeps more than events in spec.dataStoreOverrides, "
                "which would hide the restored objects. Remove them."
            )
        # Again, as verifying the account would lift the fence of a migration that has begun.
        tenant = self._context.tenant(self._restore, self._spec.tenant)
        try:
            # One that is missing is made again once the tenant is held.
            if await (await self._context.shared.driver_of(tenant)).verify(
                owner_of(tenant), in_use=True
            ):
                async with self._context.shared.keyspace(tenant) as (keyspace, _):
                    await keyspace.check_room()
        except NotReady as trouble:
            raise HangarError(str(trouble)) from trouble

    async def _revision_for(self, tenant: Object, manifest: archive.Manifest) -> int:
        """Clients that come with a revision from the future would wait for it in silence."""
        if manifest.name != key_of(tenant):
            return 0
        gap = await (await self._context.shared.driver_of(tenant)).writes_to_reach(
            manifest.revision
        )
        if gap <= MAX_FILLING_WRITES:
            return manifest.revision
        if names.is_switched_on(tenant, names.LOWER_REVISION_ANNOTATION):
            return 0
        raise HangarError(
            f"The datastore is {gap} revisions behind the archive, and a running etcd gains only "
            "one with each write. Add --accept-lower-revision, and afterwards restart every "
            "kubelet and controller."
        )

    async def _other_roots(
        self, tenant: Object, manifest: archive.Manifest
    ) -> dict[str, credentials.Data]:
        """The archive's, by Secret, where the tenant's differ."""
        changes = {}
        for part, root in credentials.ROOTS.items():
            try:
                wanted = root.complete(manifest.secrets.get(part, {}))
            except ValueError as error:
                raise HangarError(
                    f"In the archive, {part} is unusable: {error}. Use another."
                ) from error
            secret = await self._context.shared.hub.get(SECRET, key := f"{key_of(tenant)}-{part}")
            with suppress(ValueError):
                if root.complete(secret_data(secret)) == wanted:
                    continue
            if not owners_of(secret):
                raise HangarError(
                    f"Secret {key} is your own, and differs from the archive's. Delete it first."
                )
            changes[key] = wanted
        return changes

    async def _hold(self, tenant: Object, status: Object) -> None:
        """Raises until the tenant has stopped for this restore."""
        context, holder = self._context, annotations_of(tenant).get(names.RESTORE_ANNOTATION)
        if holder == self._name:
            status["holding"] = True
        elif status.get("holding"):
            status["phase"] = "Failed"
            raise HangarError("Another restore has taken its place. Delete this one.")
        else:
            other = context.restores.get(beside(self._restore, holder or ""))
            if other and dig(other, "status.phase") == "Writing" and not names.is_stalled(other):
                raise Waiting("Queued", f"Waiting for Restore {holder}.", retry_after=1)
            if other and _birth(other) > _birth(self._restore):
                status["phase"] = "Failed"
                raise HangarError(f"Restore {holder} has taken its place. Delete this one.")
            await _set_holder(context, tenant, self._name)
            status["holding"] = True
        ready = condition_of(tenant, names.READY)
        running = context.shared.runtime.status(names.tenant_workload(key_of(tenant))).replicas
        if holder != self._name or ready.get("reason") != names.RESTORING or running:
            if holder == self._name and names.is_stalled(tenant):
                raise Stalled(
                    "TenantBusy",
                    f"Tenant {self._spec.tenant}: {ready['message']}",
                    retry_after=0.2,
                )
            raise Waiting("Writing", f"Stopping tenant {self._spec.tenant}.", retry_after=0.05)

    async def _write(self, tenant: Object, pages: AsyncIterator[Page], revision: int = 0) -> int:
        keys, shared = 0, self._context.shared
        async with (
            shared.data_turns.take(key_of(tenant), f"Restore {self._name}"),
            shared.keyspace(tenant) as (keyspace, account),
            Cipher(shared, tenant) as cipher,
        ):
            held = shared.tenants.get(key_of(tenant))
            if annotations_of(held).get(names.RESTORE_ANNOTATION) != self._name:
                raise Waiting("Queued", "Another restore has begun.", retry_after=0)
            behind = await keyspace.revision() < revision
            await keyspace.clear()
            if behind:  # It was wiped, and clients have seen more than the archive.
                await keyspace.advance_to(revision + min(revision, _MAX_LEAD))
            async for page in pages:
                await keyspace.write(await cipher.sealed(page, account.key_prefix))
                keys += len(page)
            await keyspace.advance_to(0)
        return keys


def _birth(restore: Object) -> tuple[str, str]:
    return restore["metadata"]["creationTimestamp"], restore["metadata"]["name"]
