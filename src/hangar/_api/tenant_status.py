"""The status of a TenantControlPlane: Kamaji's fields, and Hangar's additions."""

from typing import Annotated, Literal

from msgspec import field

from hangar._api.schema import Embedded, Int32, Schema
from hangar._kube.model import Model, Status, Time


class Checksummed(Model):
    checksum: str = ""
    last_update: Time = ""


class SecretStatus(Checksummed):
    secret_name: str = ""


class EtcdCertificates(Model):
    api_server: SecretStatus | None = None
    ca: SecretStatus | None = None


class Certificates(Model):
    ca: SecretStatus = field(default_factory=SecretStatus)
    api_server: SecretStatus = field(default_factory=SecretStatus)
    api_server_kubelet_client: SecretStatus = field(default_factory=SecretStatus)
    front_proxy_ca: SecretStatus = field(default_factory=SecretStatus, name="frontProxyCA")
    front_proxy_client: SecretStatus = field(default_factory=SecretStatus)
    sa: SecretStatus = field(default_factory=SecretStatus)
    etcd: EtcdCertificates | None = None


class Kubeconfigs(Model):
    admin: SecretStatus = field(default_factory=SecretStatus)
    controller_manager: SecretStatus = field(default_factory=SecretStatus)
    scheduler: SecretStatus = field(default_factory=SecretStatus)


class StorageConfig(Model):
    secret_name: str = ""
    checksum: str = ""


class StorageSetup(Checksummed):
    schema: str = ""
    user: str = ""


class StorageUsage(Model):
    stored_bytes: Annotated[
        int, Schema(description="The size of its objects, within a tenth.")
    ] = 0
    limit_bytes: int | None = None
    stopped_for: Annotated[
        str, Schema(description="Set while it is stopped for getting round its limit.")
    ] = ""


class StorageStatus(Model):
    driver: str = ""
    data_store_name: str = ""
    prefix: Annotated[str, Schema(description="The prefix of the tenant's keys in kine.")] = ""
    overrides: Annotated[
        dict[str, str] | None,
        Schema(description="For each resource that is kept elsewhere, the DataStore that has it."),
    ] = None
    moved_from: Annotated[
        dict[str, str],
        Schema(description="For each resource that has moved, where a copy is left to erase."),
    ] = {}
    usage: StorageUsage | None = None
    config: StorageConfig = field(default_factory=StorageConfig)
    setup: StorageSetup = field(default_factory=StorageSetup)
    certificate: SecretStatus = field(default_factory=SecretStatus)


MigrationPhase = Literal[
    "Copying", "Freezing", "Switching", "Cleaning", "Complete", "Returning", "Failed"
]


class Migration(Model):
    source: str
    target: str
    phase: MigrationPhase
    since: Time
    attempt: str
    message: Annotated[str, Schema(description="Why the migration has failed.")] = ""
    keys: int | None = None
    revision: Annotated[int | None, Schema(description="The target's revision at the switch.")] = (
        None
    )
    paused_milliseconds: int | None = None


class KubeadmConfig(Checksummed):
    configmap_name: str = ""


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
    conditions: list[Embedded] = []
    last_update: Time = ""


class IngressStatus(Named):
    load_balancer: Embedded | None = None


class ServiceStatus(Named):
    port: Int32
    load_balancer: Embedded | None = None
    conditions: list[Embedded] = []


class AccessPoint(Model):
    type: str
    value: str
    port: Int32
    urls: list[str] = []


class GatewayStatus(Model):
    parents: list[Embedded]
    route_ref: Embedded = {}
    access_points: list[AccessPoint] = []


VersionPhase = Literal[
    "Unknown",
    "Provisioning",
    "CertificateAuthorityRotating",
    "Upgrading",
    "Migrating",
    "Ready",
    "NotReady",
    "Sleeping",
    "WriteLimited",
]


class VersionStatus(Model):
    version: Annotated[str, Schema(maxLength=64, description="The version that last ran.")] = ""
    status: Annotated[VersionPhase | None, Schema(default="Provisioning")] = None


