"""Which tenants a Pool makes, offers and deletes."""

from collections.abc import Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._kube.merge import merged
from hangar._kube.objects import Object, annotations_of, dig, is_true, owner_reference, pruned
from hangar._plan import copies
from hangar._support.digest import digest
from hangar._toolbox import catalog

REVISION = f"{names.HANGAR}/pool-revision"

_ONE_REPLICA = {"controlPlane": {"deployment": {"replicas": 1}}}
_PLAIN = {
    "controlPlane": {"deployment": {"replicas": 1}, "service": {"serviceType": "ClusterIP"}},
    "kubernetes": {"version": f"v{catalog.KUBERNETES.default_version}", "kubelet": {}},
}


class Steps(NamedTuple):
    delete: list[Object]
    warm: list[Object]
    starting: list[Object]
    create: int


def template(pool: Object, source: Object) -> Object:
    """The metadata and spec of its tenants."""
    if source:
        spec = copies.portable(source["spec"]) | pruned(
            {"dataStore": dig(source, "spec.dataStore")}
        )
        annotations = copies.inherited_annotations(source)
        # The source may be stopped and started without its clones being replaced.
        annotations.pop(names.RESUME_REPLICAS_ANNOTATION, None)
        plain = {"metadata": {"annotations": annotations}, "spec": merged(spec, _ONE_REPLICA)}
    else:
        plain = merged({"metadata": {}, "spec": _PLAIN}, dig(pool, "spec.template", {}))
    marks = {
        "labels": {
            names.POOL_LABEL: pool["metadata"]["name"],
            names.POOL_STATE_LABEL: names.STARTING,
        },
        "annotations": {REVISION: digest([plain, dig(source, "metadata.uid")])},
        "ownerReferences": [owner_reference(pool)],
    }
    return merged(plain, {"metadata": marks})


def is_usable(tenant: Object) -> bool:
    return is_true(tenant, names.READY) and not names.is_being_restored(tenant)


def next_steps(size: int, max_starting: int, revision: str, unclaimed: Sequence[Object]) -> Steps:
    current = [t for t in unclaimed if annotations_of(t).get(REVISION) == revision]
    current.sort(key=lambda t: (not is_usable(t), t["metadata"]["creationTimestamp"]))
    kept = current[:size]
    starting = [tenant for tenant in kept if not is_usable(tenant)]
    return Steps(
        delete=[tenant for tenant in unclaimed if tenant not in kept],
        warm=[tenant for tenant in kept if is_usable(tenant)],
        starting=starting,
        create=max(min(size - len(kept), max_starting - len(starting)), 0),
    )
