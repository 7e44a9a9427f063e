"""Where the archives of Backups and Restores may be, and how the manager opens them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hangar._api.common import S3, S3_KEYS
from hangar._controller.hub import HubClient
from hangar._features.backup import archive
from hangar._features.backup.resource import Backup, Destination, Restore
from hangar._storage.relay import Relay
from hangar._storage.stores import Bucket, Directory, Store
from hangar._support.errors import HangarError, Stalled

RELAY_PORT = 8082


class Located(NamedTuple):
    store: Store
    path: str
    uri: str

    async def author(self) -> str | None:
        """The UID of the Backup that wrote it. Empty for no file, and None if it is no archive."""
        exists = await self.store.has(self.path)
        return await archive.author_of(self.store.read(self.path)) if exists else ""


@dataclass(eq=False)
class Archives:
    """With the embedded hub, they may be anywhere. On a cluster the administrator decides."""

    hub: HubClient
    allows_files: bool = True
    endpoints: Sequence[str] | None = None
    relay: Relay | None = None
    pod: str = ""

    async def passphrase(self, job: Backup | Restore) -> bytes | None:
        if not (reference := job.spec.passphrase_secret_ref):
            return None
        data = await self.hub.secret_data(key := job.beside(reference.name), ["passphrase"])
        if not (passphrase := data["passphrase"].rstrip(b"\r\n")):
            message = f"The passphrase in Secret {key} is empty. Set it."
            raise Stalled("SecretMissing", message, retry_after=0.5)
        return passphrase

    async def locate(self, job: Backup | Restore, place: Destination) -> Located:
        if place.s3:
            return await self._in_s3(job, place.s3)
        if place.file:
            if not self.allows_files:
                raise HangarError("On a cluster the manager opens no files. Use s3.")
            path = Path(place.file.path)
            return Located(Directory(path.parent), path.name, str(path))
        if not self.relay:
            raise HangarError("A transfer needs the manager to run in a pod. Use s3.")
        job.status.manager = self.pod
        if job.phase == "Writing" and not await self.relay.has(job.uid):
            raise HangarError("The upload went with the manager's pod. Restore it again.")
        await self.relay.expect(job.uid)
        return Located(self.relay, job.uid, "the archive")

    async def _in_s3(self, job: Backup | Restore, s3: S3) -> Located:
        if self.endpoints is not None and s3.endpoint.rstrip("/") not in self.endpoints:
            raise Stalled(
                "EndpointNotAllowed",
                f"The manager may not call {s3.endpoint}. An administrator can list it under "
                "backupEndpoints in the chart.",
                retry_after=30,
            )
        if not s3.key or s3.key.endswith("/"):
            raise HangarError("s3.key must name the archive's file. Correct it.")
        keys = await self.hub.secret_data(job.beside(s3.credentials_secret_ref.name), S3_KEYS)
        bucket = Bucket(s3.endpoint, s3.bucket, s3.region, bool(s3.force_path_style), keys)
        return Located(bucket, s3.key, f"s3://{s3.bucket}/{s3.key}")
