"""The RetainedTenant reconciler. It undeletes one, or erases it when its time has come."""

from dataclasses import dataclass
from datetime import datetime

from hangar._api.job import COMPLETE
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.nodes.resource import NodeSet
from hangar._features.retention import accounts, records
from hangar._features.retention.resource import RetainedTenant
from hangar._features.retention.undelete import Undelete, is_undeleting
from hangar._features.tenant.credentials import RETENTION_FINALIZER
from hangar._kube.models import Secret
from hangar._runtime.base import NodeHost
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting

_RESYNC_SECONDS = 600
"""Timers stand still while a laptop sleeps."""


def is_in_use(hub: HubClient, retained: RetainedTenant) -> bool:
    """By a deletion, a restore or an undelete that has not ended."""
    if not (tenant := hub.get(Tenant, retained.spec.tenant)):
        return False
    is_owner = tenant.uid == retained.spec.account.owner
    return is_owner or retained.precedes_restore_of(tenant) or is_undeleting(tenant, retained)


@dataclass(eq=False)
class RetainedTenantReconciler(StatusReconciler[RetainedTenant]):
    kind = RetainedTenant
    finalizer = RETENTION_FINALIZER

    datastores: DataStores
    keyrings: Keyrings
    nodes: NodeHost | None

    def is_in_shard(self, name: str) -> bool:
        retained = self.hub.get(RetainedTenant, name)
        return bool(retained and accounts.is_in_shard(self.hub, retained))

    def is_needed(self, retained: RetainedTenant) -> bool:
        return is_in_use(self.hub, retained)

    async def reconcile(self, retained: RetainedTenant) -> Result:
        undelete = Undelete(self.hub, self.datastores, self.keyrings, retained)
        if undelete.phase != COMPLETE:
            async with accounts.locked(self.hub, retained.name):
                await undelete.run()
            return Result(requeue_after=0)
        left = (datetime.fromisoformat(retained.spec.expires_at) - clock.now()).total_seconds()
        if left > 0 and not retained.is_deleting:
            return Result(
                f"It is kept until {retained.spec.expires_at}.", min(left, _RESYNC_SECONDS)
            )
        if is_in_use(self.hub, retained):
            message = f"Waiting for tenant {retained.spec.tenant}, which still needs it."
            raise Waiting("InUse", message, retry_after=0.5)
        await self.hub.delete(retained)
        return Result()

    async def finalize(self, retained: RetainedTenant) -> None:
        try:
            await accounts.erase(self.datastores, retained, retained.spec.data_stores)
        except Stalled as trouble:
            message = f"It cannot be erased yet. {trouble} If that is gone for good, delete it."
            raise Stalled(trouble.reason, message, retry_after=5) from trouble
        disks, used = retained.spec.disks, [one.disks for one in self.hub.list(NodeSet)]
        if self.nodes and disks and disks not in used:
            await self.nodes.connect()
            await self.nodes.erase(disks)
        await self.hub.client.delete(Secret.KIND, records.secret_key(self.hub, retained.name))

    async def report(self, retained: RetainedTenant, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):
            self.requeue(retained.name, 5)
        await super().report(retained, outcome)
