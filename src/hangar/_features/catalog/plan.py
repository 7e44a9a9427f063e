"""What the catalog wants of each tenant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec import structs

from hangar._api import names
from hangar._api.tenant import Tenant, is_paused
from hangar._api.tenant_status import Projection
from hangar._features.catalog.resource import CATALOG_LABEL, CatalogEntry, CatalogEntrySpec
from hangar._features.tenant.credentials import MANAGER
from hangar._kube import manifest_files, objects, order
from hangar._kube.merge import merged
from hangar._kube.models import Namespace
from hangar._kube.objects import Object
from hangar._kube.planned import Planned, binding, make
from hangar._kube.selectors import selects
from hangar._support.digest import digest
from hangar._support.errors import BadInput

READ_ONLY_LABEL = f"{names.HANGAR}/read-only"
ENTRY_UID = f"{names.HANGAR}/catalog-entry-uid"
MAX_OBJECTS = 1000
POLICY = f"catalog.{names.HANGAR}"
FIRST_MINOR_WITH_POLICIES = 30

_USER = "request.userInfo.username"
_EXEMPT = (
    f"{_USER} in ['system:apiserver', 'system:kube-controller-manager', '{MANAGER.common_name}']"
    f" || {_USER}.matches('^system:serviceaccount:kube-system:"
    "(.*-controller|generic-garbage-collector)$')"
)


def account_of(entry: str) -> str:
    """The provider's ServiceAccount in each tenant."""
    return f"kube-system/hangar-provider.{entry}"


@dataclass(frozen=True)
class Entry:
    name: str
    spec: CatalogEntrySpec
    objects: Sequence[Object]
    revision: str
    fault: str = ""
    """With one, whatever tenants have of it stays as it is."""

    @classmethod
    def of(cls, resource: CatalogEntry) -> "Entry":
        name, spec = resource.name, resource.spec
        # Tenants' status has this digest, so a change to it would project every entry again.
        projected = {
            "manifests": spec.manifests,
            "depends_on": spec.depends_on or None,
            "read_only": spec.read_only,
            "permissions": [structs.asdict(rule) for rule in spec.permissions] or None,
            "delete_user_data": spec.delete_user_data,
        }
        revision = digest([resource.uid, projected])
        try:
            for selector in (spec.tenant_selector, spec.namespace_selector):
                selects(selector, {})
            return cls(name, spec, _objects(name, resource.uid, spec), revision)
        except (BadInput, ValueError) as error:
            return cls(name, spec, (), revision, f"{str(error).rstrip('.')}.")

    def selects(self, tenant: Tenant, namespace: Namespace | None) -> bool:
        return selects(self.spec.tenant_selector, tenant.labels) and selects(
            self.spec.namespace_selector, namespace.labels if namespace else {}
        )


def _objects(name: str, uid: str, spec: CatalogEntrySpec) -> list[Object]:
    content = spec.manifests.encode(errors="replace")
    wanted = [resource for _, resource in manifest_files.parse("spec.manifests", content)]
    if len(wanted) > MAX_OBJECTS:
        raise BadInput(f"spec.manifests has over {MAX_OBJECTS} objects. Split the entry")
    has_secret = any(resource["kind"] == objects.SECRET.name for resource in wanted)
    if has_secret and spec.tenant_selector and spec.namespace_selector is None:
        raise BadInput(
            "spec.manifests has a Secret, which any tenant's owner could get by setting a label. "
            "Say whose tenants may have it in namespaceSelector, or set that to {} for everybody's"
        )
    if spec.permissions:
        namespace, account = account_of(name).split("/")
        rules = [rule.to_dict() for rule in spec.permissions]
        subject = {"kind": "ServiceAccount", "namespace": namespace, "name": account}
        rights = [
            *make(objects.SERVICE_ACCOUNT, account_of(name), {"annotations": {ENTRY_UID: uid}}),
            *make(objects.CLUSTER_ROLE, account, rules=rules),
            *binding(account, account, subject),
        ]
        wanted += [resource for _, resource in rights]
    labels = {CATALOG_LABEL: name} | ({READ_ONLY_LABEL: "true"} if spec.read_only else {})
    marked = [merged(resource, {"metadata": {"labels": labels}}) for resource in wanted]
    return sorted(marked, key=lambda resource: order.rank(resource["kind"]))


def dependency_fault(name: str, entries: Mapping[str, Entry]) -> str:
    seen: set[str] = set()
    waiting = list(entries[name].spec.depends_on)
    if missing := [other for other in waiting if other not in entries]:
        return f"It depends on CatalogEntry {missing[0]}, which does not exist. Create it."
    while waiting:
        if (other := waiting.pop()) == name:
            return "Its dependencies lead back to it. Take one of them out."
        if other in entries and other not in seen:
            seen.add(other)
            waiting += entries[other].spec.depends_on
    return ""


def in_order(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """Each after those that it needs. Those in a circle come last."""
    ordered: list[str] = []
    left = sorted(needs)
    while free := [name for name in left if not set(needs[name]) & set(left)]:
        ordered, left = ordered + free, [name for name in left if name not in free]
    return ordered + left


def projections(tenant: Tenant) -> dict[str, Projection]:
    return {record.name: record for record in tenant.status.catalog}


def is_reachable(tenant: Tenant) -> bool:
    """Now, or before long and without anybody's help."""
    return not (tenant.is_stopped or tenant.stall or is_paused(tenant))


def read_only_policy() -> Planned:
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "objectSelector": {"matchLabels": {READ_ONLY_LABEL: "true"}},
            "resourceRules": [rule | {"operations": ["UPDATE", "DELETE"]}],
        },
        "validations": [
            {
                "expression": _EXEMPT,
                "reason": "Forbidden",
                "message": "it comes from this cluster's catalog, and is read-only",
            }
        ],
    }
    enforced = {"policyName": POLICY, "validationActions": ["Deny"]}
    return [
        *make(objects.ADMISSION_POLICY, POLICY, spec=policy),
        *make(objects.ADMISSION_POLICY_BINDING, POLICY, spec=enforced),
    ]
