"""spec.controlPlane of a TenantControlPlane."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hangar._api.schema import (
    Embedded,
    Int32,
    IntOrString,
    Model,
    PortNumber,
    checked,
    crd_default,
    rules,
)

Positive = Annotated[Int32, Field(ge=1)]


class Metadata(Model):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class ProbeTiming(Model):
    initial_delay_seconds: Annotated[Int32, Field(ge=0)] | None = None
    timeout_seconds: Positive | None = None
    period_seconds: Positive | None = None
    success_threshold: Positive | None = None
    failure_threshold: Positive | None = None


class ProbeSet(Model):
    liveness: ProbeTiming | None = None
    readiness: ProbeTiming | None = None
    startup: ProbeTiming | None = None


class Probes(ProbeSet):
    api_server: ProbeSet | None = None
    controller_manager: ProbeSet | None = None
    scheduler: ProbeSet | None = None


class ExtraArgs(Model):
    """Flags that follow Hangar's own, in order, and replace its defaults of the same name."""

    api_server: list[str] | None = None
    controller_manager: list[str] | None = None
    scheduler: list[str] | None = None
    kine: list[str] | None = None


class SecurityContexts(Model):
    api_server: Embedded | None = None
    controller_manager: Embedded | None = None
    scheduler: Embedded | None = None


class Resources(SecurityContexts):
    kine: Embedded | None = None


class VolumeMounts(Model):
    api_server: list[Embedded] | None = None
    controller_manager: list[Embedded] | None = None
    scheduler: list[Embedded] | None = None


class RegistrySettings(Model):
    registry: str = "registry.k8s.io"
    api_server_image: str = "kube-apiserver"
    controller_manager_image: str = "kube-controller-manager"
    scheduler_image: str = "kube-scheduler"
    tag_suffix: str | None = None


_REGISTRY = {
    field.alias or name: field.default
    for name, field in RegistrySettings.model_fields.items()
    if field.default
}


class Deployment(Model):
    replicas: Int32 = Field(
        default=2, ge=0, description="Zero stops the tenant and keeps its data."
    )
    extra_args: ExtraArgs = Field(default_factory=ExtraArgs)
    registry_settings: RegistrySettings = crd_default(RegistrySettings, _REGISTRY)
    strategy: Embedded = {  # noqa: RUF012
        "type": "RollingUpdate",
        "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0},
    }
    service_account_name: str = "default"
    automount_service_account_token: bool | None = None
    runtime_class_name: str | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Embedded] | None = None
    affinity: Embedded | None = None
    topology_spread_constraints: list[Embedded] | None = None
    resources: Resources | None = None
    probes: Probes | None = None
    pod_security_context: Embedded | None = None
    container_security_contexts: SecurityContexts | None = None
    additional_metadata: Metadata | None = None
    pod_additional_metadata: Metadata | None = None
    additional_init_containers: list[Embedded] | None = None
    additional_containers: list[Embedded] | None = None
    additional_volumes: list[Embedded] | None = None
    additional_volume_mounts: VolumeMounts | None = None


class AdditionalPort(Model):
    name: Annotated[
        str,
        Field(max_length=63),
        checked(("!(self in ['kube-apiserver', 'konnectivity-server'])", "the name is reserved")),
    ]
    port: PortNumber
    target_port: IntOrString
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"
    app_protocol: str | None = None


class Service(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.allocateLoadBalancerNodePorts) || self.serviceType == 'LoadBalancer'",
                "allocateLoadBalancerNodePorts needs the serviceType LoadBalancer",
            )
        )
    )

    service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"]
    additional_metadata: Metadata | None = None
    additional_ports: Annotated[list[AdditionalPort], Field(max_length=1024)] | None = None
    allocate_load_balancer_node_ports: bool | None = None
    ip_family_policy: Literal["SingleStack", "PreferDualStack", "RequireDualStack"] | None = None
    ip_families: Annotated[list[Literal["IPv4", "IPv6"]], Field(max_length=2)] | None = None


class Ingress(Model):
    hostname: str | None = None
    ingress_class_name: str | None = None
    additional_metadata: Metadata | None = None


class Gateway(Model):
    hostname: str | None = None
    parent_refs: list[Embedded] | None = None
    additional_metadata: Metadata | None = None


class ControlPlane(Model):
    """How the components run and are exposed."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            ("!has(self.ingress) || !has(self.gateway)", "choose either ingress or gateway")
        )
    )

    service: Service
    deployment: Deployment = Field(default_factory=Deployment)
    ingress: Ingress | None = None
    gateway: Gateway | None = None