class KubernetesResources(Model):
    version: VersionStatus = field(default_factory=VersionStatus)
    deployment: DeploymentStatus | None = None
    service: ServiceStatus | None = None
    ingress: IngressStatus | None = None
    gateway: GatewayStatus | None = None


class AddonStatus(Model):
    enabled: bool
    last_update: Time = ""


class TenantObject(Model):
    name: str = ""
    namespace: str = ""
    last_update: Time = ""


class AgentStatus(TenantObject):
    mode: str = ""


class ConfigMapStatus(Model):
    name: str = ""
    checksum: str = ""


class KonnectivityStatus(Model):
    enabled: bool
    config_map: ConfigMapStatus = field(default_factory=ConfigMapStatus)
    certificate: SecretStatus = field(default_factory=SecretStatus)
    kubeconfig: SecretStatus = field(default_factory=SecretStatus)
    sa: TenantObject = field(default_factory=TenantObject)
    clusterrolebinding: TenantObject = field(default_factory=TenantObject)
    agent: AgentStatus = field(default_factory=AgentStatus)
    service: ServiceStatus | None = None
    gateway: GatewayStatus | None = None


class AddonsStatus(Model):
    core_dns: AddonStatus | None = field(default=None, name="coreDNS")
    kube_proxy: AddonStatus | None = None
    konnectivity: KonnectivityStatus | None = None


CaRotationPhase = Literal["Trusting", "Switching", "Waiting", "Finishing", "Complete"]


class CaRotationStatus(Model):
    phase: CaRotationPhase
    observed_request: str = ""
    refusal: Annotated[str, Schema(description="Why that request was refused.")] = ""
    dependents: Annotated[
        list[str], Schema(description="The first 50 things that still depend on the old keys.")
    ] = []
    dependent_count: int | None = None


class GatewayEndpointStatus(Model):
    """Hangar's gateway, which has one port for all tenants."""

    endpoint: str
    ca_bundle: Annotated[str, Schema(description="The CA to trust on the path route, as PEM.")]
    trusted_key: Annotated[
        str, Schema(description="The ID of the gateway's key, if the tenant's replicas trust one.")
    ] = ""


class CronJobs(Model):
    """What Hangar has seen of the CronJobs in a tenant that may sleep."""

    next_schedule_time: Annotated[Time, Schema(description="The tenant is awake by then.")] = ""


class ComponentUsage(Model):
    millicores: Annotated[int, Schema(description="Its mean use of the CPU since it started.")]
    mebibytes: Annotated[int, Schema(description="Its resident memory.")]


ARRIVING, LEAVING = "arriving", "leaving"


class Projection(Model):
    name: str
    revision: Annotated[
        str,
        Schema(
            description="The CatalogEntry's revision as it was last tried, arriving or leaving."
        ),
    ]
    problem: str = ""


class TenantStatus(Status):
    observed_generation: int = 0
    control_plane_endpoint: str = ""
    kubernetes_resources: KubernetesResources = field(default_factory=KubernetesResources)
    certificates: Certificates = field(default_factory=Certificates)
    kubeconfig: Kubeconfigs = field(default_factory=Kubeconfigs)
    storage: StorageStatus = field(default_factory=StorageStatus)
    kubeadmconfig: KubeadmConfig = field(default_factory=KubeadmConfig)
    kubeadm_phase: KubeadmPhase | None = None
    addons: AddonsStatus = field(default_factory=AddonsStatus)
    restarted_at: Annotated[
        str, Schema(description="The annotation restartedAt, once all replicas have restarted.")
    ] = ""
    observed_annotations: Annotated[
        dict[str, str],
        Schema(
            description="Those for recording and simulated nodes that the conditions speak of."
        ),
    ] = {}
    migration: Migration | None = None
    ca_rotation: CaRotationStatus | None = None
    gateway: GatewayEndpointStatus | None = None
    cron_jobs: CronJobs | None = None
    catalog: list[Projection] = []
    usage: Annotated[
        dict[str, ComponentUsage],
        Schema(description="On a cluster, what each component uses in its busiest replica."),
    ] = {}
