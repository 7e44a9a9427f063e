"""The Restore reconciler. It either completes, or leaves the tenant with what it had.

    Pending -> Writing -> Complete
       |          `--> RollingBack --.
       `-----------------------------`-> Failed

Pending verifies the source. Writing stops the tenant, retains its data and replaces it.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from hangar._api.job import COMPLETE, FAILED, PENDING
from hangar._api.tenant import RESTORING, Tenant
from hangar._controller.job import JobOperation, JobReconciler
from hangar._controller.operation import Step, failing
from hangar._controller.reconciler import Result
from hangar._features.backup import applied, rollback
from hangar._features.backup.archives import Archives
from hangar._features.backup.resource import Restore
from hangar._features.backup.sources import FromArchive, FromTenant, Source
from hangar._features.backup.volumes import Volumes
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.history.journals import Journals
from hangar._features.retention.plan import name_for
from hangar._features.retention.resource import RetainedTenant
from hangar._features.tenant.credentials import RETENTION_FINALIZER
from hangar._kube.model import READY
from hangar._runtime.base import Runtime
from hangar._storage.base import DataStoreRefused
from hangar._support.errors import Failed, Stalled, Waiting


@dataclass(eq=False)
class RestoreReconciler(JobReconciler[Restore]):
    kind = Restore

    runtime: Runtime
    archives: Archives
    datastores: DataStores
    keyrings: Keyrings
    journals: Journals
    volumes: Volumes

    def operation(self, restore: Restore) -> "RunRestore":
        return RunRestore(
            self.hub,
            restore,
            self.runtime,
            self.archives,
            self.datastores,
            self.keyrings,
            self.journals,
            self.volumes,
        )

    async def reconcile(self, restore: Restore) -> Result:
        """One that is deleted halfway first puts back what it has replaced. So it has a finalizer,
        though only until it has finished."""
        if restore.is_deleting and restore.phase == PENDING:
            await self.clean_up(restore)
            return Result()
        if not (restore.is_finished or restore.is_deleting):
            restore.metadata = (
                await self.hub.set_finalizer(restore, RETENTION_FINALIZER, present=True)
            ).metadata
        return await super().reconcile(restore)

    async def clean_up(self, restore: Restore) -> None:
        if self.archives.relay:
            await self.archives.relay.erase(restore.uid)
        tenant = self.hub.tenant(restore.beside(restore.spec.tenant))
        if tenant and tenant.uid == restore.status.tenant_uid:
            if restore.phase == COMPLETE:
                await applied.add(self.hub, tenant, restore)  # The tenant then lets itself go.
            elif restore.status.resumes and tenant.awaited_restore == restore.name:
                await applied.set_holder(self.hub, tenant, None)
        await self.hub.set_finalizer(restore, RETENTION_FINALIZER, present=False)


@contextmanager
def _retrying() -> Iterator[None]:
    """For work that has nothing to go back to, and so must not fail for good."""
    try:
        with failing():
            yield
    except DataStoreRefused as refusal:
        refusal.retry_after = 30  # Each try writes it all again, which could fill the datastore.
        raise
    except Failed as failure:
        raise Stalled(failure.reason, str(failure)) from failure


def _must_be_awaited(other: Restore) -> bool:
    """Only one that is stuck, and has nothing to put back, gives way to another."""
    if other.is_finished:
        return other.phase == COMPLETE or other.status.resumes  # It is letting go.
    return other.phase != PENDING and bool(other.status.retained_tenant or not other.stall)


@dataclass(eq=False)
class RunRestore(JobOperation[Restore]):
    undo = {PENDING: FAILED, "Writing": "RollingBack"}

    runtime: Runtime
    archives: Archives
    datastores: DataStores
    keyrings: Keyrings
    journals: Journals
    volumes: Volumes

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._verify, "Writing": self._write, "RollingBack": self._roll_back}

    def describe(self, phase: str) -> str:
        name, status = self.job.spec.tenant, self.job.status
        if phase == "Writing":
            return f"Stopping tenant {name}."
        if phase == "RollingBack":
            return f"Putting back what the tenant had. {status.failure}"
        if status.keys is None:
            return (
                f"It was applied to tenant {name} before, so nothing was done. To restore again, "
                "create a Restore with another name."
            )
        return f"Wrote {status.keys} keys into tenant {name}."

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        if phase == "RollingBack":
            self.job.status.failure = str(failure)
        await super().store(phase, failure)

    @property
    def _key(self) -> str:
        return self.job.beside(self.job.spec.tenant)

    @property
    def _source(self) -> Source:
        if self.job.spec.source.tenant:
            return FromTenant(self, self.job, self.datastores, self.keyrings, self.journals)
        return FromArchive(
            self, self.job, self.datastores, self.keyrings, self.archives, self.volumes
        )

    async def _verify(self) -> str:
        restore, tenant = self.job, self.hub.settled_tenant(self._key)
        if not (is_applied := applied.has(self.hub, tenant, restore)):
            with failing():
                await self._source.verify(tenant)
            await applied.forget(self.hub, tenant, restore.name)
            restore.status.resumes = tenant.awaited_restore != restore.name
        restore.status.tenant_uid = tenant.uid
        return COMPLETE if is_applied else "Writing"

    async def _same_tenant(self) -> Tenant | None:
        tenant = self.hub.get(Tenant, self._key)
        if tenant and tenant.uid == self.job.status.tenant_uid and not tenant.is_deleting:
            return tenant
        await self.fail(
            f"Tenant {self.job.spec.tenant} was deleted meanwhile. Create another Restore."
        )
        return None

    async def _write(self) -> str | None:
        restore, status = self.job, self.job.status
        if not await self._same_tenant():
            return None
        if restore.is_deleting:
            raise Failed(FAILED, "The Restore was deleted.")
        tenant = self.hub.settled_tenant(self._key)
        if superseded := await self._take_hold(tenant):
            await self.fail(f"{superseded} has taken its place. Delete this one.")
            return None
        self._await_stop(tenant)
        if status.retained_tenant is None:
            with failing(on_any_stall=True):
                async with self.hold(tenant.key):
                    status.retained_tenant = await rollback.save(self.datastores, tenant, restore)
            await self.progress(Waiting("Writing", f"Writing into tenant {tenant.name}."))
        with failing(on_any_stall=True) if status.retained_tenant else _retrying():
            status.keys = await self._source.write_into(tenant)
        return COMPLETE

    async def _take_hold(self, tenant: Tenant) -> str | None:
        """Annotates the tenant, which then stops. Returns what has superseded this, if any."""
        restore, status, holder = self.job, self.job.status, tenant.awaited_restore
        if holder != restore.name:
            if status.holding:
                return "Another restore"
            other = self.hub.get(Restore, restore.beside(holder or ""))
            # Otherwise it held the tenant before that was deleted and undeleted.
            if other and other.status.tenant_uid in ("", tenant.uid):
                if _must_be_awaited(other):
                    raise Waiting("Queued", f"Waiting for Restore {holder}.", retry_after=1)
                if (other.created_at, other.name) > (restore.created_at, restore.name):
                    return f"Restore {holder}"
            if holder and status.resumes:  # What the other has left may be half a tenant.
                status.resumes = False
                await self.progress(Waiting("Writing", f"Taking the place of Restore {holder}."))
            await applied.set_holder(self.hub, tenant, restore.name)
        status.holding = True
        return None

    def _await_stop(self, tenant: Tenant) -> None:
        is_ours, ready = tenant.awaited_restore == self.job.name, tenant.condition(READY)
        running = self.runtime.status(tenant.workload_name).replicas
        if is_ours and tenant.stall:
            raise Stalled("TenantBusy", f"Tenant {tenant.name}: {tenant.message}", retry_after=0.2)
        if running or not (is_ours and ready and ready.reason == RESTORING):
            raise Waiting("Writing", self.describe("Writing"), retry_after=0.05)

    async def _roll_back(self) -> None:
        restore, status = self.job, self.job.status
        if not (tenant := await self._same_tenant()):
            return
        outcome = f"Tenant {tenant.name} has what it had."
        retained = self.hub.get(RetainedTenant, name_for(tenant, restore.uid))
        if tenant.awaited_restore == restore.name:
            with _retrying():
                async with self.hold(tenant.key):
                    if status.retained_tenant and retained:
                        await rollback.put_back(self.datastores, tenant, retained)
                    elif status.retained_tenant is not None or not await rollback.has_data(
                        self.datastores, tenant
                    ):
                        status.resumes = False
                        outcome = f"Tenant {tenant.name} stays stopped until a restore succeeds."
            await self.hub.delete(retained)  # It goes once the tenant is let go.
        await self.fail(f"{status.failure} {outcome}")
