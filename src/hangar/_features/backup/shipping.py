"""Between a schedule's archives, writes the tenant's changes beside the last one."""

from dataclasses import dataclass, field

from hangar._api.tenant import Tenant
from hangar._controller.operation import failing
from hangar._features.backup import archive
from hangar._features.backup.archives import Archives
from hangar._features.backup.manifests import manifest_of
from hangar._features.backup.resource import Backup, BackupSchedule
from hangar._features.backup.series import Series, path_of
from hangar._features.history import past
from hangar._features.history.journals import Journals
from hangar._kube.model import Condition
from hangar._support.errors import Stalled, Waiting

SHIPPING = "Shipping"
SHIP_SECONDS = 10


@dataclass(eq=False)
class Shipper:
    archives: Archives
    journals: Journals
    _drained: set[str] = field(default_factory=set)
    """The schedules whose tenants have not run since their last shipment."""

    async def ship(self, schedule: BackupSchedule, tenant: Tenant, backup: Backup | None) -> None:
        can_change = self.journals.feeds.can_change(tenant)
        if schedule.uid in self._drained and not can_change:
            return
        self._drained.discard(schedule.uid)
        try:
            with failing(on_any_stall=True):
                condition = await self._ship(schedule, tenant, backup)
        except Waiting:
            return
        except Stalled as trouble:
            schedule.set_condition(Condition.of(SHIPPING, False, "ShippingFailed", str(trouble)))
            raise Stalled("ShippingFailed", f"The journal is not shipped. {trouble}") from trouble
        schedule.set_condition(condition)
        self._drained.update([schedule.uid] * (not can_change))

    async def _ship(
        self, schedule: BackupSchedule, tenant: Tenant, backup: Backup | None
    ) -> Condition:
        if not (
            backup and await past.is_shipping(self.journals, tenant, schedule.name, backup.uid)
        ):
            return Condition.of(SHIPPING, False, "NoArchive", "It begins with the next archive.")
        async with past.unshipped(self.journals, tenant, schedule.name, backup.uid) as shipment:
            if shipment:
                await self._write(tenant, backup, shipment)
        return Condition.of(SHIPPING, True, SHIPPING, f"The changes follow {backup.status.uri}.")

    async def _write(self, tenant: Tenant, backup: Backup, shipment: past.Shipment) -> None:
        place = await self.archives.locate(backup, backup.spec.destination)
        number = await Series(*place, None).next_number(shipment.mark.shipped)
        keyrings = self.journals.keyrings
        manifest = await manifest_of(keyrings, tenant, shipment.account, shipment.revision)
        manifest.kind, manifest.number, manifest.taken_at = "journal", number, shipment.taken_at
        writer = archive.Writer(backup.uid, await self.archives.passphrase(backup))
        await place.store.write(
            path_of(place.path, number), writer.stream(manifest, shipment.pages)
        )
        shipment.mark.shipped = number
