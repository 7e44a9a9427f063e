"""The fields of kind.x-k8s.io/v1alpha4."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from hangar._kube import manifest_files
from hangar._kube.objects import dig
from hangar._support import yamltext
from hangar._support.errors import BadInput

_API_VERSION = "kind.x-k8s.io/v1alpha4"
# Go reads any scalar into a string field. A float is refused, as 1.10 would arrive here as 1.1.
Scalar = str | bool | int


def text_of(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


class _Section(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Mount(_Section):
    host_path: str
    container_path: str
    read_only: bool = False
    selinux_relabel: bool = False
    propagation: Literal["", "None", "HostToContainer", "Bidirectional"] = ""


class PortMapping(_Section):
    container_port: Annotated[int, Meta(ge=1, le=65535)]
    host_port: Annotated[int, Meta(ge=-1, le=65535)] = 0
    listen_address: str = ""
    protocol: Annotated[str, Meta(pattern="(?i)^(tcp|udp|sctp|)$")] = ""


class Volume(Struct, rename="camel"):
    """One of kubeadm's extraVolumes."""

    host_path: str
    mount_path: str
    name: str = ""


class JsonPatch(_Section):
    kind: str
    patch: str
    group: str = ""
    version: str = ""


class Patched(_Section):
    kubeadm_config_patches: list[str] = []
    json_patches: list[JsonPatch] = field(
        default_factory=list, name="kubeadmConfigPatchesJSON6902"
    )


class Node(Patched):
    role: Literal["", "control-plane", "worker"] = ""
    image: str = ""
    labels: dict[str, Scalar] = {}
    extra_mounts: list[Mount] = []
    extra_port_mappings: list[PortMapping] = []


class Networking(_Section):
    ip_family: Literal["", "ipv4", "ipv6", "dual"] = ""
    api_server_address: str = ""
    api_server_port: Annotated[int, Meta(ge=-1, le=65535)] = 0
    pod_subnet: str = ""
    service_subnet: str = ""
    disable_default_cni: bool = field(default=False, name="disableDefaultCNI")
    kube_proxy_mode: Literal["", "iptables", "ipvs", "nftables", "none"] = ""
    dns_search: list[str] | None = None


class Cluster(Patched):
    kind: str = ""
    api_version: str = ""
    name: Scalar = ""
    feature_gates: dict[str, bool] = {}
    runtime_config: dict[str, Scalar] = {}
    containerd_config_patches: list[str] = []
    containerd_json_patches: list[str] = field(
        default_factory=list, name="containerdConfigPatchesJSON6902"
    )
    nodes: list[Node] = []
    networking: Networking = field(default_factory=Networking)


def read(argument: str) -> tuple[str, Cluster]:
    """The file's name for messages, and what it says."""
    if Path(argument).is_dir():
        raise BadInput(f"{argument} is a directory. Name one of kind's cluster files.")
    ((source, content),) = manifest_files.contents(argument)
    documents = yamltext.load_all(content, source)
    if [(dig(d, "apiVersion"), dig(d, "kind")) for d in documents] != [(_API_VERSION, "Cluster")]:
        raise BadInput(
            f"{source} is not one document with apiVersion {_API_VERSION} and kind Cluster. "
            "For Hangar's own manifests, use `hangar apply`."
        )
    try:
        return source, msgspec.convert(manifest_files.as_json(source, documents[0]), Cluster)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: {str(error).replace('`$.', '`')}. Correct it.") from error
