"""What the controllers of backups and restores share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from hangar._api import names
from hangar._api.backup import Place
from hangar._api.etcd.location import Reference
from hangar._controllers import user_secrets
from hangar._controllers.context import Context
from hangar._data.relay import Relay
from hangar._data.stores import Bucket, Directory, Store
from hangar._datastores.base import Account
from hangar._datastores.keyspace import Keyspace
from hangar._kube.informer import Informer
from hangar._kube.objects import Object, beside, conditions_of, dig, is_deleting, key_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import conditions
from hangar._plan.etcd.tasks import S3_KEYS
from hangar._support import clock
from hangar._support.errors import HangarError, NotReady, Stalled, Waiting

FINISHED = ("Complete", "Failed")


class Allowed(NamedTuple):
    """Where archives may be. With the embedded hub, that is anywhere."""

    files: bool = True
    endpoints: Sequence[str] | None = None
    relay: Relay | None = None
    pod: str = ""


class Located(NamedTuple):
    store: Store
    path: str
    uri: str


class BackupContext:
    def __init__(self, shared: Context, allowed: Allowed) -> None:
        self.shared = shared
        self.allowed = allowed
        self.backups = Informer(shared.hub, names.BACKUP)
        self.schedules = Informer(shared.hub, names.BACKUP_SCHEDULE)
        self.restores = Informer(shared.hub, names.RESTORE)
        self.informers = [self.backups, self.schedules, self.restores]

    async def secret(self, resource: Object, name: str, keys: Sequence[str]) -> list[bytes]:
        data = await user_secrets.required(self.shared.hub, beside(resource, name), keys)
        return [data[wanted] for wanted in keys]

    async def passphrase(self, resource: Object, reference: Reference | None) -> bytes | None:
        if not reference:
            return None
        (held,) = await self.secret(resource, reference.name, ["passphrase"])
        if not (passphrase := held.rstrip(b"\r\n")):
            message = (
                f"The passphrase in Secret {beside(resource, reference.name)} is empty. Set it."
            )
            raise Stalled("SecretMissing", message, retry_after=0.5)
        return passphrase

    async def locate(self, resource: Object, place: Place, status: Object) -> Located:
        allowed = self.allowed
        if place.file:
            if not allowed.files:
                raise HangarError("On a cluster the manager opens no files. Use s3.")
            path = Path(place.file.path)
            return Located(Directory(path.parent), path.name, str(path))
        if not (s3 := place.s3):
            if not allowed.relay:
                raise HangarError("A transfer needs the manager to run in a pod. Use s3.")
            status["manager"] = allowed.pod
            uid = resource["metadata"]["uid"]
            if status.get("phase") == "Writing" and not await allowed.relay.has(uid):
                raise HangarError("The upload went with the manager's pod. Restore it again.")
            await allowed.relay.expect(uid)
            return Located(allowed.relay, uid, "the archive")
        if allowed.endpoints is not None and s3.endpoint.rstrip("/") not in allowed.endpoints:
            raise Stalled(
                "EndpointNotAllowed",
                f"The manager may not call {s3.endpoint}. An administrator can list it under "
                "backupEndpoints in the chart.",
                retry_after=30,
            )
        if not s3.key or s3.key.endswith("/"):
            raise HangarError("s3.key must name the archive's file. Correct it.")
        held = await self.secret(resource, s3.credentials_secret_ref.name, S3_KEYS)
        key_id, secret = (value.decode(errors="replace").strip() for value in held)
        bucket = Bucket(
            s3.endpoint, s3.bucket, s3.region, bool(s3.force_path_style), (key_id, secret)
        )
        return Located(bucket, s3.key, f"s3://{s3.bucket}/{s3.key}")

    def tenant(self, resource: Object, name: str) -> Object:
        """Once it has an account, and is not on its way to another."""
        tenant = self.shared.tenants.get(key := beside(resource, name))
        if not tenant or is_deleting(tenant) or not self.shared.manages(tenant):
            raise Stalled(
                "TenantMissing", f"Hangar has no tenant {key}. Create it.", retry_after=0.1
            )
        if not dig(tenant, "status.certificates") or names.is_between_datastores(tenant):
            stalled = names.is_stalled(tenant)
            raise (Stalled if stalled else Waiting)(
                "TenantBusy",
                f"Waiting for tenant {key}: "
                f"{dig(conditions_of(tenant), 'Ready.message', 'It is new.')}",
                retry_after=0.05 if not names.is_between_datastores(tenant) else 1,
            )
        return tenant

    @asynccontextmanager
    async def reading(
        self, resource: Object, name: str
    ) -> AsyncIterator[tuple[Object, Keyspace, Account]]:
        """No restore or migration erases the tenant's data meanwhile."""
        turns, key = self.shared.data_turns, beside(resource, name)
        turns.announce_wait(key, resource)
        async with turns.take(key, f"{resource['kind']} {resource['metadata']['name']}"):
            tenant = self.tenant(resource, name)
            if names.is_being_restored(tenant):
                raise Waiting("TenantBusy", f"Waiting for the restore of {name}.", retry_after=1)
            if names.keeps_more_than_events_elsewhere(tenant):
                raise HangarError(
                    f"Tenant {name} keeps more than events in spec.dataStoreOverrides, which "
                    "a copy would lack. Take snapshots of its datastores instead."
                )
            async with self.shared.keyspace(tenant) as (keyspace, account):
                yield tenant, keyspace, account

    async def run_once(
        self, informer: Informer, resource: Object, work: Callable[[Object], Awaitable[str]]
    ) -> float | None:
        """`work` gets the status, and returns what to say of its success."""
        status, success = {"phase": "Pending"} | resource.get("status", {}), ""
        obstacle: NotReady | None = None
        try:
            with self.shared.hub_refusals():
                success = await work(status)
            status["phase"] = "Complete"
        except (ApiError, Unreachable):
            raise
        except (HangarError, OSError) as error:
            obstacle = _obstacle(error)
            # A restore that has begun to write has nothing to go back to.
            if obstacle.retry_after is None and status["phase"] != "Writing":
                status["phase"] = "Failed"
        if status["phase"] in FINISHED:
            status["completedAt"] = clock.timestamp(clock.now())
        status["conditions"] = conditions.updated(
            resource, conditions.readiness(obstacle, success)
        )
        current = informer.get(key_of(resource))
        if dig(current, "metadata.uid") == resource["metadata"]["uid"]:
            await self.shared.report(informer, current, status)
        if not obstacle or status["phase"] in FINISHED:
            return 0
        if status["phase"] == "Writing" and obstacle.reason == "DataStoreRefused":
            return 30  # Each try writes it all again, which could fill the datastore.
        return 10 if obstacle.retry_after is None else obstacle.retry_after


def _obstacle(error: Exception) -> NotReady:
    if isinstance(error, OSError):
        return Stalled(
            "Failed", f"{error.filename or 'The archive'}: {error.strerror}. Mend that."
        )
    return error if isinstance(error, NotReady) else Stalled("Failed", str(error))
