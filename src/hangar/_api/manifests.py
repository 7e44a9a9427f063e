"""What a hub needs before the manager can work: the CRDs and the manager's rights."""

from collections.abc import Mapping, Sequence

from hangar._api import names
from hangar._api.datastore import DataStore
from hangar._api.kubeconfig_generator import KubeconfigGenerator
from hangar._api.node_set import NodeSet
from hangar._api.schema import Model, openapi
from hangar._api.tenant import TenantControlPlane
from hangar._kube import objects
from hangar._kube.objects import Kind, Object

MANAGER = "hangar-manager"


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


def crds() -> list[Object]:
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
            columns={"Driver": ("string", ".spec.driver"), "Ready": ("boolean", ".status.ready")},
        ),
        _crd(names.KUBECONFIG_GENERATOR, KubeconfigGenerator, short_names=["kc"]),
        _crd(
            names.NODE_SET,
            NodeSet,
            columns={
                "Desired": ("integer", ".spec.replicas"),
                "Ready": ("integer", ".status.readyReplicas"),
                "Status": ("string", '.status.conditions[?(@.type=="Ready")].reason'),
                "Subnet": ("string", ".status.subnet"),
            },
            subresources={
                "scale": {
                    "specReplicasPath": ".spec.replicas",
                    "statusReplicasPath": ".status.replicas",
                }
            },
        ),
    ]


def rbac() -> list[Object]:
    def rule(group: str, resources: list[str], *verbs: str) -> Object:
        return {"apiGroups": [group], "resources": resources, "verbs": list(verbs)}

    kinds = [names.TENANT.plural, names.DATASTORE.plural, names.KUBECONFIG_GENERATOR.plural]
    read = ("get", "list", "watch")
    rules = [
        rule(names.KAMAJI, kinds, *read, "patch"),
        rule(names.KAMAJI, [f"{kind}/status" for kind in kinds], "patch"),
        rule(names.HANGAR, [names.NODE_SET.plural], *read, "patch", "delete"),
        rule(names.HANGAR, [f"{names.NODE_SET.plural}/status"], "patch"),
        rule("", ["secrets", "configmaps"], *read, "create", "patch", "delete"),
        rule("", ["events"], "create"),
    ]
    account = {"kind": "ServiceAccount", "name": MANAGER, "namespace": names.SYSTEM_NAMESPACE}
    return [
        objects.NAMESPACE.new(names.SYSTEM_NAMESPACE),
        objects.SERVICE_ACCOUNT.new(f"{names.SYSTEM_NAMESPACE}/{MANAGER}"),
        objects.CLUSTER_ROLE.new(MANAGER, rules=rules),
        objects.CLUSTER_ROLE_BINDING.new(
            MANAGER,
            roleRef={
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": MANAGER,
            },
            subjects=[account],
        ),
    ]
