"""spec.writePermissions, as a policy that the tenant's own API server enforces."""

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._binaries.catalog import minor_of
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.credentials import MANAGER
from hangar._kube import objects
from hangar._kube.planned import Planned, make

WRITE_POLICY = f"write-permissions.{names.HANGAR}"
_FIRST_MINOR = 30

OBJECTS = [
    (objects.ADMISSION_POLICY, WRITE_POLICY),
    (objects.ADMISSION_POLICY_BINDING, WRITE_POLICY),
]

_USER = "request.userInfo.username"
SUBRESOURCE = "request.?subResource.orValue('')"
SYSTEM = (
    f"({_USER}.startsWith('system:node:') || "
    f"{_USER} in ['system:kube-controller-manager', 'system:kube-scheduler'])"
)
# What keeps the control plane running, and lets a deletion finish.
EXEMPT = {
    "servers": f"{_USER} in ['system:apiserver', '{MANAGER.common_name}']",
    "questions": "request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io']",
    "tokens": "request.resource.resource == 'serviceaccounts' && "
    f"({SUBRESOURCE} == 'token' || {SYSTEM})",
    "leases": "request.resource.group == 'coordination.k8s.io' && "
    f"(request.operation == 'UPDATE' || {SYSTEM})",
    "finalizers": "request.operation == 'UPDATE' && has(oldObject.metadata.deletionTimestamp)",
}
_ACTION = f"{SUBRESOURCE} == 'eviction' ? 'DELETE' : request.operation"


def blocked(tenant: Tenant) -> dict[str, str]:
    """The operations, each with its field."""
    asked = tenant.spec.write_permissions.to_dict()
    fields = {"CREATE": "blockCreation", "UPDATE": "blockUpdate", "DELETE": "blockDeletion"}
    return {operation: field for operation, field in fields.items() if asked.get(field)}


def is_possible(version: str) -> bool:
    return bool(version) and minor_of(version) >= _FIRST_MINOR


def plan_write_limits(tenant: TenantConfig) -> Planned:
    if not (blocked(tenant.resource) and is_possible(tenant.settled_version)):
        return []
    everything = {
        "apiGroups": ["*"],
        "apiVersions": ["*"],
        "resources": ["*/*"],
        "operations": ["CREATE", "UPDATE", "DELETE"],
    }
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [everything]},
        "matchConditions": [
            {"name": f"not-{name}", "expression": f"!({rule})"} for name, rule in EXEMPT.items()
        ],
        "validations": [
            {
                "expression": f"({_ACTION}) != '{operation}'",
                "reason": "Forbidden",
                "message": f"this cluster's owner has set writePermissions.{field}",
            }
            for operation, field in blocked(tenant.resource).items()
        ],
    }
    enforced = {"policyName": WRITE_POLICY, "validationActions": ["Deny"]}
    return [
        *make(objects.ADMISSION_POLICY, WRITE_POLICY, spec=policy),
        *make(objects.ADMISSION_POLICY_BINDING, WRITE_POLICY, spec=enforced),
    ]
