"""The status of a TenantControlPlane: Kamaji's fields, and conditions."""

from typing import Literal

from pydantic import Field

from hangar._api.schema import Conditions, Embedded, Int32, Model, Time


class Checksummed(Model):
    checksum: str | None = None
    last_update: Time | None = None


class SecretStatus(Checksummed):
    secret_name: str | None = None


class EtcdCertificates(Model):
    api_server: SecretStatus | None = None
    ca: SecretStatus | None = None


class Certificates(Model):
    ca: SecretStatus | None = None
    api_server: SecretStatus | None = None
    api_server_kubelet_client: SecretStatus | None = None
    front_proxy_ca: SecretStatus | None = Field(default=None, alias="frontProxyCA")
    front_proxy_client: SecretStatus | None = None
    sa: SecretStatus | None = None
    etcd: EtcdCertificates | None = None


class Kubeconfigs(Model):
    admin: SecretStatus | None = None
    controller_manager: SecretStatus | None = None
    scheduler: SecretStatus | None = None


class StorageConfig(Model):
    secret_name: str | None = None
    checksum: str | None = None


class StorageSetup(Checksummed):
    schema_: str | None = Field(default=None, alias="schema")
    user: str | None = None


class Storage(Model):
    driver: str | None = None
    data_store_name: str | None = None
    prefix: str | None = Field(default=None, description="Of its keys in kine.")
    config: StorageConfig | None = None
    setup: StorageSetup | None = None
    certificate: SecretStatus | None = None


class Migration(Model):
    source: str
    target: str
    phase: Literal[
        "Copying", "Freezing", "Switching", "Cleaning", "Complete", "Returning", "Failed"
    ]
    since: Time
    attempt: str
    message: str | None = Field(default=None, description="Why it has failed.")
    keys: int | None = None
    revision: int | None = Field(default=None, description="The target's, at the switch.")
    paused_milliseconds: int | None = None


class KubeadmConfig(Checksummed):
    configmap_name: str | None = None


class KubeadmPhase(Model):
    bootstrap_token: Checksummed


class Named(Model):
    name: str
    namespace: str


class DeploymentStatus(Named):
    selector: str
    replicas: Int32 | None = None
    ready_replicas: Int32 | None = None
    available_replicas: Int32 | None = None
    unavailable_replicas: Int32 | None = None
    updated_replicas: Int32 | None = None
    terminating_replicas: Int32 | None = None
    collision_count: Int32 | None = None
    observed_generation: int | None = None
    conditions: list[Embedded] | None = None
    last_update: Time | None = None


class IngressStatus(Named):
    load_balancer: Embedded | None = None


class ServiceStatus(IngressStatus):
    port: Int32
    conditions: list[Embedded] | None = None


class AccessPoint(Model):
    type: str
    value: str
    port: Int32
    urls: list[str] | None = None


class GatewayStatus(Model):
    parents: list[Embedded]
    route_ref: Embedded | None = None
    access_points: list[AccessPoint] | None = None


class VersionStatus(Model):
    version: str | None = Field(
        default=None, max_length=64, description="The version that last ran."
    )
    status: Literal[
        "Unknown",
        "Provisioning",
        "CertificateAuthorityRotating",
        "Upgrading",
        "Migrating",
        "Ready",
        "NotReady",
        "Sleeping",
        "WriteLimited",
    ] = "Provisioning"


class KubernetesResources(Model):
    version: VersionStatus | None = None
    deployment: DeploymentStatus | None = None
    service: ServiceStatus | None = None
    ingress: IngressStatus | None = None
    gateway: GatewayStatus | None = None


class AddonStatus(Model):
    enabled: bool
    last_update: Time | None = None


class TenantObject(Model):
    name: str | None = None
    namespace: str | None = None
    last_update: Time | None = None


class AgentStatus(TenantObject):
    mode: str | None = None


class ConfigMapStatus(Model):
    name: str | None = None
    checksum: str | None = None


class KonnectivityStatus(Model):
    enabled: bool
    config_map: ConfigMapStatus | None = None
    certificate: SecretStatus | None = None
    kubeconfig: SecretStatus | None = None
    sa: TenantObject | None = None
    clusterrolebinding: TenantObject | None = None
    agent: AgentStatus | None = None
    service: ServiceStatus | None = None
    gateway: GatewayStatus | None = None


class AddonsStatus(Model):
    core_dns: AddonStatus | None = Field(default=None, alias="coreDNS")
    kube_proxy: AddonStatus | None = None
    konnectivity: KonnectivityStatus | None = None


class CaRotation(Model):
    phase: Literal["Trusting", "Switching", "Waiting", "Finishing", "Complete"]
    observed_request: str | None = None
    refusal: str | None = Field(default=None, description="Why that request was not met.")
    dependents: list[str] | None = Field(default=None, description="The first 50.")
    dependent_count: int | None = None


class Entrance(Model):
    """The port for all tenants."""

    endpoint: str
    ca_bundle: str = Field(description="For routing by path, as PEM.")


class Projection(Model):
    name: str
    revision: str = Field(
        description="Of the CatalogEntry, as it was last tried. Or arriving, or leaving."
    )
    problem: str | None = None


class TenantStatus(Model):
    gateway: Entrance | None = None
    catalog: list[Projection] | None = None
    conditions: Conditions | None = None
    observed_generation: int | None = None
    control_plane_endpoint: str | None = None
    kubernetes_resources: KubernetesResources | None = None
    certificates: Certificates | None = None
    ca_rotation: CaRotation | None = None
    kubeconfig: Kubeconfigs | None = None
    storage: Storage | None = None
    migration: Migration | None = None
    kubeadmconfig: KubeadmConfig | None = None
    kubeadm_phase: KubeadmPhase | None = None
    addons: AddonsStatus | None = None
