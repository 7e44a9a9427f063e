"""TenantControlPlane, which the code calls a tenant, and the objects that belong to one."""

from msgspec import field

from hangar._api import names
from hangar._api.control_plane import DeploymentSettings
from hangar._api.tenant_spec import TenantSpec
from hangar._api.tenant_status import Migration, TenantStatus
from hangar._kube.model import CustomResource, ObjectMeta, Resource
from hangar._kube.models import ConfigMap, Secret
from hangar._kube.objects import Kind
from hangar._support import flags

FINALIZER = f"finalizer.{names.KAMAJI}"

PAUSE_ANNOTATION = f"{names.KAMAJI}/paused"
ADOPTED_BY_HANGAR = "adopted-by-hangar"
"""As that annotation's value, it pauses Kamaji alone."""
HANDING_BACK = "handing-back"
"""As that annotation's value, it has Hangar give an adopted tenant back to Kamaji."""
KEEP_DATA_ANNOTATION = f"{names.HANGAR}/keep-data"
PROTECTED_ANNOTATION = f"{names.HANGAR}/protected"
KEY_ALGORITHM_ANNOTATION = f"{names.HANGAR}/key-algorithm"
RESUME_REPLICAS_ANNOTATION = f"{names.HANGAR}/resume-replicas"
FREEZE_ANNOTATION = f"{names.HANGAR}/freeze-after"
SLEEP_ANNOTATION = f"{names.HANGAR}/sleep-after"
NEVER = "never"
"""As the value of those two."""
SELECTOR_ANNOTATION = f"{names.HANGAR}/datastore-selector"
LOWER_REVISION_ANNOTATION = f"{names.HANGAR}/accept-lower-revision"
FORMER_ENDPOINT_ANNOTATION = f"{names.HANGAR}/former-endpoint"
RESTART_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
"""A new value replaces the tenant's replicas."""
REQUEST_ANNOTATION = f"{names.HANGAR}/request"
"""A new value has whatever has failed tried again at once."""
RESTORE_ANNOTATION = f"{names.HANGAR}/restore"
"""Keeps the tenant stopped until the Restore that it names is complete."""
UNDELETING_ANNOTATION = f"{names.HANGAR}/undeleting"
"""Keeps the tenant from starting until the RetainedTenant that it names has filled it."""
MIGRATION = "the tenant's migration"

STOPPED = "Stopped"
ASLEEP = "Asleep"
PAUSED = "Paused"
ADOPTED = "Adopted"
MIGRATING = "Migrating"
RESTORING = "Restoring"
UP_TO_DATE = "UpToDate"
FULLY_APPLIED = "FullyApplied"

_OBSERVED = ".status.kubernetesResources"
# Against the version that has run, not the one last asked for: a mistyped upgrade can be taken
# back, and two quick edits cannot skip a version.
_INSTALLED = "oldSelf.status.kubernetesResources.version.version"
_NO_UPGRADE = (
    "!has(self.spec) || !has(oldSelf.spec) || "
    "self.spec.kubernetes.version == oldSelf.spec.kubernetes.version || !has(oldSelf.status) || "
    "!has(oldSelf.status.kubernetesResources) || "
    f"!has(oldSelf.status.kubernetesResources.version) || !has({_INSTALLED})"
)
_MINOR_STEP = f"int(self.spec.kubernetes.version.split('.')[1]) - int({_INSTALLED}.split('.')[1])"


def _matches_setup(field: str, part: str) -> tuple[str, str]:
    in_use = f"oldSelf.status.storage.setup.{part}"
    return (
        f"!has(self.spec) || !has(self.spec.{field}) || !has(oldSelf.spec) || "
        f"has(oldSelf.spec.{field}) || !has(oldSelf.status) || !has(oldSelf.status.storage) || "
        f"!has(oldSelf.status.storage.setup) || !has({in_use}) || self.spec.{field} == {in_use}",
        f"spec.{field} cannot be chosen once the tenant has one; create another tenant instead",
    )


