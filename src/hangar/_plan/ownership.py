"""Whether an object that has the name we want is ours to write."""

from hangar._api import names
from hangar._kube.objects import Object, controller_of, key_of, labels_of
from hangar._support.errors import Stalled, Waiting

_OWNERS = {
    names.TENANT.name: (names.NAME_LABEL, "tenant"),
    names.ETCD_CLUSTER.name: (names.ETCD_CLUSTER_LABEL, "EtcdCluster"),
}


def still_there(current: Object) -> Waiting:
    label = f"{current['kind']} {key_of(current)}"
    return Waiting("Starting", f"Waiting for the earlier {label} to go.", retry_after=1)


def check_ours(current: Object, wanted: Object) -> None:
    """One without an owner is, if it has the label with its owner's name."""
    owner, ours = controller_of(current), controller_of(wanted)
    if owner.get("uid") == ours["uid"]:
        return
    if all(owner.get(field) == ours[field] for field in ("kind", "name")):
        raise still_there(current)
    label, what = _OWNERS.get(ours["kind"], ("", ours["kind"]))
    if owner or labels_of(current).get(label) != ours["name"]:
        raise Stalled(
            "NameTaken",
            f"{current['kind']} {key_of(current)} exists, and is not this {what}'s. "
            "Delete it, or choose another name.",
            retry_after=2,
        )
