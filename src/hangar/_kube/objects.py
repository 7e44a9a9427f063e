"""Kubernetes objects as plain dictionaries, and the built-in kinds that Hangar uses."""

import base64
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

Object = dict[str, Any]


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, key: str = "") -> str:
        """`key` is `namespace/name`, `name` for a cluster-wide kind, or `namespace/` for all."""
        namespace, _, name = key.partition("/") if self.namespaced else ("", "", key)
        parts = ["namespaces", namespace] if namespace else []
        parts += [self.plural, name] if name else [self.plural]
        return "/".join([group_path(self.api_version), *(quote(part, "") for part in parts)])

    def typed(self, item: Object) -> Object:
        """The items of a built-in kind's list do not say what they are."""
        return {"apiVersion": self.api_version, "kind": self.name} | item

    def new(self, key: str, metadata: Object | None = None, **fields: object) -> Object:
        namespace, _, name = key.rpartition("/")
        names = {"name": name, "namespace": namespace} if namespace else {"name": name}
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            "metadata": names | (metadata or {}),
            **fields,
        }


def group_path(api_version: str) -> str:
    return ("/apis/" if "/" in api_version else "/api/") + quote(api_version)


_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"
ADMISSION_POLICY = Kind(
    _ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", namespaced=False
)
ADMISSION_POLICY_BINDING = Kind(
    _ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
    namespaced=False,
)
ADMISSION_WEBHOOK = Kind(
    _ADMISSION,
    "ValidatingWebhookConfiguration",
    "validatingwebhookconfigurations",
    namespaced=False,
)
API_SERVICE = Kind("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
CERTIFICATE = Kind("cert-manager.io/v1", "Certificate", "certificates")
CERTIFICATE_SIGNING_REQUEST = Kind(
    "certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", False
)
CLUSTER_ROLE = Kind(_RBAC, "ClusterRole", "clusterroles", namespaced=False)
CLUSTER_ROLE_BINDING = Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", namespaced=False)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
CRD = Kind(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    "customresourcedefinitions",
    namespaced=False,
)
CRON_JOB = Kind("batch/v1", "CronJob", "cronjobs")
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
DISRUPTION_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
ENDPOINTS = Kind("v1", "Endpoints", "endpoints")
ENDPOINT_SLICE = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
EVENT = Kind("v1", "Event", "events")
GATEWAY_CLASS = Kind("gateway.networking.k8s.io/v1", "GatewayClass", "gatewayclasses", False)
INGRESS = Kind("networking.k8s.io/v1", "Ingress", "ingresses")
INGRESS_CLASS = Kind("networking.k8s.io/v1", "IngressClass", "ingressclasses", namespaced=False)
JOB = Kind("batch/v1", "Job", "jobs")
LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases")
NAMESPACE = Kind("v1", "Namespace", "namespaces", namespaced=False)
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
NODE = Kind("v1", "Node", "nodes", namespaced=False)
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges")
POD = Kind("v1", "Pod", "pods")
REPLICA_SET = Kind("apps/v1", "ReplicaSet", "replicasets")
ROLE = Kind(_RBAC, "Role", "roles")
ROLE_BINDING = Kind(_RBAC, "RoleBinding", "rolebindings")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
STATEFUL_SET = Kind("apps/v1", "StatefulSet", "statefulsets")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)
TLS_ROUTE = Kind("gateway.networking.k8s.io/v1", "TLSRoute", "tlsroutes")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes", namespaced=False)
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")


def dig(value: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path."""
    for step in path.split("."):
        if not isinstance(value, dict) or value.get(step) is None:
            return default
        value = value[step]
    return value


def key_of(resource: Object) -> str:
    metadata = resource["metadata"]
    namespace = metadata.get("namespace")
    return f"{namespace}/{metadata['name']}" if namespace else str(metadata["name"])


def annotations_of(resource: Object) -> dict[str, str]:
    return dict(dig(resource, "metadata.annotations", {}))


def labels_of(resource: Object) -> dict[str, str]:
    return dict(dig(resource, "metadata.labels", {}))


def owners_of(resource: Object) -> list[Object]:
    return list(dig(resource, "metadata.ownerReferences", []))


def pruned(fields: Object) -> Object:
    """Without those that say nothing. False and 0 do."""
    return {name: value for name, value in fields.items() if value not in (None, "", {}, [])}


def beside(resource: Object, name: object) -> str:
    """The key of that name in the resource's namespace."""
    return f"{resource['metadata']['namespace']}/{name}"


def without_bookkeeping(resource: Object) -> Object:
    resource["metadata"].pop("managedFields", None)
    return resource


def is_deleting(resource: Object) -> bool:
    return "deletionTimestamp" in resource["metadata"]


def includes(actual: Any, wanted: Any) -> bool:
    """Whether `actual` has everything in `wanted`. Others may have added keys to mappings."""
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            includes(actual.get(name), value) for name, value in wanted.items()
        )
    if isinstance(wanted, list):
        items = actual or []
        return len(items) == len(wanted) and all(map(includes, items, wanted))
    return bool(actual == wanted)


def encode_data(data: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(value).decode() for name, value in data.items()}
