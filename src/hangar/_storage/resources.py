"""Where an API server stores each resource."""

from collections.abc import Iterable

from hangar._support.errors import invalid

_CORE = (
    *("configmaps", "endpoints", "limitranges", "namespaces", "nodes", "persistentvolumeclaims"),
    *("persistentvolumes", "pods", "podtemplates", "replicationcontrollers", "resourcequotas"),
    *("secrets", "serviceaccounts", "services"),
)
# The other groups have their own name in front, as custom ones do.
_IN_GROUPS = {
    "apps": "controllerrevisions daemonsets deployments replicasets statefulsets",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs jobs",
    "policy": "poddisruptionbudgets",
    "admissionregistration.k8s.io": "mutatingadmissionpolicies mutatingadmissionpolicybindings "
    "mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings "
    "validatingwebhookconfigurations",
    "certificates.k8s.io": "certificatesigningrequests clustertrustbundles",
    "coordination.k8s.io": "leasecandidates leases",
    "discovery.k8s.io": "endpointslices",
    "flowcontrol.apiserver.k8s.io": "flowschemas prioritylevelconfigurations",
    "networking.k8s.io": "ingressclasses ingresses ipaddresses networkpolicies servicecidrs",
    "node.k8s.io": "runtimeclasses",
    "rbac.authorization.k8s.io": "clusterrolebindings clusterroles rolebindings roles",
    "resource.k8s.io": "deviceclasses resourceclaims resourceclaimtemplates resourceslices",
    "scheduling.k8s.io": "priorityclasses",
    "storage.k8s.io": "csidrivers csinodes csistoragecapacities storageclasses volumeattachments "
    "volumeattributesclasses",
}
_BUILT_IN = ("", *_IN_GROUPS)
_KNOWN = (*_CORE, "events", *(f"{p}.{g}" for g, ps in _IN_GROUPS.items() for p in ps.split()))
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
        misgrouped = group in _BUILT_IN and not is_built_in(resource)
        if not known or misgrouped or group == "events.k8s.io":
            raise invalid(
                f"{resource} in spec.resources cannot be encrypted. Write the plural and any "
                "group, such as secrets or deployments.apps."
            )


def is_built_in(resource: str) -> bool:
    """Not with the wrong group, as in `deployments.batch`, which names another's directory."""
    rivals = (other for other in _KNOWN if directory_of(other) == directory_of(resource))
    return resource.partition(".")[2] in _BUILT_IN and next(rivals, resource) == resource


def is_shadowed(plural: str, group: str) -> bool:
    """Whether kubectl takes that plural, without a group, for a built-in resource instead."""
    return group not in _BUILT_IN and any(known.partition(".")[0] == plural for known in _KNOWN)


def directory_of(resource: str) -> bytes:
    plural, _, group = resource.partition(".")
    usual = plural if group in _BUILT_IN else f"{group}/{plural}"
    return f"{_IRREGULAR.get(resource, usual)}/".encode()


def plural_in(directory: str) -> str:
    """Of the resource that is stored there."""
    irregular = (resource for resource, own in _IRREGULAR.items() if own == directory)
    return next(irregular, directory.rpartition("/")[2]).partition(".")[0]


class Directories:
    def __init__(self, resources: Iterable[str]) -> None:
        self._resources = {directory_of(resource): resource for resource in resources}

    def resource_at(self, key: bytes) -> str | None:
        return next((name for at, name in self._resources.items() if key.startswith(at)), None)
