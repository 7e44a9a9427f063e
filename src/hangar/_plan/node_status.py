"""What the helper and the tenant say of nodes, and the NodeSet's status that follows."""

from collections.abc import Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._kube.objects import Object, condition_of, conditions_of, dig, is_true
from hangar._local_cluster import Cluster, ClusterStatus, Node, NodeStatus
from hangar._plan import conditions
from hangar._support.errors import NotReady, Stalled, Waiting


class Observed(NamedTuple):
    number: int
    name: str
    address: str
    host: NodeStatus | None
    """Nothing if it has no disk."""
    resource: Object
    """Its Node, if the tenant answers and has one."""
    recorded: Object
    """What the NodeSet's status has of it."""

    @property
    def pod_ranges(self) -> list[str]:
        return list(dig(self.resource, "spec.podCIDRs") or self.recorded.get("podCIDRs", []))

    @property
    def failure(self) -> str | None:
        return self.host.failure if self.host else None

    def is_outdated(self, wanted: Node) -> bool:
        return bool(
            self.host and self.host.boot_id and self.host.boot_revision != wanted.boot.revision
        )

    def is_up(self, needs_ready: bool = True) -> bool:
        """A Node stays Ready for a while after its kubelet is gone, so the boot has to match."""
        reported = dig(self.resource, "status.nodeInfo.bootID")
        current = bool(self.host and reported and self.host.boot_id == reported)
        return current and (is_true(self.resource, names.READY) or not needs_ready)

    def summary(self) -> Object:
        known = {
            "version": dig(self.resource, "status.nodeInfo.kubeletVersion")
            or self.recorded.get("version"),
            "bootID": self.host and self.host.boot_id,
            "podCIDRs": self.pod_ranges,
        }
        return {"name": self.name, "address": self.address, "ready": self.is_up()} | {
            field: value for field, value in known.items() if value
        }


def at_rest(summary: Object) -> Object:
    return {field: value for field, value in summary.items() if field != "bootID"} | {
        "ready": False
    }


def was_at_rest(node_set: Object) -> bool:
    reason = dig(conditions_of(node_set), f"{names.READY}.reason")
    return reason in (names.STOPPED, "NoTenant") or (
        reason == names.READY and not dig(node_set, "status.nodes")
    )


def _lack(cluster: Cluster, node: Observed, needs_ready: bool) -> str | None:
    host = node.host or NodeStatus()
    if not host.boot_id:
        return "to start"
    if not set(cluster.images) <= set(host.images):
        return "to import its images"
    if not host.joined:
        return "to join"
    if needs_ready and not node.pod_ranges:
        return "to get a pod range from the controller-manager"
    if not node.is_up(needs_ready):
        return "to become Ready"
    return None


def obstacle(
    key: str, cluster: Cluster, status: ClusterStatus, nodes: Sequence[Observed], needs_ready: bool
) -> NotReady | None:
    """What these nodes still lack, if anything."""
    if status.failure:
        return Stalled("NodeFailing", f"{status.failure} (`hangar logs --system nodes` has more).")
    for node in nodes:
        if node.failure:
            advice = f"`hangar logs {key} kubelet` or `containerd` has more"
            if node.failure.startswith("cannot import"):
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


def for_tenant(tenant: Object) -> NotReady:
    if stalled := condition_of(tenant, names.STALLED):
        return Stalled("TenantStalled", f"The tenant is stalled: {stalled['message']}")
    return Waiting("Starting", "Waiting for the control plane.")


def finish(resource: Object, tenant: Object, status: Object, cause: NotReady | None) -> Object:
    nodes = status.get("nodes", [])
    success = f"{len(nodes)} node{' is' if len(nodes) == 1 else 's are'} running."
    return status | {
        "observedGeneration": resource["metadata"]["generation"],
        "tenantGeneration": dig(tenant, "metadata.generation", 0),
        "replicas": len(nodes),
        "readyReplicas": sum(node["ready"] for node in nodes),
        "conditions": conditions.updated(resource, conditions.readiness(cause, success)),
    }
