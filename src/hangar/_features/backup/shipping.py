"""Between a schedule's archives, writes the tenant's changes beside the last one."""

from dataclasses import dataclass, field

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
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
    hub: HubClient
    archives: Archives
    journals: Journals
    _tenants: dict[str, str] = field(default_factory=dict)
    _drained: dict[str, int] = field(default_factory=dict)
    """The schedules whose tenants have not run since their last shipment, and how many operations
    those had had by then."""

    async def end(self, key: str) -> None:
        """So that the journal no longer keeps the state that was last shipped."""
        if tenant := self.hub.tenant(self._tenants.get(key, "")):
            await past.end_shipping(self.journals, tenant, key.partition("/")[2])
        self._tenants.pop(key, None)
        self._drained.pop(key, None)

    async def ship(self, schedule: BackupSchedule, tenant: Tenant, backup: Backup | None) -> None:
        can_change = self.journals.feeds.can_change(tenant)
        self._tenants[schedule.key], operations = tenant.key, self.hub.holds.taken[tenant.key]
        if self._drained.get(schedule.key) == operations and not can_change:
            return
        self._drained.pop(schedule.key, None)
        try:
            with failing(on_any_stall=True):
                condition = await self._ship(schedule, tenant, backup)
        except Waiting as wait:
            schedule.set_condition(Condition.of(SHIPPING, False, wait.reason, str(wait)))
            return
        except Stalled as trouble:
            schedule.set_condition(Condition.of(SHIPPING, False, "ShippingFailed", str(trouble)))
            raise Stalled("ShippingFailed", f"The journal is not shipped. {trouble}") from trouble
        schedule.set_condition(condition)
        if not (can_change or tenant.key in self.hub.holds.holders):
            self._drained[schedule.key] = operations

    def _check_not_restoring(self, key: str) -> None:
        """What a restore has half written is no state to come back to."""
        if (tenant := self.hub.tenant(key)) and tenant.awaited_restore is not None:
            raise Waiting("TenantBusy", f"Waiting for {tenant.held_by}.")

    async def _ship(
        self, schedule: BackupSchedule, tenant: Tenant, backup: Backup | None
    ) -> Condition:
        if not (
            backup and await past.is_shipping(self.journals, tenant, schedule.name, backup.uid)
        ):
            return Condition.of(SHIPPING, False, "NoArchive", "It begins with the next archive.")
        self._check_not_restoring(tenant.key)
        async with past.unshipped(self.journals, tenant, schedule.name, backup.uid) as shipment:
            self._check_not_restoring(tenant.key)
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
