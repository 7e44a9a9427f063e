"""What an API server records. It is never a body, as those hold secrets."""

from hangar._features.tenant.credentials import KWOK_USER, MANAGER
from hangar._features.tenant.plan.pods import Sidecars
from hangar._kube.objects import Object
from hangar._support import yamltext
from hangar._workload import AUDIT_LOG, File, file_at

_CONTROL_PLANE = [
    *("system:apiserver", "system:kube-controller-manager", "system:kube-scheduler"),
    *(MANAGER.common_name, KWOK_USER.common_name),
]
_READ_EVERYTHING = [
    f"system:serviceaccount:kube-system:{name}"
    for name in ("generic-garbage-collector", "namespace-controller", "resourcequota-controller")
]
_READS = {"verbs": ["get", "list", "watch"]}
_LEASES = {"resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]}
_LEFT_OUT: list[Object] = [
    {"nonResourceURLs": ["/healthz*", "/livez*", "/readyz*"]},
    {"users": ["system:apiserver"]},
    {"users": _CONTROL_PLANE + _READ_EVERYTHING} | _READS,
    {"users": _CONTROL_PLANE} | _LEASES,
    {"userGroups": ["system:nodes"]} | _READS,
    {"userGroups": ["system:nodes"]} | _LEASES,
]
POLICY = yamltext.dump(
    {
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [*({"level": "None", **rule} for rule in _LEFT_OUT), {"level": "Metadata"}],
    }
)


def plan_sidecars(policy: File) -> Sidecars:
    flags = {
        "audit-policy-file": file_at(policy.name),
        "audit-log-path": AUDIT_LOG,
        "audit-log-maxsize": "50",
        "audit-log-maxbackup": "3",
    }
    return Sidecars(files=(policy,), flags=flags)
