"""The Nodes and Leases of simulated nodes."""

from ipaddress import IPv4Address

from hangar._api import names
from hangar._binaries.catalog import KWOK
from hangar._features.simulated_nodes.resource import SIMULATED_LABEL, ZONE_LABEL, SimulatedNodes
from hangar._features.tenant.config import TenantConfig
from hangar._kube import objects
from hangar._kube.merge import merged
from hangar._kube.models import Node
from hangar._kube.objects import Object
from hangar._support.digest import digest

CONFIGURATION = f"{names.HANGAR}/configuration"
"""Only the Nodes that Hangar has made have this annotation."""
LEASES = "kube-node-lease"

_SIZE = {"cpu": "32", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"}
_RESERVED_ADDRESSES = IPv4Address("240.0.0.0")
_NO_PORT = 65536
"""So `kubectl logs` and `exec` fail at once, and nothing is dialled."""
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")


def pod_ranges(tenant: TenantConfig) -> list[str]:
    """All share the upper half. With a /24 each, 256 of them would use up the usual /16."""
    return [str([*network.subnets()][-1]) for network in tenant.pod_networks]


def plan_nodes(
    tenant: TenantConfig, asked: SimulatedNodes, beside_real: bool
) -> dict[str, Object]:
    """By name. Beside real nodes they are tainted, or real workloads would never run."""
    own_taint = {"key": SIMULATED_LABEL, "value": "true", "effect": "NoSchedule"}
    others = [taint for taint in asked.taints if taint | own_taint != taint]
    taints = [*others, own_taint] if beside_real else asked.taints
    spec = {"podCIDR": pod_ranges(tenant)[0], "podCIDRs": pod_ranges(tenant), "taints": taints}
    size = _SIZE | asked.resources
    status = {
        "capacity": size,
        "allocatable": size,
        "daemonEndpoints": {"kubeletEndpoint": {"Port": _NO_PORT}},
        "nodeInfo": {
            "architecture": "amd64",
            "operatingSystem": "linux",
            "osImage": "Simulated",
            "containerRuntimeVersion": f"kwok://{KWOK.default_version}",
            "kubeletVersion": f"v{tenant.settled_version}",
        },
    }
    nodes = {}
    for number in range(1, asked.replicas + 1):
        name = f"simulated-{number}"
        zone = {ZONE_LABEL: asked.zones[(number - 1) % len(asked.zones)]} if asked.zones else {}
        labels = {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": "amd64",
            **asked.labels,
            **zone,
            "node-role.kubernetes.io/simulated": "",
            SIMULATED_LABEL: "true",
        }
        address = {"type": "InternalIP", "address": str(_RESERVED_ADDRESSES + number)}
        nodes[name] = objects.NODE.new(
            name,
            {"labels": labels, "annotations": {CONFIGURATION: digest([labels, spec, status])}},
            spec=spec,
            status=status | {"addresses": [address]},
        )
    return nodes


def registered(node: Object, now: str) -> Object:
    """Ready from the start, which saves a write for each."""
    times = {"lastHeartbeatTime": now, "lastTransitionTime": now}
    conditions = [{"type": name, "status": "False"} | times for name in _PRESSURES]
    conditions.append({"type": "Ready", "status": "True", "reason": "KubeletReady"} | times)
    return merged(node, {"status": {"conditions": conditions}})


def is_current(node: Node, wanted: Object | None) -> bool:
    configuration = node.annotations[CONFIGURATION]
    return wanted is not None and objects.annotations_of(wanted)[CONFIGURATION] == configuration


def lease_of(name: str) -> Object:
    spec = {"holderIdentity": name, "leaseDurationSeconds": 40}
    return objects.LEASE.new(f"{LEASES}/{name}", {"labels": {SIMULATED_LABEL: "true"}}, spec=spec)
