"""The Backup controller."""

from functools import partial

from hangar._api import names
from hangar._api.backup import BackupSpec
from hangar._controllers.backup.context import FINISHED, BackupContext, Located
from hangar._data import archive
from hangar._kube.objects import SECRET, Object, annotations_of, dig, key_of, secret_data
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions, credentials
from hangar._support import clock
from hangar._support.errors import HangarError


async def _author(place: Located) -> str | None:
    return await archive.author_of(place.store.read(place.path))


class BackupController:
    def __init__(self, context: BackupContext) -> None:
        self.queue = WorkQueue("backup", self.reconcile)
        self._context = context
        context.shared.wake(self.queue.add, context.backups)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        if not (backup := context.backups.get(key)):
            return None
        if dig(backup, "status.phase") not in FINISHED:
            return await context.run_once(context.backups, backup, partial(self._take, backup))
        return (
            await self._expire(backup)
            if names.EXPIRED_ANNOTATION in annotations_of(backup)
            else None
        )

    async def _take(self, backup: Object, status: Object) -> str:
        context, spec, uid = (
            self._context,
            BackupSpec.model_validate(backup["spec"]),
            backup["metadata"]["uid"],
        )
        context.tenant(backup, spec.tenant)
        writer = archive.Writer(uid, await context.passphrase(backup, spec.passphrase_secret_ref))
        place = await context.locate(backup, spec.destination, status)
        async with context.reading(backup, spec.tenant) as (tenant, keyspace, account):
            if await place.store.has(place.path) and await _author(place) != uid:
                raise HangarError(f"{place.uri} exists. Choose another name, or delete it.")
            revision = await keyspace.revision()
            ring = context.shared.keyrings.of(key_of(tenant))  # Later, so that it lacks no key.
            manifest = archive.Manifest(
                kind="tenant",
                name=key_of(tenant),
                taken_at=clock.timestamp(clock.now()),
                prefix=account.key_prefix,
                spec=tenant["spec"],
                annotations={
                    n: v
                    for n, v in annotations_of(tenant).items()
                    if n in names.BACKED_UP_ANNOTATIONS
                },
                secrets={part: await self._root(tenant, part) for part in credentials.ROOTS},
                revision=revision,
                encryption=ring.as_spec(context.shared.encryptions.get(key_of(tenant)))
                if ring
                else {},
                encryption_keys=[key.without_credentials() for key in ring.keys] if ring else [],
            )
            await place.store.write(
                place.path, writer.stream(manifest, keyspace.pages(manifest.revision))
            )
        status.update(uri=place.uri, revision=manifest.revision, checksum=writer.checksum)
        status.update(keys=writer.keys, sizeBytes=writer.size)
        return f"Saved {writer.keys} keys in {place.uri}."

    async def _root(self, tenant: Object, part: str) -> credentials.Data:
        secret = await self._context.shared.hub.get(SECRET, key := f"{key_of(tenant)}-{part}")
        try:
            return credentials.ROOTS[part].complete(secret_data(secret))
        except ValueError as error:
            raise HangarError(f"Secret {key} is unusable: {error}. Mend it first.") from error

    async def _expire(self, backup: Object) -> float | None:
        """The file goes first, so that none is left that nothing lists."""
        context, uid = self._context, backup["metadata"]["uid"]
        try:
            if backup["status"]["phase"] == "Complete":
                destination = BackupSpec.model_validate(backup["spec"]).destination
                place = await context.locate(backup, destination, {})
                if await place.store.has(place.path) and await _author(place) == uid:
                    await place.store.erase(place.path)
        except (HangarError, OSError) as error:
            listed = conditions.updated(
                backup, {"Erased": conditions.Finding(False, "NotErased", str(error))}
            )
            await context.shared.report(
                context.backups, backup, backup["status"] | {"conditions": listed}
            )
            return 60
        await context.shared.hub.delete(names.BACKUP, key_of(backup), uid)
        return None
