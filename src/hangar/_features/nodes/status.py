"""What the helper and the tenant say of nodes, and the NodeSet's status that follows."""

from collections.abc import Sequence
from typing import NamedTuple

from hangar import _local_cluster as local
from hangar._api.tenant import STOPPED, Tenant
from hangar._features.nodes.resource import FailedImage, NodeSet, NodeSummary
from hangar._kube.model import READY
from hangar._kube.models import Node
from hangar._support.errors import NotReady, Stalled, Waiting


def is_ready(node: Node | None) -> bool:
    conditions = node.status.conditions if node else []
    return any((one.type, one.status) == (READY, "True") for one in conditions)


class Observed(NamedTuple):
    number: int
    name: str
    address: str
    host: local.NodeStatus | None
    """None if it has no disk."""
    resource: Node | None
    """None unless the tenant answers, and has it."""
    recorded: NodeSummary | None

    @property
    def pod_ranges(self) -> list[str]:
        given = self.resource.spec.pod_cidrs if self.resource else []
        return given or (self.recorded.pod_cidrs if self.recorded else [])

    @property
    def failure(self) -> str | None:
        return self.host.failure if self.host else None

    @property
    def failed_image(self) -> FailedImage | None:
        path = self.host and self.host.failed_image
        return FailedImage(path, self.failure or "") if path else None

    def is_outdated(self, wanted: local.Node) -> bool:
        return bool(
            self.host and self.host.boot_id and self.host.boot_revision != wanted.boot.revision
        )

    def is_up(self, needs_ready: bool = True) -> bool:
        """A Node stays Ready for a while after its kubelet is gone, so the boot has to match."""
        reported = self.resource and self.resource.status.node_info.boot_id
        current = bool(self.host and reported and self.host.boot_id == reported)
        return current and (is_ready(self.resource) or not needs_ready)

    def summary(self) -> NodeSummary:
        version = self.resource and self.resource.status.node_info.kubelet_version
        version = version or (self.recorded.version if self.recorded else "")
        boot_id = self.host.boot_id if self.host else ""
        return NodeSummary(
            self.name, self.address, self.is_up(), version, boot_id, self.pod_ranges
        )


def was_at_rest(node_set: NodeSet) -> bool:
    return node_set.reason in (STOPPED, "NoTenant") or (
        node_set.reason == READY and not node_set.status.nodes
    )


def _lack(cluster: local.Cluster, node: Observed, needs_ready: bool) -> str | None:
    host = node.host or local.NodeStatus()
    if not host.boot_id:
        return "to start"
    if not set(cluster.images) <= set(host.images):
        return "to import its images"
    if not host.joined:
        return "to join"
    wanted = next((one for one in cluster.nodes if one.name == node.name), None)
    if wanted and wanted.requests_serving_certificate and not host.serves:
        return "to get its serving certificate"
    if needs_ready and not node.pod_ranges:
        return "to get a pod range from the controller-manager"
    if not node.is_up(needs_ready):
        return "to become Ready"
    return None


def obstacle(
    key: str,
    cluster: local.Cluster,
    status: local.ClusterStatus,
    nodes: Sequence[Observed],
    needs_ready: bool,
) -> NotReady | None:
    """What these nodes still lack, if anything."""
    if status.failure:
        return Stalled("NodeFailing", f"{status.failure} (`hangar logs --system nodes` has more).")
    for node in nodes:
        if node.failure:
            advice = f"`hangar logs {key} kubelet` or `containerd` has more"
            if node.failed_image:
                advice = "`hangar load` that image again"
            return Stalled("NodeFailing", f"On {node.name}, {node.failure} ({advice}).")
    for node in nodes:
        if lack := _lack(cluster, node, needs_ready):
            return Waiting("Starting", f"Waiting for {node.name} {lack}.")
    if status.applied != cluster.revision:
        return Waiting("Starting", "Waiting for the node helper.")
    for node in nodes:
        if cluster.dns_check and node.host and not node.host.resolves:
            return Waiting("Starting", f"Waiting for cluster DNS to answer {node.name}.")
    return None


def for_tenant(tenant: Tenant) -> NotReady:
    if tenant.stall:
        return Stalled("TenantStalled", f"The tenant is stalled: {tenant.message}")
    return Waiting("Starting", "Waiting for the control plane.")
