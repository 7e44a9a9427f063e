"""NodeSet: the nodes that this machine runs for the tenant of the same name."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import field

from hangar._api import names
from hangar._api.common import JsonPatch
from hangar._api.network import DNS_NAME
from hangar._api.schema import REASON_COLUMN, Embedded, Int32, Off, PortNumber, Schema, hangar_kind
from hangar._kube.model import CustomResource, Model, Status
from hangar._kube.objects import Object

MAX_NODES = 32
ADDONS: Object = {"coreDNS": {}, "kubeProxy": {}}
"""Those that a tenant with nodes gets by default."""
WAITING_FOR_NODES = "WaitingForNodes"
NUMBER_LABEL = f"{names.HANGAR}/local-node"
CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
CACHED_REGISTRIES = (
    *("docker.io", "gcr.io", "ghcr.io", "mcr.microsoft.com", "public.ecr.aws", "quay.io"),
    "registry.k8s.io",
)
DISKS_ANNOTATION = f"{names.HANGAR}/disks"
"""The UID of the earlier NodeSet whose disks this one has."""

_Path = Annotated[str, Schema(maxLength=4096, pattern=r"^/[^\x00]+$")]


class NodeMount(Model):
    host_path: _Path
    node_path: _Path
    read_only: Off = False
    propagation: Literal["None", "HostToContainer", "Bidirectional"] = "None"


class NodePort(Model):
    """A port of this machine that leads to a NodePort or a hostPort."""

    host_port: PortNumber
    node_port: PortNumber
    host_address: Annotated[
        str, Schema(("isIP(self) && !self.contains(':')", "write an IPv4 address"), maxLength=15)
    ] = "127.0.0.1"
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"


class NodeSettings(Model):
    labels: dict[str, str] = {}
    mounts: Annotated[list[NodeMount], Schema(maxItems=64)] = []
    kubelet_extra_args: list[Annotated[str, Schema(pattern=r"^[^\x00]*$")]] = []
    kubelet_configuration: Annotated[
        Embedded, Schema(description="Fields of a KubeletConfiguration.")
    ] = {}


class OneNode(NodeSettings):
    ports: Annotated[list[NodePort], Schema(maxItems=256)] = []


class NodeNetwork(Model):
    subnet: Annotated[
        str | None,
        Schema(
            ("isCIDR(self) && self.endsWith('.0/24')", "write an IPv4 /24, such as 10.9.8.0/24"),
            maxLength=18,
            description="The nodes' subnet. By default, a free one is chosen.",
        ),
    ] = None
    default_cni: bool = field(default=True, name="defaultCNI")
    kube_proxy_mode: Literal["iptables", "ipvs", "nftables"] = "iptables"
    load_balancer: Annotated[
        bool, Schema(description="Whether Services of type LoadBalancer get addresses.")
    ] = True
    dns_search: Annotated[
        list[Annotated[str, Schema(pattern=f"^{DNS_NAME}[.]?$")]] | None,
        Schema(description="The nodes' DNS search domains. By default, this machine's."),
    ] = None


class Containerd(Model):
    patches: Annotated[list[str], Schema(description="TOML patches, merged in order.")] = []
    json_patches: list[JsonPatch] = []


class Image(Model):
    path: Annotated[
        _Path, Schema(description="An uncompressed Docker or OCI archive on this machine.")
    ]
    names: Annotated[
        list[str], Schema(description="The images that `hangar load` found in it.")
    ] = []


class NodeAddons(Model):
    ingress: Annotated[Off, Schema(description="Traefik, for Ingress and Gateway API.")] = False
    metrics_server: Annotated[
        Literal["OnDemand", "Always", "Never"],
        Schema(description="OnDemand installs it when the Metrics API is first used."),
    ] = "OnDemand"


class NodeSetSpec(Model):
    replicas: Annotated[Int32, Schema(minimum=0, maximum=MAX_NODES)] = 1
    template: Annotated[NodeSettings, Schema(description="Settings for every node.")] = field(
        default_factory=NodeSettings
    )
    nodes: Annotated[
        list[OneNode],
        Schema(
            maxItems=MAX_NODES,
            description="Further settings for the first node, the second, and so on.",
        ),
    ] = []
    network: NodeNetwork = field(default_factory=NodeNetwork)
    addons: NodeAddons = field(default_factory=NodeAddons)
    control_plane_label: Annotated[
        bool, Schema(description="Whether the first node has the label of a control-plane node.")
    ] = True
    containerd: Containerd = field(default_factory=Containerd)
    cached_registries: Annotated[
        list[Annotated[str, Schema(maxLength=259, pattern=f"^{DNS_NAME}(:[0-9]{{1,5}})?$")]]
        | None,
        Schema(
            maxItems=64,
            description="Those whose public images the home caches. By default, the usual ones.",
        ),
    ] = None
    images: Annotated[list[Image], Schema(maxItems=1024)] = []
    registry_ports: Annotated[
        list[PortNumber],
        Schema(maxItems=32, description="Nodes pull from localhost:PORT of this machine."),
    ] = []
    proxy_secret_name: Annotated[
        str, Schema(description="A Secret with HTTP_PROXY, HTTPS_PROXY and NO_PROXY.")
    ] = ""

    @property
    def registries_to_cache(self) -> Sequence[str]:
        return CACHED_REGISTRIES if self.cached_registries is None else self.cached_registries


class NodeSummary(Model):
    name: str
    address: str
    ready: bool
    version: str = ""
    boot_id: str = field(default="", name="bootID")
    pod_cidrs: list[str] = field(default=[], name="podCIDRs")


class FailedImage(Model):
    """An archive that the nodes cannot import."""

    path: str
    message: str


class NodeSetStatus(Status):
    observed_generation: int = 0
    tenant_generation: Annotated[
        int | None,
        Schema(description="The generation of the tenant that the conditions speak of."),
    ] = None
    subnet: str = ""
    replicas: Int32 | None = None
    ready_replicas: Int32 | None = None
    nodes: list[NodeSummary] = []
    failed_image: FailedImage | None = None
    core_dns_version: Annotated[
        str, Schema(description="That of the CoreDNS image which the nodes have.")
    ] = field(default="", name="coreDNSVersion")
    addons: Annotated[list[str], Schema(description="Those that are installed.")] = []
    serves_metrics: Annotated[
        bool, Schema(description="Whether a node answers the API server's calls for metrics.")
    ] = False
    metrics_server_ip: str = field(default="", name="metricsServerIP")


class NodeSet(CustomResource):
    """Real nodes, on the hub's machine, for the TenantControlPlane of the same name."""

    KIND = hangar_kind("NodeSet")
    COLUMNS = {
        "Desired": ("integer", ".spec.replicas"),
        "Ready": ("integer", ".status.readyReplicas"),
        **REASON_COLUMN,
        "Subnet": ("string", ".status.subnet"),
    }
    SCALE = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    RULES = (
        (
            "!has(self.spec.network) || !has(self.spec.network.subnet) || "
            "!has(oldSelf.status) || !has(oldSelf.status.subnet) || "
            "self.spec.network.subnet == oldSelf.status.subnet",
            "spec.network.subnet cannot be changed once the nodes have one",
        ),
    )

    spec: NodeSetSpec
    status: NodeSetStatus = field(default_factory=NodeSetStatus)

    @property
    def disks(self) -> str:
        """The ID under which the node helper keeps its nodes."""
        return self.annotations.get(DISKS_ANNOTATION) or self.uid

    @property
    def has_nodes(self) -> bool:
        """Nodes that are being removed count too."""
        return bool(self.spec.replicas or self.status.nodes)
