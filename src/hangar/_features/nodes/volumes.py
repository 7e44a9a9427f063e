"""The provisioner behind the default StorageClass: a directory on a node for each claim."""

from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.plan import PROVISIONER
from hangar._kube import events
from hangar._kube.models import PersistentVolume, PersistentVolumeClaim, StorageClass
from hangar._kube.objects import EVENT, Object
from hangar._kube.verbs import ApiError
from hangar._local_cluster import VOLUMES
from hangar._runtime.base import NodeHost

_WANTS = "volume.kubernetes.io/storage-provisioner"
_CHOSEN_NODE = "volume.kubernetes.io/selected-node"
_MADE_BY = "pv.kubernetes.io/provisioned-by"


def _is_waste(volume: PersistentVolume) -> bool:
    return (volume.status.phase, volume.spec.persistent_volume_reclaim_policy) == (
        "Released",
        "Delete",
    )


def _is_on(node: str, volume: PersistentVolume) -> bool:
    """Whoever provisioned it."""
    return any(
        (rule.operator, rule.values) == ("In", [node])
        for term in volume.spec.node_affinity.required.node_selector_terms
        for rule in (*term.match_expressions, *term.match_fields)
    )


def held_by(cache: TenantCache, node: str) -> list[str]:
    """What would be lost with the node."""
    return [
        f"PersistentVolumeClaim {claim.namespace}/{claim.name}"
        if (claim := volume.spec.claim_ref) and volume.status.phase != "Released"
        else f"PersistentVolume {volume.name}"
        for volume in cache.volumes.objects.values()
        if _is_on(node, volume) and not _is_waste(volume)
    ]


def _volume(name: str, claim: PersistentVolumeClaim, node: str, policy: str) -> Object:
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    spec = {
        "accessModes": claim.spec.access_modes,
        "capacity": {"storage": claim.spec.resources.requests["storage"]},
        "claimRef": {"name": claim.name, "namespace": claim.namespace, "uid": claim.uid},
        "local": {"path": f"{VOLUMES}/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        "persistentVolumeReclaimPolicy": policy,
        "storageClassName": claim.spec.storage_class_name,
    }
    metadata = {"annotations": {_MADE_BY: PROVISIONER, _CHOSEN_NODE: node}}
    return PersistentVolume.KIND.new(name, metadata, spec=spec)


def _objection(cache: TenantCache, claim: PersistentVolumeClaim, node: str) -> str | None:
    if claim.spec.volume_mode == "Block" or claim.spec.data_source_ref:
        return "Hangar's volumes are empty directories. Leave out volumeMode and dataSource."
    return (
        None if cache.nodes.get(node) else f"{node} is not one of Hangar's nodes. Choose another."
    )


async def _provide(
    cache: TenantCache, host: NodeHost, cluster_id: str, claim: PersistentVolumeClaim
) -> None:
    name, node = f"pvc-{claim.uid}", claim.annotations[_CHOSEN_NODE]
    if cache.volumes.get(name) or cache.settled.get(name) == node:
        return
    if objection := _objection(cache, claim, node):
        await cache.client.create(
            EVENT, events.about(claim, "ProvisioningFailed", objection, warning=True)
        )
        cache.settled[name] = node
    elif (status := host.clusters[cluster_id].nodes.get(node)) and status.boot_id:
        storage_class = await cache.client.read(StorageClass, claim.spec.storage_class_name)
        await host.make_volume(cluster_id, node, name)
        volume = _volume(
            name, claim, node, storage_class.reclaim_policy if storage_class else "Delete"
        )
        cache.volumes.remember(await cache.client.create(PersistentVolume.KIND, volume))


async def provision(cache: TenantCache, host: NodeHost, cluster_id: str) -> None:
    for claim in list(cache.claims.objects.values()):
        is_ours = (
            claim.annotations.get(_WANTS) == PROVISIONER and _CHOSEN_NODE in claim.annotations
        )
        if is_ours and not (claim.spec.volume_name or claim.is_deleting):
            try:
                await _provide(cache, host, cluster_id, claim)
            except ApiError as error:
                # Its namespace is going, or we were quicker than our cache.
                if error.code not in (403, 404, 409):
                    raise
    for volume in filter(_is_waste, list(cache.volumes.objects.values())):
        node = volume.annotations.get(_CHOSEN_NODE, "")
        is_down = (status := host.clusters[cluster_id].nodes.get(node)) and not status.boot_id
        if volume.annotations.get(_MADE_BY) == PROVISIONER and not (is_down or volume.is_deleting):
            await host.erase_volume(cluster_id, node, volume.name)
            await cache.client.delete(volume.KIND, volume.name, volume.uid)
