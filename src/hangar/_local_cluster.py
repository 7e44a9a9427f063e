"""What the manager asks of the node helper for one tenant's nodes, and what it hears back."""

from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hangar._support.digest import digest

RUN = Path("/run/hangar")
JOIN_CONFIG = "/run/hangar/join.yaml"
VOLUMES = "/var/lib/hangar-volumes"
"""In a node."""
PAUSE_VERSION = "1"
LOAD_BALANCER_NUMBERS = range(127, 254)
"""In a Subnet. They are the upper half of its addresses."""
IMAGE_CACHE_PORT = 10239
"""On each node's loopback."""
METRICS_HOST = "metrics.hangar.internal"
"""The API server gets the Metrics API by asking the egress socket for this name."""
METRICS_FILE = "/etc/hangar-metrics.json"
"""In a node. It has metrics-server's `address`, if any, and a `message` for while that is away."""
SANDBOXES = "/run/hangar/sandboxes"
ISOLATED_NAMESPACES = "/etc/cni/isolated-namespaces"
"""In a node, while the cluster has a NetworkPolicy. `_features/nodes/ipam.sh` uses these two."""


def image_name(program: str, version: str) -> str:
    """Of an image that Hangar builds. No registry can ever have that name."""
    return f"hangar.invalid/{program}:v{version}"


def egress_socket(cluster_id: str) -> Path:
    """Where the API server has connections made from inside the cluster."""
    return RUN / cluster_id / "egress" / "socket"


class Subnet(NamedTuple):
    """The link between this machine, which is number 0, and a cluster's nodes."""

    cidr: str

    def network(self, family: int) -> IPv4Network | IPv6Network:
        ipv4 = IPv4Network(self.cidr)
        # The IPv4 range is in the IPv6 one, which is then as unique.
        ipv6 = IPv6Network((0xFD68_6172 << 96 | int(ipv4.network_address) << 64, 64))
        return ipv4 if family == 4 else ipv6

    def address(self, number: int, family: int = 4) -> str:
        return str(self.network(family)[number + 1])

    def interface(self, number: int, family: int) -> str:
        return f"{self.address(number, family)}/{self.network(family).prefixlen}"


def family_of(address_or_range: str) -> int:
    return 6 if ":" in address_or_range else 4


class _Value(Struct, frozen=True, omit_defaults=True):
    @property
    def revision(self) -> str:
        return digest(self)


class Mount(_Value, frozen=True):
    host_path: str
    node_path: str
    read_only: bool = False
    propagation: str = "None"


class Boot(_Value, frozen=True):
    """What a node starts with, so that a change takes a restart."""

    identity: str
    """Of the cluster. A node that has joined another joins again."""
    programs: dict[str, str]
    files: dict[str, str]
    kubelet_args: tuple[str, ...]
    mounts: tuple[Mount, ...] = ()
    env: dict[str, str] = {}
    dns_search: tuple[str, ...] | None = None
    image_cache: str = ""
    """A directory of this machine."""


class PortMapping(_Value, frozen=True):
    host_address: str
    host_port: int
    node_port: int
    protocol: str


class Renewal(_Value, frozen=True):
    """For a node that has joined under an earlier CA. Only its kubelet restarts."""

    issuer: str
    ca: str
    identity: str
    """A certificate with its key."""


class Node(_Value, frozen=True):
    name: str
    number: int
    boot: Boot
    files: dict[str, str] = {}
    """Those that can change while it runs."""
    pod_ranges: tuple[str, ...] = ()
    """What the other nodes route to it."""
    ports: tuple[PortMapping, ...] = ()
    may_restart: bool = False
    requests_serving_certificate: bool = False
    join_config: str | None = None
    renewal: Renewal | None = None


class Cluster(_Value, frozen=True):
    log_directory: str
    api_ports: tuple[int, ...]
    pod_ranges: tuple[str, ...]
    service_ranges: tuple[str, ...]
    nodes: tuple[Node, ...]
    default_cni: bool = True
    images: tuple[str, ...] = ()
    loopback_ports: tuple[int, ...] = ()
    """This machine's, which nodes reach at its address on their subnet."""
    dns_check: tuple[str, str] | None = None
    """A server and a name that each node must resolve once after it starts."""
    trusted: str = ""
    """The CAs whose clients a kubelet lets in."""

    @property
    def families(self) -> list[int]:
        return sorted({4, *map(family_of, self.pod_ranges + self.service_ranges)})


class Allowed(_Value, frozen=True):
    """Connections between these pods' addresses and these ranges."""

    pods: tuple[str, ...]
    peers: tuple[str, ...]
    protocol: str = ""
    """Without one, it is all of them."""
    ports: tuple[int, int] = (0, 65535)


class Isolation(_Value, frozen=True):
    """In one direction, these addresses have only the connections that are allowed."""

    pods: tuple[str, ...] = ()
    allowed: tuple[Allowed, ...] = ()


class NodePolicy(_Value, frozen=True):
    ingress: Isolation = Isolation()
    egress: Isolation = Isolation()


class Policies(_Value, frozen=True):
    """What a cluster's NetworkPolicies come to."""

    namespaces: tuple[str, ...] = ()
    """Those that have one."""
    nodes: dict[str, NodePolicy] = {}
    sandboxes: tuple[str, ...] = ()
    """The IDs of those that are provided for, and so may start."""


class Sandbox(_Value, frozen=True):
    """A pod's network. Its addresses are known here a second before the pod's status has them."""

    id: str
    pod_uid: str
    addresses: tuple[str, ...]


class NodeStatus(_Value, frozen=True):
    boot_id: str = ""
    """Empty while it is down."""
    boot_revision: str = ""
    joined: bool = False
    issuer: str = ""
    """Of its certificate."""
    images: tuple[str, ...] = ()
    resolves: bool = False
    serves: bool = False
    """Whether its kubelet has a serving certificate from the cluster's CA."""
    sandboxes: tuple[Sandbox, ...] = ()
    """Those that were made while the cluster had a NetworkPolicy."""
    wants_metrics: bool = False
    """Whether somebody has asked the Metrics API for an object."""
    failure: str | None = None
    failed_image: str | None = None
    """The archive that the failure is about, if it is about one."""


class ClusterStatus(_Value, frozen=True):
    owner: str
    subnet: str
    applied: str = ""
    """The revision of the Cluster that is in force."""
    stopped: bool = False
    nodes: dict[str, NodeStatus] = {}
    """Each node that has a disk."""
    failure: str | None = None
    refusal: str | None = None
    """Why a port is not mapped. The rest is in force."""
    saved: tuple[str, ...] = ()
    """The UIDs of the checkpoints whose disks it keeps."""
