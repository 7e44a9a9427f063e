"""The hub's policy against deleting what is annotated as protected. The chart has it too."""

from hangar._api import names
from hangar._api.tenant import PROTECTED_ANNOTATION, Tenant
from hangar._kube import objects
from hangar._kube.planned import Planned

_NAME = f"protection.{names.HANGAR}"


def plan_protection() -> Planned:
    rules = [
        {"apiGroups": [group], "apiVersions": ["*"], "operations": ["DELETE"], "resources": [kind]}
        for group, kind in ((names.KAMAJI, Tenant.KIND.plural), ("", "secrets"))
    ]
    marked = f"oldObject.metadata.?annotations[?'{PROTECTED_ANNOTATION}']"
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": rules,
        },
        "validations": [
            {
                "expression": f"{marked}.orValue('false') == 'false'",
                "reason": "Forbidden",
                "message": f"it is protected; remove the tenant's annotation "
                f"{PROTECTED_ANNOTATION} first",
            }
        ],
    }
    binding = {"policyName": _NAME, "validationActions": ["Deny"]}
    specs = {objects.ADMISSION_POLICY: policy, objects.ADMISSION_POLICY_BINDING: binding}
    return [(kind, kind.new(_NAME, spec=spec)) for kind, spec in specs.items()]
