"""Where an API server stores each resource."""

from collections.abc import Iterable

from hangar._plan.tenant import invalid

_CORE = (
    *("configmaps", "endpoints", "limitranges", "namespaces", "nodes", "persistentvolumeclaims"),
    *("persistentvolumes", "pods", "podtemplates", "replicationcontrollers", "resourcequotas"),
    *("secrets", "serviceaccounts", "services"),
)
# The other groups have their own name in front, as custom ones do.
_BUILT_IN = (
    *("", "apps", "autoscaling", "batch", "policy"),
    *(
        f"{name}.k8s.io"
        for name in (
            *("admissionregistration", "certificates", "coordination", "discovery", "networking"),
            *("flowcontrol.apiserver", "node", "rbac.authorization", "resource", "scheduling"),
            "storage",
        )
    ),
)
_IRREGULAR = {
    "endpoints": "services/endpoints",
    "ingresses.networking.k8s.io": "ingress",
    "nodes": "minions",
    "replicationcontrollers": "controllers",
    "services": "services/specs",
}


def check(resources: Iterable[str]) -> None:
    """An API server would take a mistyped name, and encrypt nothing."""
    for resource in resources:
        group = resource.partition(".")[2]
        known = resource in _CORE if not group else group in _BUILT_IN or "." in group
        if not known or group == "events.k8s.io":
            raise invalid(
                f"{resource} in spec.resources cannot be encrypted. Write the plural and any "
                "group, such as secrets or deployments.apps."
            )


def directory_of(resource: str) -> bytes:
    plural, _, group = resource.partition(".")
    usual = plural if group in _BUILT_IN else f"{group}/{plural}"
    return f"{_IRREGULAR.get(resource, usual)}/".encode()


class Directories:
    def __init__(self, resources: Iterable[str]) -> None:
        self._resources = {directory_of(resource): resource for resource in resources}

    def resource_at(self, key: bytes) -> str | None:
        return next((name for at, name in self._resources.items() if key.startswith(at)), None)
