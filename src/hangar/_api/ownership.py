"""Whether an object that has the name we want is ours to write."""

from hangar._api import names
from hangar._kube.model import Resource
from hangar._kube.objects import Object, key_of
from hangar._support.errors import Stalled, Waiting

_OWNERS = {
    "TenantControlPlane": (names.NAME_LABEL, "tenant"),
    "EtcdCluster": (names.ETCD_CLUSTER_LABEL, "EtcdCluster"),
}


def still_there(current: Object) -> Waiting:
    label = f"{current['kind']} {key_of(current)}"
    return Waiting("Starting", f"Waiting for the earlier {label} to go.", retry_after=1)


def check_ours(current: Object, wanted: Object) -> None:
    """An object without an owner is ours if it has the label with its owner's name."""
    found, ours = Resource.parse(current), Resource.parse(wanted).controller
    assert ours
    if (owner := found.controller) and owner.uid == ours.uid:
        return
    if owner and (owner.kind, owner.name) == (ours.kind, ours.name):
        raise still_there(current)
    label, what = _OWNERS.get(ours.kind, ("", ours.kind))
    if owner or found.labels.get(label) != ours.name:
        raise Stalled(
            "NameTaken",
            f"{current['kind']} {found.key} exists, and is not this {what}'s. "
            "Delete it, or choose another name.",
            retry_after=2,
        )
