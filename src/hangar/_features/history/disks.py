"""The part of a checkpoint that is on local nodes: their volumes and their images."""

from pathlib import Path

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.history.plan.head import Mark
from hangar._features.nodes.resource import Image, NodeSet
from hangar._runtime.base import NodeHost
from hangar._support.errors import BadInput, Stalled, Waiting


class Disks:
    def __init__(self, hub: HubClient, host: NodeHost | None) -> None:
        self._hub = hub
        self._host = host

    async def _nodes_of(self, tenant: Tenant) -> tuple[NodeSet, NodeHost] | None:
        node_set = self._hub.get(NodeSet, tenant.key)
        if not (self._host and node_set and node_set.status.subnet):
            return None
        await self._host.connect()
        return (node_set, self._host) if node_set.disks in self._host.clusters else None

    async def save(self, tenant: Tenant, mark: Mark) -> None:
        if found := await self._nodes_of(tenant):
            node_set, host = found
            mark.nodes = sorted(host.clusters[node_set.disks].nodes)
            mark.images = [image.to_dict() for image in node_set.spec.images]
            await host.save_disks(node_set.disks, mark.uid)

    async def erase(self, tenant: Tenant, uid: str) -> None:
        if found := await self._nodes_of(tenant):
            node_set, host = found
            await host.erase_saved_disks(node_set.disks, uid)

    async def check(self, tenant: Tenant, mark: Mark) -> None:
        found = await self._nodes_of(tenant) if mark.nodes else None
        cluster = found and found[1].clusters[found[0].disks]
        if missing := [name for name in mark.nodes if not (cluster and name in cluster.nodes)]:
            raise BadInput(
                f"The checkpoint has the disk of node {missing[0]}, which is gone. Run "
                f"`hangar scale {tenant.short_name} --nodes {len(mark.nodes)}` first."
            )
        if cluster and mark.uid not in cluster.saved:
            raise BadInput(
                "The checkpoint's disks went with the tenant's former nodes. To get its objects "
                "back all the same, use --only."
            )

    async def switch_off(self, tenant: Tenant, mark: Mark) -> None:
        """A kubelet that has just ended a pod would report it as failed when it is back."""
        if mark.nodes and (found := await self._nodes_of(tenant)):
            node_set, host = found
            await host.switch_off(node_set.disks, mark.uid)

    async def restore(self, tenant: Tenant, mark: Mark) -> None:
        """The nodes start again, as after a loss of power at the moment of the checkpoint."""
        if not (found := await self._nodes_of(tenant)):
            return
        node_set, host = found
        # An archive that has been replaced is gone, but the saved disks have its images.
        images = [image for image in map(Image.parse, mark.images) if Path(image.path).exists()]
        if later := [image.path for image in node_set.spec.images if image not in images]:
            kept = [image.to_dict() for image in node_set.spec.images if image in images]
            node_set = await self._hub.patch(
                node_set, {"spec": {"images": kept}}, if_unchanged=True
            )
            host.erase_images(tenant.key, later)
        if node_set.status.observed_generation != node_set.metadata.generation:
            raise Waiting("RestoringDisks", "Waiting for the NodeSet.", retry_after=0.05)
        await host.restore_disks(node_set.disks, mark.uid)

    async def await_nodes(self, tenant: Tenant) -> None:
        if tenant.is_stopped or not (found := await self._nodes_of(tenant)):
            return
        node_set, host = found
        boots = {node.boot_id for node in host.clusters[node_set.disks].nodes.values()}
        if not (node_set.is_ready and boots == {node.boot_id for node in node_set.status.nodes}):
            if node_set.stall:
                raise Stalled("NodesStalled", node_set.message, retry_after=1)
            raise Waiting("Restarting", "Restarting the nodes.", retry_after=0.1)
