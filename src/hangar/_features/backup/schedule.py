"""The BackupSchedule reconciler."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from hangar._api import names
from hangar._api.job import COMPLETE
from hangar._api.tenant import Tenant
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._controller.schedule import Schedule
from hangar._controller.watches import Watch, watches
from hangar._features.backup.resource import (
    SCHEDULE_ANNOTATION,
    Backup,
    BackupSchedule,
    BackupSpec,
)
from hangar._features.backup.shipping import SHIP_SECONDS, SHIPPING, Shipper
from hangar._kube.model import ObjectMeta
from hangar._support.errors import NotReady, Stalled

_RESYNC_SECONDS = 60


def _backup(resource: BackupSchedule, metadata: ObjectMeta) -> Backup:
    spec, file = BackupSpec.parse(resource.spec.to_dict()), f"{metadata.name}.hangar"
    if place := spec.destination.file:
        place.path = f"{place.path.rstrip('/')}/{file}"
    if s3 := spec.destination.s3:
        s3.key = f"{(s3.key or '').rstrip('/')}/{file}".lstrip("/")
    return Backup(replace(metadata, annotations={SCHEDULE_ANNOTATION: resource.name}), spec)


@dataclass(eq=False)
class BackupScheduleReconciler(StatusReconciler[BackupSchedule]):
    kind = BackupSchedule

    shipper: Shipper

    def watches(self) -> Iterable[Watch]:
        yield watches(
            Backup, lambda backup: [backup.beside(backup.annotations.get(SCHEDULE_ANNOTATION, ""))]
        )

    async def forget(self, key: str) -> None:
        await self.shipper.end(key)

    async def reconcile(self, resource: BackupSchedule) -> Result:
        spec, key = resource.spec, resource.beside(resource.spec.tenant)
        # By the tenant's UID too: an empty namesake must not push out the old one's backups.
        uid = tenant.uid if (tenant := self.hub.get(Tenant, key)) else ""
        schedule = Schedule(self.hub, Backup, resource, {f"{names.HANGAR}/tenant-uid": uid})
        complete = [one for one in schedule.jobs if one.phase == COMPLETE]
        resource.status.last_success_at = max(
            (one.status.completed_at for one in complete), default=""
        )
        try:
            tenant = self.hub.settled_tenant(key)
        except NotReady as obstacle:
            obstacle.retry_after = 2
            raise
        due = await schedule.keep(spec.schedule, spec.keep, partial(_backup, resource))
        self.requeue(resource.key, min(due, _RESYNC_SECONDS))
        if spec.ship_journal:
            self.requeue(resource.key, SHIP_SECONDS)
            await self.shipper.ship(resource, tenant, complete[-1] if complete else None)
        else:
            resource.remove_condition(SHIPPING)
            await self.shipper.end(resource.key)
        if (latest := schedule.latest) and latest.stall:
            raise Stalled(latest.reason, f"Backup {latest.key}: {latest.message}")
        return Result("It keeps its schedule.")
