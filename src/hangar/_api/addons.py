"""spec.addons of a TenantControlPlane."""

from typing import Literal

from pydantic import ConfigDict, Field

from hangar._api.schema import Embedded, Int32, Model, PortNumber, crd_default, rules

DEFAULT_PROXY_PORT = 8132
_SERVER_IMAGE = "registry.k8s.io/kas-network-proxy/proxy-server"
AGENT_IMAGE = "registry.k8s.io/kas-network-proxy/proxy-agent"


class ImageAddon(Model):
    image_repository: str | None = None
    image_tag: str | None = None


class KonnectivityServer(Model):
    port: PortNumber
    image: str = _SERVER_IMAGE
    version: str | None = None
    extra_args: list[str] | None = None
    resources: Embedded | None = None
    security_context: Embedded | None = None


class KonnectivityAgent(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.replicas) || "
                "(self.mode == 'DaemonSet' ? self.replicas == 0 : self.replicas > 0)",
                "replicas must be 0 for a DaemonSet, and above 0 for a Deployment",
            )
        )
    )

    image: str = AGENT_IMAGE
    version: str | None = None
    mode: Literal["DaemonSet", "Deployment"] = "DaemonSet"
    replicas: Int32 | None = None
    host_network: bool = False
    extra_args: list[str] | None = None
    tolerations: list[Embedded] = Field([{"key": "CriticalAddonsOnly", "operator": "Exists"}])


class Konnectivity(Model):
    server: KonnectivityServer = crd_default(
        KonnectivityServer, {"image": _SERVER_IMAGE, "port": DEFAULT_PROXY_PORT}
    )
    agent: KonnectivityAgent = crd_default(
        KonnectivityAgent, {"image": AGENT_IMAGE, "mode": "DaemonSet"}
    )


class Addons(Model):
    """An add-on is asked for by being present, even as an empty object."""

    core_dns: ImageAddon | None = Field(default=None, alias="coreDNS")
    kube_proxy: ImageAddon | None = None
    konnectivity: Konnectivity | None = None
