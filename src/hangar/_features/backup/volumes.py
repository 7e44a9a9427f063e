"""The volumes of local nodes, on their way into and out of an archive."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.backup.archive import VOLUMES, Manifest
from hangar._features.nodes.resource import NodeSet
from hangar._runtime.base import NodeHost
from hangar._storage.keyspace import Page, Record
from hangar._support.errors import HangarError, Waiting


@dataclass(eq=False)
class NodeVolumes:
    host: NodeHost
    cluster_id: str
    nodes: list[str]
    staged: int = 0

    async def after(self, pages: AsyncIterator[Page]) -> AsyncIterator[Page]:
        async for page in pages:
            yield page
        async for chunk in self.host.read_volumes(self.cluster_id):
            yield [Record(VOLUMES, chunk)]

    async def stage(self, chunk: bytes) -> None:
        await self.host.stage_volumes(self.cluster_id, self.staged, chunk)
        self.staged += len(chunk)

    async def restore(self) -> None:
        await self.host.restore_volumes(self.cluster_id)


@dataclass(eq=False)
class Volumes:
    hub: HubClient
    host: NodeHost | None

    async def _of(self, tenant: Tenant) -> NodeVolumes | None:
        node_set = self.hub.get(NodeSet, tenant.key)
        if not (self.host and node_set and node_set.status.subnet):
            return None
        await self.host.connect()
        cluster = self.host.clusters.get(node_set.disks)
        return NodeVolumes(self.host, node_set.disks, sorted(cluster.nodes)) if cluster else None

    async def to_save(self, tenant: Tenant) -> NodeVolumes:
        if not ((found := await self._of(tenant)) and found.nodes):
            raise HangarError(f"Tenant {tenant.name} has no local nodes. Leave out the volumes.")
        return found

    async def to_restore(self, tenant: Tenant, manifest: Manifest) -> NodeVolumes | None:
        """Volumes are bound to their nodes, which are named after their tenant."""
        if not (self.host and manifest.nodes and manifest.name == tenant.key):
            return None
        found, node_set = await self._of(tenant), self.hub.get(NodeSet, tenant.key)
        if found and set(found.nodes) >= set(manifest.nodes):
            return found
        count = len(manifest.nodes)
        if (
            node_set
            and node_set.spec.replicas >= count
            and not (tenant.is_stopped or node_set.stall)
        ):
            raise Waiting("WaitingForNodes", "Waiting for the nodes' disks.", retry_after=0.2)
        raise HangarError(
            f"The archive has the volumes of {count} nodes, which tenant {tenant.name} lacks. "
            f"Run `hangar scale {tenant.short_name} --replicas 1 --nodes {count}` first."
        )
