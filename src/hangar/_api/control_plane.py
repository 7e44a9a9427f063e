"""spec.controlPlane of a TenantControlPlane."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api.common import Metadata
from hangar._api.schema import Embedded, Int32, PortNumber, Schema
from hangar._kube.model import Model

Positive = Annotated[Int32, Schema(minimum=1)]
ROLLING_UPDATE = {
    "type": "RollingUpdate",
    "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0},
}


class ProbeTiming(Model):
    initial_delay_seconds: Annotated[Int32, Schema(minimum=0)] | None = None
    timeout_seconds: Positive | None = None
    period_seconds: Positive | None = None
    success_threshold: Positive | None = None
    failure_threshold: Positive | None = None


class ProbeSet(Model):
    liveness: ProbeTiming = field(default_factory=ProbeTiming)
    readiness: ProbeTiming = field(default_factory=ProbeTiming)
    startup: ProbeTiming = field(default_factory=ProbeTiming)


class Probes(ProbeSet):
    api_server: ProbeSet = field(default_factory=ProbeSet)
    controller_manager: ProbeSet = field(default_factory=ProbeSet)
    scheduler: ProbeSet = field(default_factory=ProbeSet)


class ExtraArgs(Model):
    """Flags that follow Hangar's own, in order, and replace its defaults of the same name."""

    api_server: list[str] = []
    controller_manager: list[str] = []
    scheduler: list[str] = []
    kine: list[str] = []


class SecurityContexts(Model):
    api_server: Embedded = {}
    controller_manager: Embedded = {}
    scheduler: Embedded = {}


class Resources(SecurityContexts):
    kine: Embedded = {}


class VolumeMounts(Model):
    api_server: list[Embedded] = []
    controller_manager: list[Embedded] = []
    scheduler: list[Embedded] = []


class RegistrySettings(Model):
    registry: str = "registry.k8s.io"
    api_server_image: str = "kube-apiserver"
    controller_manager_image: str = "kube-controller-manager"
    scheduler_image: str = "kube-scheduler"
    tag_suffix: str = ""


class DeploymentSettings(Model):
    replicas: Annotated[
        Int32, Schema(minimum=0, description="Zero stops the tenant and keeps its data.")
    ] = 2
    extra_args: ExtraArgs = field(default_factory=ExtraArgs)
    registry_settings: Annotated[
        RegistrySettings, Schema(default=RegistrySettings().to_dict())
    ] = field(default_factory=RegistrySettings)
    strategy: Annotated[Embedded, Schema(default=ROLLING_UPDATE)] = field(
        default_factory=ROLLING_UPDATE.copy
    )
    service_account_name: str = "default"
    automount_service_account_token: bool | None = None
    runtime_class_name: str = ""
    node_selector: dict[str, str] = {}
    tolerations: list[Embedded] = []
    affinity: Embedded = {}
    topology_spread_constraints: list[Embedded] = []
    resources: Resources = field(default_factory=Resources)
    probes: Probes = field(default_factory=Probes)
    pod_security_context: Embedded = {}
    container_security_contexts: SecurityContexts = field(default_factory=SecurityContexts)
    additional_metadata: Metadata = field(default_factory=Metadata)
    pod_additional_metadata: Metadata = field(default_factory=Metadata)
    additional_init_containers: list[Embedded] = []
    additional_containers: list[Embedded] = []
    additional_volumes: list[Embedded] = []
    additional_volume_mounts: VolumeMounts = field(default_factory=VolumeMounts)


class AdditionalPort(Model):
    name: Annotated[
        str,
        Schema(
            ("!(self in ['kube-apiserver', 'konnectivity-server'])", "the name is reserved"),
            maxLength=63,
        ),
    ]
    port: PortNumber
    target_port: int | str
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    app_protocol: str = ""


class ServiceSettings(Model):
    RULES = (
        (
            "!has(self.allocateLoadBalancerNodePorts) || self.serviceType == 'LoadBalancer'",
            "allocateLoadBalancerNodePorts needs the serviceType LoadBalancer",
        ),
    )

    service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"]
    additional_metadata: Metadata = field(default_factory=Metadata)
    additional_ports: Annotated[list[AdditionalPort], Schema(maxItems=1024)] = []
    allocate_load_balancer_node_ports: bool | None = None
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = None
    ip_families: Annotated[list[Literal["IPv4", "IPv6"]], Schema(maxItems=2)] = []


class Ingress(Model):
    hostname: str = ""
    ingress_class_name: str = ""
    additional_metadata: Metadata = field(default_factory=Metadata)


class Gateway(Model):
    hostname: str = ""
    parent_refs: list[Embedded] = []
    additional_metadata: Metadata = field(default_factory=Metadata)


class ControlPlane(Model):
    """How the components run and are exposed."""

    RULES = (("!has(self.ingress) || !has(self.gateway)", "choose either ingress or gateway"),)

    service: ServiceSettings
    deployment: DeploymentSettings = field(default_factory=DeploymentSettings)
    ingress: Ingress | None = None
    gateway: Gateway | None = None
