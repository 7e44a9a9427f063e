"""What a hub needs before the manager can work: the CRDs and the manager's rights."""

from collections.abc import Mapping, Sequence
from typing import Any

from hangar._api import names
from hangar._api.backup import Backup, BackupSchedule, Restore
from hangar._api.catalog import CatalogEntry
from hangar._api.datastore import DataStore
from hangar._api.encryption import Encryption
from hangar._api.etcd.cluster import EtcdCluster
from hangar._api.etcd.defrag import EtcdDefrag
from hangar._api.etcd.member import EtcdMember
from hangar._api.etcd.snapshot import EtcdSnapshot
from hangar._api.kubeconfig_generator import KubeconfigGenerator
from hangar._api.node_set import NodeSet
from hangar._api.pool import Pool
from hangar._api.schema import Model, openapi
from hangar._api.tenant import TenantControlPlane
from hangar._kube import objects
from hangar._kube.objects import Kind, Object

MANAGER = "hangar-manager"
DEFAULT_ETCD = "datastore"

_REASON = ("string", '.status.conditions[?(@.type=="Ready")].reason')


def _crd(
    kind: Kind,
    model: type[Model],
    *,
    short_names: Sequence[str] = (),
    columns: Mapping[str, tuple[str, str]] = {},
    subresources: Mapping[str, Object] = {},
) -> Object:
    group, version = kind.api_version.split("/")
    schema = openapi(model)
    schema["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    all_columns = {**columns, "Age": ("date", ".metadata.creationTimestamp")}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}, **subresources},
        "additionalPrinterColumns": [
            {"name": name, "type": type_, "jsonPath": path}
            for name, (type_, path) in all_columns.items()
        ],
    }
    spec = {
        "group": group,
        "scope": "Namespaced" if kind.namespaced else "Cluster",
        "names": {
            "kind": kind.name,
            "plural": kind.plural,
            "singular": kind.name.lower(),
            "categories": ["kamaji" if group == names.KAMAJI else "hangar"],
            **({"shortNames": list(short_names)} if short_names else {}),
        },
        "versions": [served],
    }
    return objects.CRD.new(f"{kind.plural}.{group}", spec=spec)


def tenant_crds() -> list[Object]:
    observed = ".status.kubernetesResources"
    tenant_columns = {
        "Version": ".spec.kubernetes.version",
        "Installed Version": f"{observed}.version.version",
        "Status": f"{observed}.version.status",
        "Control-Plane endpoint": ".status.controlPlaneEndpoint",
        "Kubeconfig": ".status.kubeconfig.admin.secretName",
        "Datastore": ".status.storage.dataStoreName",
    }
    scale = {
        "specReplicasPath": ".spec.controlPlane.deployment.replicas",
        "statusReplicasPath": f"{observed}.deployment.replicas",
        "labelSelectorPath": f"{observed}.deployment.selector",
    }
    of_tenant, phase = (
        {"Tenant": ("string", ".spec.tenant")},
        {"Phase": ("string", ".status.phase")},
    )
    return [
        _crd(
            names.TENANT,
            TenantControlPlane,
            short_names=["tcp"],
            columns={name: ("string", path) for name, path in tenant_columns.items()},
            subresources={"scale": scale},
        ),
        _crd(
            names.DATASTORE,
            DataStore,
            columns={
                "Driver": ("string", ".spec.driver"),
                "Ready": ("boolean", ".status.ready"),
                "Tenants": ("integer", ".status.tenants"),
            },
        ),
        _crd(names.KUBECONFIG_GENERATOR, KubeconfigGenerator, short_names=["kc"]),
        _crd(names.BACKUP, Backup, columns=of_tenant | phase),
        _crd(names.BACKUP_SCHEDULE, BackupSchedule, columns=of_tenant | {"Status": _REASON}),
        _crd(names.RESTORE, Restore, columns=of_tenant | phase),
        _crd(names.ENCRYPTION, Encryption, columns=phase | {"Status": _REASON}),
        _crd(
            names.CATALOG_ENTRY,
            CatalogEntry,
            short_names=["ce"],
            columns={
                "Tenants": ("integer", ".status.tenants"),
                "In step": ("integer", ".status.inStep"),
                "Status": _REASON,
            },
        ),
        _crd(
            names.POOL,
            Pool,
            columns={
                "Size": ("integer", ".spec.size"),
                "Warm": ("integer", ".status.warm"),
                "Status": _REASON,
            },
        ),
    ]


def node_set_crd() -> Object:
    columns = {
        "Desired": ("integer", ".spec.replicas"),
        "Ready": ("integer", ".status.readyReplicas"),
        "Status": _REASON,
        "Subnet": ("string", ".status.subnet"),
    }
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    return _crd(names.NODE_SET, NodeSet, columns=columns, subresources={"scale": scale})


