"""The provisioner behind the default StorageClass: a directory on a node for each claim."""

from hangar._controllers.nodes.view import View
from hangar._kube import objects
from hangar._kube.objects import Object, annotations_of, dig, is_deleting, key_of
from hangar._kube.verbs import ApiError
from hangar._local_cluster import VOLUMES
from hangar._plan import events
from hangar._plan.nodes import PROVISIONER
from hangar._runtimes.base import NodeHost

_WANTS = "volume.kubernetes.io/storage-provisioner"
_CHOSEN_NODE = "volume.kubernetes.io/selected-node"
_MADE_BY = "pv.kubernetes.io/provisioned-by"


def _ours(view: View) -> list[Object]:
    return [
        v for v in view.volumes.objects.values() if annotations_of(v).get(_MADE_BY) == PROVISIONER
    ]


def _is_waste(volume: Object) -> bool:
    policy = dig(volume, "spec.persistentVolumeReclaimPolicy")
    return (dig(volume, "status.phase"), policy) == ("Released", "Delete")


def _is_on(node: str, volume: Object) -> bool:
    """Whoever provisioned it."""
    return any(
        (rule["operator"], rule.get("values")) == ("In", [node])
        for term in dig(volume, "spec.nodeAffinity.required.nodeSelectorTerms", [])
        for rule in (*term.get("matchExpressions", []), *term.get("matchFields", []))
    )


def held_by(view: View, node: str) -> list[str]:
    """What would be lost with the node."""
    return [
        f"PersistentVolumeClaim {claim['namespace']}/{claim['name']}"
        if (claim := dig(volume, "spec.claimRef")) and dig(volume, "status.phase") != "Released"
        else f"PersistentVolume {key_of(volume)}"
        for volume in view.volumes.objects.values()
        if _is_on(node, volume) and not _is_waste(volume)
    ]


def _volume(name: str, claim: Object, node: str, policy: str) -> Object:
    asked = claim["spec"]
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "accessModes": asked["accessModes"],
        "capacity": {"storage": asked["resources"]["requests"]["storage"]},
        "claimRef": {field: claim["metadata"][field] for field in ("name", "namespace", "uid")},
        "local": {"path": f"{VOLUMES}/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": asked["storageClassName"],
    }
    return objects.VOLUME.new(
        name, {"annotations": {_MADE_BY: PROVISIONER, _CHOSEN_NODE: node}}, spec=spec
    )


def _objection(view: View, claim: Object, node: str) -> str | None:
    if dig(claim, "spec.volumeMode") == "Block" or dig(claim, "spec.dataSourceRef"):
        return "Hangar's volumes are empty directories. Leave out volumeMode and dataSource."
    return (
        None if view.nodes.get(node) else f"{node} is not one of Hangar's nodes. Choose another."
    )


async def _provide(view: View, host: NodeHost, cluster_id: str, claim: Object) -> None:
    name, node = f"pvc-{claim['metadata']['uid']}", annotations_of(claim)[_CHOSEN_NODE]
    if view.volumes.get(name) or view.settled.get(name) == node:
        return
    if objection := _objection(view, claim, node):
        await view.client.create(
            objects.EVENT, events.about(claim, "ProvisioningFailed", objection, warning=True)
        )
        view.settled[name] = node
    elif (status := host.clusters[cluster_id].nodes.get(node)) and status.boot_id:
        storage_class = await view.client.get(
            objects.STORAGE_CLASS, claim["spec"]["storageClassName"]
        )
        await host.make_volume(cluster_id, node, name)
        volume = _volume(name, claim, node, storage_class.get("reclaimPolicy", "Delete"))
        view.volumes.remember(await view.client.create(objects.VOLUME, volume))


async def tend(view: View, host: NodeHost, cluster_id: str) -> None:
    for claim in list(view.claims.objects.values()):
        annotations = annotations_of(claim)
        pending = not (dig(claim, "spec.volumeName") or is_deleting(claim))
        if pending and annotations.get(_WANTS) == PROVISIONER and _CHOSEN_NODE in annotations:
            try:
                await _provide(view, host, cluster_id, claim)
            except ApiError as error:
                if error.code not in (
                    403,
                    404,
                    409,
                ):  # Its namespace is going, or we were quicker.
                    raise
    for volume in filter(_is_waste, _ours(view)):
        name, node = key_of(volume), annotations_of(volume).get(_CHOSEN_NODE, "")
        status = host.clusters[cluster_id].nodes.get(node)
        if not (status and not status.boot_id) and not is_deleting(volume):
            await host.erase_volume(cluster_id, node, name)
            await view.client.delete(objects.VOLUME, name, volume["metadata"]["uid"])
