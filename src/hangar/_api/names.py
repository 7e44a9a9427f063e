"""Names that users and other programs rely on. Importing this costs nothing."""

import re

from hangar._kube.objects import (
    Kind,
    Object,
    annotations_of,
    conditions_of,
    dig,
    is_true,
    labels_of,
)
from hangar._support.errors import BadInput

KAMAJI = "kamaji.clastix.io"
TENANT = Kind(f"{KAMAJI}/v1alpha1", "TenantControlPlane", "tenantcontrolplanes")
DATASTORE = Kind(f"{KAMAJI}/v1alpha1", "DataStore", "datastores", namespaced=False)
KUBECONFIG_GENERATOR = Kind(
    f"{KAMAJI}/v1alpha1", "KubeconfigGenerator", "kubeconfiggenerators", namespaced=False
)

HANGAR = "kubehangar.io"
NODE_SET = Kind(f"{HANGAR}/v1alpha1", "NodeSet", "nodesets")
BACKUP, BACKUP_SCHEDULE, RESTORE = BACKUP_KINDS = tuple(
    Kind(f"{HANGAR}/v1alpha1", name, f"{name.lower()}s")
    for name in ("Backup", "BackupSchedule", "Restore")
)
ENCRYPTION = Kind(f"{HANGAR}/v1alpha1", "Encryption", "encryptions")
POOL = Kind(f"{HANGAR}/v1alpha1", "Pool", "pools")
CATALOG_ENTRY = Kind(f"{HANGAR}/v1alpha1", "CatalogEntry", "catalogentries", namespaced=False)
TRIAL_PREFIX = "kms."
"""Of a plugin that runs for a moment. No tenant has a dot in its name."""
RELAY_PORT = 8082
MAX_NODES = 32
MAX_KMS_CREDENTIAL_BYTES = 2**14

ETCD_OPERATOR = "etcd-operator.cozystack.io"
ETCD_CLUSTER, ETCD_MEMBER, ETCD_SNAPSHOT, ETCD_DEFRAG = ETCD_KINDS = tuple(
    Kind(f"{ETCD_OPERATOR}/v1alpha2", name, f"{name.lower()}s")
    for name in ("EtcdCluster", "EtcdMember", "EtcdSnapshot", "EtcdDefrag")
)
ETCD_CLUSTER_NAME = "[a-z]([-a-z0-9]{0,54}[a-z0-9])?"
ETCD_CLUSTER_LABEL = f"{ETCD_OPERATOR}/cluster"
ETCD_ROLE_LABEL = f"{ETCD_OPERATOR}/role"
ETCD_MANAGED = "app.kubernetes.io/managed-by", "etcd-operator"
ETCD_MEMBER_FINALIZER = f"{ETCD_OPERATOR}/member-cleanup"
ETCD_CLUSTER_FINALIZER = f"{HANGAR}/etcd-members"

SYSTEM_NAMESPACE = "hangar-system"
GATEWAY = "hangar-gateway"
WRITE_POLICY = f"write-permissions.{HANGAR}"
DEFAULT_DATASTORE = "default"
DEFAULT_DATASTORE_SECRET = "datastore-default"
NAMESPACE_NAME = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
CATALOG_ENTRY_NAME = "[a-z]([-a-z0-9]{0,38}[a-z0-9])?"
TENANT_NAME = "[a-z]([-a-z0-9]{0,61}[a-z0-9])?"

PROJECT_LABEL = f"{KAMAJI}/project"
NAME_LABEL = f"{KAMAJI}/name"
COMPONENT_LABEL = f"{KAMAJI}/component"
REPLICA_SELECTOR = f"{NAME_LABEL},{COMPONENT_LABEL}=deployment"
LIFECYCLE_LABEL = f"{KAMAJI}/certificate_lifecycle_controller"
MANAGED_BY_LABEL = f"{KAMAJI}/managed-by"
MANAGED_FOR_LABEL = f"{KAMAJI}/managed-for"

