"""What a hub needs before the manager can work: the CRDs and the manager's rights."""

from typing import Any

from hangar._api import names
from hangar._api.crd import crd
from hangar._api.datastore import DataStore
from hangar._api.names import MANAGER
from hangar._api.tenant import Tenant
from hangar._features.nodes.resource import NodeSet
from hangar._kube import objects
from hangar._kube.model import CustomResource
from hangar._kube.objects import Kind, Object
from hangar._manager.features import ETCD_KINDS, TENANT_KINDS


def crds(*, tenants: bool = True, etcd: bool = True, nodes: bool = False) -> list[Object]:
    local: tuple[type[CustomResource], ...] = (NodeSet,)
    return [crd(model) for model in TENANT_KINDS * tenants + local * nodes + ETCD_KINDS * etcd]


def rbac() -> list[Object]:
    def rule(group: str, resources: list[str], *verbs: str) -> Object:
        return {"apiGroups": [group], "resources": resources, "verbs": list(verbs)}

    def plurals(group: str) -> list[str]:
        return [m.KIND.plural for m in (*TENANT_KINDS, *ETCD_KINDS) if m.KIND.group == group]

    def definitions(group: str) -> Object:
        named = {"resourceNames": [f"{kind}.{group}" for kind in plurals(group)]}
        return rule("apiextensions.k8s.io", [objects.CRD.plural], "get", "create", "patch") | named

    kinds, own_kinds, etcd_kinds = map(plurals, (names.KAMAJI, names.HANGAR, names.ETCD_OPERATOR))
    read = ("get", "list", "watch")
    keep = (*read, "create", "update", "delete")
    edit = (*read, "create", "patch", "delete")
    rules = [
        rule(names.KAMAJI, kinds, *read, "patch"),
        rule(names.KAMAJI, [Tenant.KIND.plural], "create", "delete"),
        rule(names.KAMAJI, [f"{kind}/status" for kind in kinds], "patch"),
        definitions(names.KAMAJI),
        rule(names.HANGAR, own_kinds, *edit),
        rule(names.HANGAR, [f"{kind}/status" for kind in own_kinds], "patch"),
        definitions(names.HANGAR),
        rule("", ["configmaps"], *edit),
        rule("", ["namespaces", "pods", "limitranges"], "list", "watch"),
        rule("authorization.k8s.io", ["subjectaccessreviews"], "create"),
        rule("discovery.k8s.io", ["endpointslices"], *edit),
        rule("apps", ["deployments"], *keep, "patch"),
        rule("networking.k8s.io", ["ingresses", "networkpolicies"], *keep),
        rule("gateway.networking.k8s.io", ["tlsroutes"], *keep),
        rule(names.ETCD_OPERATOR, etcd_kinds, *edit),
        rule(names.ETCD_OPERATOR, [f"{kind}/status" for kind in etcd_kinds], "patch"),
        definitions(names.ETCD_OPERATOR),
        rule(names.KAMAJI, [DataStore.KIND.plural], "get", "list", "create", "patch", "delete"),
        rule("", ["pods", "persistentvolumeclaims"], *edit),
        rule("cert-manager.io", ["certificates"], "get", "create", "patch", "delete"),
        rule("", ["secrets"], *edit),
        rule("", ["events"], "create"),
        rule("", ["services"], *keep),
        rule("policy", ["poddisruptionbudgets"], *keep),
    ]
    leases = [rule("coordination.k8s.io", ["leases"], "get", "list", "create", "update")]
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
