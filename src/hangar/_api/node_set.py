"""NodeSet: the nodes that this machine runs for the tenant of the same name."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hangar._api.names import MAX_NODES
from hangar._api.network import DNS_NAME
from hangar._api.schema import Conditions, Embedded, Int32, Model, PortNumber, checked, rules
from hangar._api.tenant import JsonPatch

_Path = Annotated[str, Field(max_length=4096, pattern=r"^/[^\x00]+$")]
_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class Mount(Model):
    host_path: _Path
    node_path: _Path
    read_only: bool = False
    propagation: Literal["None", "HostToContainer", "Bidirectional"] = "None"


class Port(Model):
    """A port of this machine that leads to a NodePort or a hostPort."""

    host_port: PortNumber
    node_port: PortNumber
    host_address: Annotated[
        str,
        Field(max_length=15),
        checked(("isIP(self) && !self.contains(':')", "write an IPv4 address")),
    ] = "127.0.0.1"
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"


class NodeSettings(Model):
    labels: dict[str, str] | None = None
    mounts: Annotated[list[Mount], Field(max_length=64)] | None = None
    kubelet_extra_args: list[_Text] | None = None
    kubelet_configuration: Embedded | None = Field(
        default=None, description="Fields of a KubeletConfiguration."
    )


class OneNode(NodeSettings):
    ports: Annotated[list[Port], Field(max_length=256)] | None = None


class Network(Model):
    subnet: (
        Annotated[
            str,
            Field(max_length=18),
            checked(
                (
                    "isCIDR(self) && self.endsWith('.0/24')",
                    "write an IPv4 /24, such as 10.9.8.0/24",
                )
            ),
        ]
        | None
    ) = Field(default=None, description="Of the nodes; chosen if not given.")
    default_cni: bool = Field(default=True, alias="defaultCNI")
    kube_proxy_mode: Literal["iptables", "nftables"] = "iptables"
    dns_search: list[Annotated[str, Field(pattern=f"^{DNS_NAME}[.]?$")]] | None = Field(
        default=None, description="This machine's if not given."
    )


class Containerd(Model):
    patches: list[str] | None = Field(default=None, description="TOML, merged in order.")
    json_patches: list[JsonPatch] | None = None


class Image(Model):
    path: _Path = Field(description="An uncompressed Docker or OCI archive on this machine.")
    names: list[str] | None = Field(default=None, description="What `hangar load` found in it.")


class NodeSetSpec(Model):
    replicas: Int32 = Field(default=1, ge=0, le=MAX_NODES)
    template: NodeSettings = Field(default_factory=NodeSettings, description="For every node.")
    nodes: Annotated[list[OneNode], Field(max_length=MAX_NODES)] | None = Field(
        default=None, description="More for the first node, the second, and so on."
    )
    network: Network = Field(default_factory=Network)
    containerd: Containerd = Field(default_factory=Containerd)
    images: Annotated[list[Image], Field(max_length=1024)] | None = None
    registry_ports: Annotated[list[PortNumber], Field(max_length=32)] | None = Field(
        default=None, description="Nodes pull localhost:PORT from this machine."
    )
    proxy_secret_name: str | None = Field(
        default=None, description="A Secret with HTTP_PROXY, HTTPS_PROXY and NO_PROXY."
    )


class NodeStatus(Model):
    name: str
    address: str
    ready: bool
    version: str | None = None
    boot_id: str | None = Field(default=None, alias="bootID")
    pod_cidrs: list[str] | None = Field(default=None, alias="podCIDRs")


class NodeSetStatus(Model):
    conditions: Conditions | None = None
    observed_generation: int | None = None
    tenant_generation: int | None = Field(
        default=None, description="The generation of the tenant that the conditions speak of."
    )
    subnet: str | None = None
    replicas: Int32 | None = None
    ready_replicas: Int32 | None = None
    nodes: list[NodeStatus] | None = None


class NodeSet(Model):
    """Real nodes, on the hub's machine, for the TenantControlPlane of the same name."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.spec.network) || !has(self.spec.network.subnet) || "
                "!has(oldSelf.status) || !has(oldSelf.status.subnet) || "
                "self.spec.network.subnet == oldSelf.status.subnet",
                "spec.network.subnet cannot be changed once the nodes have one",
            )
        )
    )

    spec: NodeSetSpec
    status: NodeSetStatus | None = None