TENANT_FINALIZER = f"finalizer.{KAMAJI}"
DATASTORE_FINALIZER = f"{KAMAJI}/TenantControlPlane"
NODE_SET_FINALIZER = f"{HANGAR}/nodes"
CATALOG_FINALIZER = f"{HANGAR}/catalog"
KEYS_FINALIZER = f"{HANGAR}/encryption-keys"

ROTATE_ANNOTATION = f"certs.{KAMAJI}/rotate"
PAUSE_ANNOTATION = f"{KAMAJI}/paused"
ADOPTED_BY_HANGAR = "adopted-by-hangar"
"""As that annotation's value, it pauses Kamaji alone."""
ADOPTION_CHECK_ANNOTATION = f"{HANGAR}/adoption-check"
KEEP_DATA_ANNOTATION = "kubehangar.io/keep-data"
KEY_ALGORITHM_ANNOTATION = "kubehangar.io/key-algorithm"
RESUME_REPLICAS_ANNOTATION = "kubehangar.io/resume-replicas"
SLEEP_ANNOTATION = f"{HANGAR}/sleep-after"
BACKED_UP_ANNOTATIONS = KEY_ALGORITHM_ANNOTATION, RESUME_REPLICAS_ANNOTATION, SLEEP_ANNOTATION
SELECTOR_ANNOTATION = f"{HANGAR}/datastore-selector"
CORDON_ANNOTATION = f"{HANGAR}/cordoned"
DRAIN_ANNOTATION = f"{HANGAR}/drain"
LOWER_REVISION_ANNOTATION = f"{HANGAR}/accept-lower-revision"
RESTORE_ANNOTATION = f"{HANGAR}/restore"
"""Keeps a tenant stopped until the Restore that it names is complete."""
MADE_FOR_ANNOTATION = f"{HANGAR}/etcd-cluster"
"""On a DataStore: the EtcdCluster that has made it."""
PROTECTED_ANNOTATION = f"{HANGAR}/protected"
EXPIRED_ANNOTATION = f"{HANGAR}/expired"
ROTATE_KEY_ANNOTATION = f"{HANGAR}/rotate-key"
ROTATE_CA_ANNOTATION = f"{HANGAR}/rotate-ca"
CA_ANNOTATION = f"{HANGAR}/ca"
"""On a Node: the hash of the CA that its certificate is from."""
REQUEST_ANNOTATION = f"{HANGAR}/request"
"""A new value has what has failed tried again, and an Encryption count its objects."""
SCHEDULED_FOR_LABEL = f"{HANGAR}/scheduled-for"
CATALOG_LABEL = f"{HANGAR}/catalog-entry"
ROUTE_LABEL = f"{HANGAR}/route"
ACTIVITY_ANNOTATION = f"{HANGAR}/activity"
"""On a route's ConfigMap: each new value is a gateway's report of outside traffic."""
POOL_LABEL = f"{HANGAR}/pool"
POOL_STATE_LABEL = f"{HANGAR}/pool-state"
ARRIVING, LEAVING = "arriving", "leaving"
"""In a tenant's status.catalog, in place of a revision."""
STARTING, WARM, CLAIMED = "starting", "warm", "claimed"
# Labels and not annotations, as a change to those starts a pass over the tenant.
TEMPORARY_LABEL = f"{HANGAR}/temporary"
EXPIRES_AFTER_LABEL = f"{HANGAR}/expires-after-seconds"
RENEWED_LABEL = f"{HANGAR}/renewed-at"

READY = "Ready"
STALLED = "Stalled"
FULLY_APPLIED = "FullyApplied"
WATCH_PROGRESS = "WatchProgress"
ISOLATED = "Isolated"
STOPPED = "Stopped"
ASLEEP = "Asleep"
PAUSED = "Paused"
ADOPTED = "Adopted"
UP_TO_DATE = "UpToDate"
MIGRATING = "Migrating"
RESTORING = "Restoring"
ENCRYPTED = "Encrypted"
KMS_DEGRADED = "KMSPluginsDegraded"


