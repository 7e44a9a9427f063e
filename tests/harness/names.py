"""The names that users rely on. They are spelt out again, so that changing one fails a test."""

from hangar._kube.objects import Kind, Object, annotations_of, dig

from harness.objects import conditions_of, is_true

KAMAJI = "kamaji.clastix.io"
TENANT = Kind(f"{KAMAJI}/v1alpha1", "TenantControlPlane", "tenantcontrolplanes")
DATASTORE = Kind(f"{KAMAJI}/v1alpha1", "DataStore", "datastores", namespaced=False)
KUBECONFIG_GENERATOR = Kind(
    f"{KAMAJI}/v1alpha1", "KubeconfigGenerator", "kubeconfiggenerators", namespaced=False
)
HANGAR = "kubehangar.io"
NODE_SET = Kind(f"{HANGAR}/v1alpha1", "NodeSet", "nodesets")
BACKUP, BACKUP_SCHEDULE, RESTORE, CHECKPOINT, RESET = (
    Kind(f"{HANGAR}/v1alpha1", name, f"{name.lower()}s")
    for name in ("Backup", "BackupSchedule", "Restore", "Checkpoint", "Reset")
)
ENCRYPTION = Kind(f"{HANGAR}/v1alpha1", "Encryption", "encryptions")
POOL = Kind(f"{HANGAR}/v1alpha1", "Pool", "pools")
CATALOG_ENTRY = Kind(f"{HANGAR}/v1alpha1", "CatalogEntry", "catalogentries", namespaced=False)
RETAINED_TENANT = Kind(f"{HANGAR}/v1alpha1", "RetainedTenant", "retainedtenants", namespaced=False)
ETCD_OPERATOR = "etcd-operator.cozystack.io"
ETCD_CLUSTER, ETCD_MEMBER, ETCD_SNAPSHOT, ETCD_DEFRAG = ETCD_KINDS = tuple(
    Kind(f"{ETCD_OPERATOR}/v1alpha2", name, f"{name.lower()}s")
    for name in ("EtcdCluster", "EtcdMember", "EtcdSnapshot", "EtcdDefrag")
)
ETCD_CLUSTER_LABEL = f"{ETCD_OPERATOR}/cluster"
SYSTEM_NAMESPACE = "hangar-system"
GATEWAY = "hangar-gateway"
PROJECT_LABEL = f"{KAMAJI}/project"
NAME_LABEL = f"{KAMAJI}/name"
ROTATE_ANNOTATION = f"certs.{KAMAJI}/rotate"
PAUSE_ANNOTATION = f"{KAMAJI}/paused"
ADOPTED_BY_HANGAR = "adopted-by-hangar"
RESUME_REPLICAS_ANNOTATION = "kubehangar.io/resume-replicas"
FREEZE_ANNOTATION = f"{HANGAR}/freeze-after"
SLEEP_ANNOTATION = f"{HANGAR}/sleep-after"
RESTORE_ANNOTATION = f"{HANGAR}/restore"
CATALOG_LABEL = f"{HANGAR}/catalog-entry"
POOL_LABEL = f"{HANGAR}/pool"
POOL_STATE_LABEL = f"{HANGAR}/pool-state"
TEMPORARY_LABEL = f"{HANGAR}/temporary"
EXPIRES_AFTER_LABEL = f"{HANGAR}/expires-after-seconds"
STALLED = "Stalled"
ASLEEP = "Asleep"


def is_asleep(tenant: Object) -> bool:
    return bool(dig(conditions_of(tenant), "Ready.reason") == ASLEEP)


def is_adopted(tenant: Object) -> bool:
    return annotations_of(tenant).get(PAUSE_ANNOTATION) == ADOPTED_BY_HANGAR


def is_kamajis(tenant: Object) -> bool:
    """Kamaji writes a status without conditions, and Hangar never does."""
    status = tenant.get("status", {})
    begun = dig(status, "storage.setup.schema") or dig(status, "certificates.ca.secretName")
    return bool(begun) and not status.get("conditions") and not is_adopted(tenant)


def is_stalled(resource: Object) -> bool:
    return is_true(resource, STALLED)


def is_migrating(tenant: Object) -> bool:
    return dig(tenant, "status.migration.phase", "Complete") not in ("Complete", "Failed")


def workload(kind: str, key: str) -> str:
    return f"{kind}.{key.replace('/', '.')}"


def tenant_workload(key: str) -> str:
    return workload("tenant", key)
