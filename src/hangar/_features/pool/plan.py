"""Which tenants a Pool makes, offers and deletes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._api.tenant import RESUME_REPLICAS_ANNOTATION, Tenant
from hangar._features.audit.resource import RECORDING
from hangar._features.nodes.resource import ADDONS
from hangar._features.pool.resource import POOL_LABEL, POOL_STATE_LABEL, STARTING, Pool
from hangar._features.tenant import copies
from hangar._kube.merge import merged
from hangar._kube.model import ObjectMeta
from hangar._kube.objects import Object, pruned
from hangar._support.digest import digest

REVISION = f"{names.HANGAR}/pool-revision"

_ONE_REPLICA = {"controlPlane": {"deployment": {"replicas": 1}}}
_PLAIN = {
    "controlPlane": {"deployment": {"replicas": 1}, "service": {"serviceType": "ClusterIP"}},
    "kubernetes": {"kubelet": {}},
}


class Changes(NamedTuple):
    delete: list[Tenant]
    warm: list[Tenant]
    starting: list[Tenant]
    create: int


def template(pool: Pool, source: Tenant | None, default_version: str) -> Object:
    """The metadata and spec of its tenants. The hub checks the spec once a tenant has it."""
    if source:
        spec = copies.portable(source.spec.to_dict()) | pruned(
            {"dataStore": source.spec.data_store}
        )
        annotations = copies.inherited_annotations(source)
        # The source may be stopped and started without its clones being replaced.
        annotations.pop(RESUME_REPLICAS_ANNOTATION, None)
        plain = {"metadata": {"annotations": annotations}, "spec": merged(spec, _ONE_REPLICA)}
    else:
        given = pool.spec.template.to_dict() if pool.spec.template else {}
        versioned = merged(_PLAIN, {"kubernetes": {"version": f"v{default_version}"}})
        plain = merged({"metadata": {}, "spec": versioned}, given)
    defaults = {"metadata": {"annotations": RECORDING}}
    plain = merged(defaults | ({"spec": {"addons": ADDONS}} if pool.spec.nodes else {}), plain)
    marks = ObjectMeta(
        labels={POOL_LABEL: pool.name, POOL_STATE_LABEL: STARTING},
        annotations={REVISION: digest([plain, source and source.uid, pool.spec.nodes])},
        owner_references=[pool.as_owner()],
    )
    return merged(plain, {"metadata": marks.to_dict()})


def is_ready(tenant: Tenant) -> bool:
    return tenant.is_ready and tenant.awaited_restore is None


def changes(
    size: int,
    max_starting: int,
    revision: str,
    unclaimed: Sequence[Tenant],
    is_usable: Callable[[Tenant], bool] = is_ready,
) -> Changes:
    current = [tenant for tenant in unclaimed if tenant.annotations.get(REVISION) == revision]
    kept = sorted(current, key=lambda tenant: (not is_usable(tenant), tenant.created_at))[:size]
    starting = [tenant for tenant in kept if not is_usable(tenant)]
    return Changes(
        delete=[tenant for tenant in unclaimed if tenant not in kept],
        warm=[tenant for tenant in kept if is_usable(tenant)],
        starting=starting,
        create=max(min(size - len(kept), max_starting - len(starting)), 0),
    )