def tenant_key(text: str) -> str:
    """`namespace/name`, from what the user typed."""
    key = text if "/" in text else f"default/{text}"
    if not re.fullmatch(f"{NAMESPACE_NAME}/{TENANT_NAME}", key):
        raise BadInput(
            f"{text[:140]!r} cannot name a tenant. Write `name` or `namespace/name`, each at most "
            "63 lower-case letters, digits and inner dashes; the name starts with a letter."
        )
    return key


def short(key: str) -> str:
    return key.removeprefix("default/")


def server_name(key: str) -> str:
    """For the gateway to route by. Every tenant's certificate has it."""
    namespace, _, name = key.partition("/")
    return f"{name}.{namespace}.svc"


def key_of_server_name(host: str) -> str:
    return f"{parts[1]}/{parts[0]}" if (parts := host.split("."))[2:] == ["svc"] else ""


def gateway_path(key: str) -> str:
    return f"/clusters/{key.replace('/', ':')}"


def is_stopped(tenant: Object) -> bool:
    return bool(dig(tenant, "spec.controlPlane.deployment.replicas") == 0)


def is_asleep(tenant: Object) -> bool:
    return bool(dig(conditions_of(tenant), "Ready.reason") == ASLEEP)


def is_adopted(tenant: Object) -> bool:
    return annotations_of(tenant).get(PAUSE_ANNOTATION) == ADOPTED_BY_HANGAR


def is_paused(resource: Object) -> bool:
    return PAUSE_ANNOTATION in annotations_of(resource) and not is_adopted(resource)


def is_kamajis(tenant: Object) -> bool:
    """Kamaji writes a status without conditions, and Hangar never does."""
    status = tenant.get("status", {})
    begun = dig(status, "storage.setup.schema") or dig(status, "certificates.ca.secretName")
    return bool(begun) and not status.get("conditions") and not is_adopted(tenant)


def is_switched_on(resource: Object, annotation: str) -> bool:
    """By any value but "false": a typing slip must not cost the data."""
    return annotations_of(resource).get(annotation, "false").lower() != "false"


def keeps_data(tenant: Object) -> bool:
    return is_switched_on(tenant, KEEP_DATA_ANNOTATION)


def is_stalled(resource: Object) -> bool:
    return is_true(resource, STALLED)


def serves(tenant: Object) -> bool:
    return bool(dig(tenant, "status.kubernetesResources.deployment.readyReplicas"))


def pool_state(tenant: Object) -> str | None:
    return labels_of(tenant).get(POOL_STATE_LABEL)


def is_migrating(tenant: Object) -> bool:
    return dig(tenant, "status.migration.phase", "Complete") not in ("Complete", "Failed")


def is_between_datastores(tenant: Object) -> bool:
    """In a migration's other phases, only a copy that nobody uses is left to erase."""
    return dig(tenant, "status.migration.phase") in ("Copying", "Freezing", "Switching")


def is_being_restored(tenant: Object) -> bool:
    return RESTORE_ANNOTATION in annotations_of(tenant)


def keeps_more_than_events_elsewhere(tenant: Object) -> bool:
    return any(o.get("resource") != "/events" for o in dig(tenant, "spec.dataStoreOverrides", []))


def is_trial(key: str) -> bool:
    return key.partition("/")[2].startswith(TRIAL_PREFIX)


def workload(kind: str, key: str) -> str:
    return f"{kind}.{key.replace('/', '.')}"


def key_in(workload: str) -> str:
    return workload.partition(".")[2].replace(".", "/", 1)


def tenant_workload(key: str) -> str:
    return workload("tenant", key)


def tenant_of(workload: str) -> str | None:
    key = key_in(workload)
    return key if workload.startswith("tenant.") and not is_trial(key) else None
