"""Short ways to write the objects that Hangar keeps inside a tenant."""

from hangar._kube import objects
from hangar._kube.objects import Kind, Object

Planned = list[tuple[Kind, Object]]

_RBAC = "rbac.authorization.k8s.io"


def make(kind: Kind, key: str, metadata: Object | None = None, **fields: object) -> Planned:
    return [(kind, kind.new(key, metadata, **fields))]


def group(name: str) -> Object:
    return {"apiGroup": _RBAC, "kind": "Group", "name": name}


def user(name: str) -> Object:
    return {"apiGroup": _RBAC, "kind": "User", "name": name}


def binding(key: str, role: str, *subjects: Object) -> Planned:
    namespaced = "/" in key
    return make(
        objects.ROLE_BINDING if namespaced else objects.CLUSTER_ROLE_BINDING,
        key,
        roleRef={"apiGroup": _RBAC, "kind": "Role" if namespaced else "ClusterRole", "name": role},
        subjects=list(subjects),
    )


def get_rule(resource: str, **more: object) -> list[Object]:
    return [{"apiGroups": [""], "resources": [resource], "verbs": ["get"], **more}]


def readable(config_map: str, role: str, *readers: Object) -> Planned:
    namespace, name = config_map.split("/")
    key = f"{namespace}/{role}"
    rules = get_rule("configmaps", resourceNames=[name])
    return [*make(objects.ROLE, key, rules=rules), *binding(key, role, *readers)]