class Tenant(CustomResource):
    """A Kubernetes control plane: an API server, a controller-manager and a scheduler."""

    RULES = (
        (
            f"self.metadata.name.matches('^{names.TENANT_NAME}$')",
            "the name must be at most 63 lower-case letters, digits and dashes, "
            "start with a letter and not end with a dash",
        ),
        (
            f"{_NO_UPGRADE} || {_MINOR_STEP} <= 1",
            "spec.kubernetes.version cannot skip a minor version: upgrade one at a time "
            "and let each run, as `hangar upgrade` and the Upgrade resource do",
        ),
        (
            f"{_NO_UPGRADE} || {_MINOR_STEP} >= 0",
            "spec.kubernetes.version cannot go back a minor version: "
            "create another tenant for the older one",
        ),
        _matches_setup("dataStoreSchema", "schema"),
        _matches_setup("dataStoreUsername", "user"),
    )

    KIND = Kind(f"{names.KAMAJI}/v1alpha1", "TenantControlPlane", "tenantcontrolplanes")
    SHORT_NAMES = ("tcp",)
    COLUMNS = {
        "Version": ("string", ".spec.kubernetes.version"),
        "Installed Version": ("string", f"{_OBSERVED}.version.version"),
        "Status": ("string", f"{_OBSERVED}.version.status"),
        "Control-Plane endpoint": ("string", ".status.controlPlaneEndpoint"),
        "Kubeconfig": ("string", ".status.kubeconfig.admin.secretName"),
        "Datastore": ("string", ".status.storage.dataStoreName"),
    }
    SCALE = {
        "specReplicasPath": ".spec.controlPlane.deployment.replicas",
        "statusReplicasPath": f"{_OBSERVED}.deployment.replicas",
        "labelSelectorPath": f"{_OBSERVED}.deployment.selector",
    }

    # Kamaji's CRD lets a tenant have no spec. It then has no version either.
    spec: TenantSpec = field(default_factory=TenantSpec.plain)
    status: TenantStatus = field(default_factory=TenantStatus)

    @property
    def deployment(self) -> DeploymentSettings:
        return self.spec.control_plane.deployment

    @property
    def workload_name(self) -> str:
        return names.tenant_workload(self.key)

    @property
    def short_name(self) -> str:
        """As the command line takes it."""
        return names.short(self.key)

    @property
    def version(self) -> str:
        """The version that the spec asks for, without its `v`."""
        return self.spec.kubernetes.version.removeprefix("v")

    @property
    def installed_version(self) -> str:
        """The version that last ran, without its `v`."""
        return self.status.kubernetes_resources.version.version.removeprefix("v")

    @property
    def has_certificates(self) -> bool:
        """From then on, it has an account in its datastore too."""
        return bool(self.status.certificates.ca.secret_name)

    @property
    def serves(self) -> bool:
        deployment = self.status.kubernetes_resources.deployment
        return bool(deployment and deployment.ready_replicas)

    @property
    def is_stopped(self) -> bool:
        return not self.deployment.replicas

    @property
    def is_asleep(self) -> bool:
        return self.reason == ASLEEP

    @property
    def is_adopted(self) -> bool:
        return self.annotations.get(PAUSE_ANNOTATION) == ADOPTED_BY_HANGAR

    @property
    def is_handing_back(self) -> bool:
        return self.annotations.get(PAUSE_ANNOTATION) == HANDING_BACK

    @property
    def is_kamajis(self) -> bool:
        """Kamaji writes a status without conditions, and Hangar never does."""
        has_begun = self.status.storage.setup.schema or self.has_certificates
        is_marked = self.is_adopted or self.is_handing_back
        return bool(has_begun) and not (self.conditions or is_marked)

    @property
    def keeps_data(self) -> bool:
        return self.is_switched_on(KEEP_DATA_ANNOTATION)

    @property
    def has_own_encryption_config(self) -> bool:
        given = map(flags.flag_name, self.deployment.extra_args.api_server)
        return "encryption-provider-config" in given

    @property
    def awaited_restore(self) -> str | None:
        return self.annotations.get(RESTORE_ANNOTATION)

    @property
    def migration(self) -> Migration | None:
        """The one that is under way."""
        record = self.status.migration
        return record if record and record.phase not in ("Complete", "Failed") else None

    @property
    def is_between_datastores(self) -> bool:
        """In a migration's other phases, only a copy that nobody uses is left to erase."""
        record = self.migration
        return record is not None and record.phase in ("Copying", "Freezing", "Switching")

    @property
    def held_by(self) -> str | None:
        """The operation that has the tenant's data to itself, across restarts of the manager."""
        if retained := self.annotations.get(UNDELETING_ANNOTATION):
            return f"RetainedTenant {retained}"
        if self.is_between_datastores:
            return MIGRATION
        return None if self.awaited_restore is None else f"Restore {self.awaited_restore}"

    @property
    def overrides(self) -> set[tuple[str, str]]:
        """Resources and their DataStores: those asked for, and those that objects are to leave."""
        storage = self.status.storage
        return {
            *((one.resource, one.data_store) for one in self.spec.data_store_overrides),
            *(storage.overrides or {}).items(),
            *storage.moved_from.items(),
        }

    @property
    def keeps_more_than_events_elsewhere(self) -> bool:
        return any(resource != "/events" for resource, _ in self.overrides)

    def owned(self, component: str, key: str = "") -> ObjectMeta:
        """The metadata of an object that it has in the hub, by default `<tenant>-<component>`."""
        labels = {
            names.PROJECT_LABEL: "kamaji",
            names.NAME_LABEL: self.name,
            names.COMPONENT_LABEL: component,
        }
        key = key or f"{self.key}-{component}"
        return ObjectMeta.of(key, labels=labels, owner_references=[self.as_owner()])


def is_paused(resource: Resource) -> bool:
    """Kamaji's annotation also pauses KubeconfigGenerators, and the renewal of a Secret."""
    return resource.annotations.get(PAUSE_ANNOTATION, ADOPTED_BY_HANGAR) != ADOPTED_BY_HANGAR


def tenant_labelled_on(resource: Resource) -> str:
    return resource.beside(resource.labels.get(names.NAME_LABEL, ""))


class TenantSecret(Secret):
    SELECTOR = f"{names.PROJECT_LABEL}=kamaji"


class TenantConfigMap(ConfigMap):
    SELECTOR = TenantSecret.SELECTOR