def etcd_crds() -> list[Object]:
    def scale(counted: str) -> dict[str, Object]:
        paths = {"specReplicasPath": ".spec.replicas", "labelSelectorPath": ".status.selector"}
        return {"scale": paths | {"statusReplicasPath": f".status.{counted}"}}

    version = {"Version": ("string", ".spec.version")}
    cluster = version | {
        "Replicas": ("integer", ".spec.replicas"),
        "Ready": ("integer", ".status.readyMembers"),
        "Status": _REASON,
    }
    member = {
        "Cluster": ("string", ".spec.clusterName"),
        **version,
        "Running": ("string", ".status.version"),
        "Ready": ("string", '.status.conditions[?(@.type=="Ready")].status'),
    }
    once = {"Cluster": ("string", ".spec.clusterRef.name"), "Phase": ("string", ".status.phase")}
    return [
        _crd(names.ETCD_CLUSTER, EtcdCluster, columns=cluster, subresources=scale("readyMembers")),
        _crd(names.ETCD_MEMBER, EtcdMember, columns=member, subresources=scale("replicas")),
        _crd(names.ETCD_SNAPSHOT, EtcdSnapshot, columns=once),
        _crd(names.ETCD_DEFRAG, EtcdDefrag, columns=once),
    ]


def rbac() -> list[Object]:
    def rule(group: str, resources: list[str], *verbs: str) -> Object:
        return {"apiGroups": [group], "resources": resources, "verbs": list(verbs)}

    kinds = [names.TENANT.plural, names.DATASTORE.plural, names.KUBECONFIG_GENERATOR.plural]
    etcd_kinds = [kind.plural for kind in names.ETCD_KINDS]
    own_kinds = [
        kind.plural
        for kind in (*names.BACKUP_KINDS, names.ENCRYPTION, names.POOL, names.CATALOG_ENTRY)
    ]
    read = ("get", "list", "watch")
    keep = (*read, "create", "update", "delete")
    edit = (*read, "create", "patch", "delete")
    rules = [
        rule(names.KAMAJI, kinds, *read, "patch"),
        rule(names.KAMAJI, [names.TENANT.plural], "create", "delete"),
        rule(names.KAMAJI, [f"{kind}/status" for kind in kinds], "patch"),
        rule("apiextensions.k8s.io", [objects.CRD.plural], "get", "create", "patch")
        | {"resourceNames": [f"{kind}.{names.KAMAJI}" for kind in kinds]},
        rule(names.HANGAR, own_kinds, *edit),
        rule(names.HANGAR, [f"{kind}/status" for kind in own_kinds], "patch"),
        rule("apiextensions.k8s.io", [objects.CRD.plural], "get", "create", "patch")
        | {"resourceNames": [f"{kind}.{names.HANGAR}" for kind in own_kinds]},
        rule("", ["configmaps"], *edit),
        rule("", ["namespaces", "pods"], "list", "watch"),
        rule("discovery.k8s.io", ["endpointslices"], *edit),
        rule("apps", ["deployments"], *keep, "patch"),
        rule("networking.k8s.io", ["ingresses"], *keep),
        rule("gateway.networking.k8s.io", ["tlsroutes"], *keep),
        rule(names.ETCD_OPERATOR, etcd_kinds, *edit),
        rule(names.ETCD_OPERATOR, [f"{kind}/status" for kind in etcd_kinds], "patch"),
        rule("apiextensions.k8s.io", [objects.CRD.plural], "get", "create", "patch")
        | {"resourceNames": [f"{kind}.{names.ETCD_OPERATOR}" for kind in etcd_kinds]},
        rule(names.KAMAJI, [names.DATASTORE.plural], "get", "list", "create", "patch", "delete"),
        rule("", ["pods", "persistentvolumeclaims"], *edit),
        rule("cert-manager.io", ["certificates"], "get", "create", "patch", "delete"),
        rule("", ["secrets"], *edit),
        rule("", ["events"], "create"),
        rule("", ["services"], *keep),
        rule("policy", ["poddisruptionbudgets"], *keep),
    ]
    leases = [
        rule("coordination.k8s.io", ["leases"], "create"),
        rule("coordination.k8s.io", ["leases"], "get", "update") | {"resourceNames": [MANAGER]},
    ]
    key = f"{names.SYSTEM_NAMESPACE}/{MANAGER}"
    account = {"kind": "ServiceAccount", "name": MANAGER, "namespace": names.SYSTEM_NAMESPACE}

    def bound(kind: Kind) -> dict[str, Any]:
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind.name, "name": MANAGER}
        return {"roleRef": role, "subjects": [account]}

    return [
        objects.NAMESPACE.new(names.SYSTEM_NAMESPACE),
        objects.SERVICE_ACCOUNT.new(key),
        objects.CLUSTER_ROLE.new(MANAGER, rules=rules),
        objects.CLUSTER_ROLE_BINDING.new(MANAGER, **bound(objects.CLUSTER_ROLE)),
        objects.ROLE.new(key, rules=leases),
        objects.ROLE_BINDING.new(key, **bound(objects.ROLE)),
    ]
