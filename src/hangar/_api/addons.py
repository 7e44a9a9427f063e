"""spec.addons of a TenantControlPlane."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api.schema import Embedded, Int32, Off, PortNumber, Schema
from hangar._kube.model import Model

DEFAULT_PROXY_PORT = 8132
_SERVER_IMAGE = "registry.k8s.io/kas-network-proxy/proxy-server"
AGENT_IMAGE = "registry.k8s.io/kas-network-proxy/proxy-agent"
_TOLERATIONS = [{"key": "CriticalAddonsOnly", "operator": "Exists"}]


class ImageAddon(Model):
    image_repository: str = ""
    image_tag: str = ""


class KonnectivityServer(Model):
    port: PortNumber
    image: str = _SERVER_IMAGE
    version: str = ""
    extra_args: list[str] = []
    resources: Embedded = {}
    security_context: Embedded = {}


class KonnectivityAgent(Model):
    RULES = (
        (
            "!has(self.replicas) || "
            "(self.mode == 'DaemonSet' ? self.replicas == 0 : self.replicas > 0)",
            "replicas must be 0 for a DaemonSet, and above 0 for a Deployment",
        ),
    )

    image: str = AGENT_IMAGE
    version: str = ""
    mode: Literal["DaemonSet", "Deployment"] = "DaemonSet"
    replicas: Int32 | None = None
    host_network: Off = False
    extra_args: list[str] = []
    tolerations: Annotated[list[Embedded], Schema(default=_TOLERATIONS)] = field(
        default_factory=_TOLERATIONS.copy
    )


class Konnectivity(Model):
    server: Annotated[
        KonnectivityServer, Schema(default={"image": _SERVER_IMAGE, "port": DEFAULT_PROXY_PORT})
    ] = field(default_factory=lambda: KonnectivityServer(DEFAULT_PROXY_PORT))
    agent: Annotated[
        KonnectivityAgent, Schema(default={"image": AGENT_IMAGE, "mode": "DaemonSet"})
    ] = field(default_factory=KonnectivityAgent)


class Addons(Model):
    """An add-on is installed if its field is present, even as an empty object."""

    core_dns: ImageAddon | None = field(default=None, name="coreDNS")
    kube_proxy: ImageAddon | None = None
    konnectivity: Konnectivity | None = None
