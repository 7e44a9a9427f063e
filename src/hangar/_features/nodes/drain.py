"""Taking a node out of service, and putting it back."""

import json
from collections.abc import Sequence

from hangar._api import names
from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.status import is_ready
from hangar._kube.models import Node, Pod
from hangar._kube.objects import Kind
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import Waiting

_CORDONED = f"{names.HANGAR}/cordoned"
"""Tells our cordon from the user's, which stays."""
_EVICTION = Kind("policy/v1", "Eviction", "")


async def _set_cordon(cache: TenantCache, name: str, mark: str | None) -> None:
    changes = {
        "metadata": {"annotations": {_CORDONED: mark}},
        "spec": {"unschedulable": bool(mark)},
    }
    await cache.patch_node(name, changes)


async def uncordon(cache: TenantCache, name: str) -> None:
    if (node := cache.nodes.get(name)) and _CORDONED in node.annotations:
        await _set_cordon(cache, name, None)


async def _pods_on(cache: TenantCache, name: str) -> Sequence[Pod]:
    return await cache.client.read_all(Pod, fieldSelector=f"spec.nodeName={name}")


def _has_to_leave(pod: Pod, for_good: bool) -> bool:
    owners = {owner.kind for owner in pod.metadata.owner_references}
    finished = pod.status.phase in ("Succeeded", "Failed")
    # Nothing would bring back a pod without an owner, so it restarts with its node instead.
    return not (finished or owners & {"DaemonSet", "Node"}) and (for_good or bool(owners))


async def _evict(cache: TenantCache, pod: Pod) -> str:
    """What the pod is waiting for."""
    body = json.dumps(_EVICTION.new(pod.key)).encode()
    try:
        if not pod.is_deleting:
            await cache.client.send(
                Request("POST", f"{pod.KIND.path(pod.key)}/eviction", body, missing_ok=True)
            )
    except ApiError as error:
        return f"pod {pod.key} cannot be evicted: {error.causes.rstrip('.')}"
    return f"waiting for pod {pod.key} to end"


async def drain(cache: TenantCache, name: str, *, for_good: bool) -> None:
    """Raises Waiting until the pods have left. Their disruption budgets hold."""
    if not (node := cache.nodes.get(name)):
        return
    if not node.spec.unschedulable:
        await _set_cordon(cache, name, "true")
    pods = [pod for pod in await _pods_on(cache, name) if _has_to_leave(pod, for_good)]
    # A kubelet that is gone never confirms that a pod has ended.
    pods = [pod for pod in pods if is_ready(node) or not pod.is_deleting]
    if awaited := [await _evict(cache, pod) for pod in pods]:
        raise Waiting("Draining", f"Draining {name}: {min(awaited)}.", retry_after=0.5)


async def forget(cache: TenantCache, name: str) -> None:
    """For a node that is gone. The garbage collector would take a minute over its pods."""
    pods = await _pods_on(cache, name)
    await cache.client.delete(Node.KIND, name)
    for pod in pods:
        await cache.client.delete(Pod.KIND, pod.key, gracePeriodSeconds=0)
