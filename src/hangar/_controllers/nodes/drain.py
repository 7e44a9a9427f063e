"""Taking a node out of service, and putting it back."""

import json

from hangar._api import names
from hangar._controllers.nodes.view import View
from hangar._kube.objects import (
    NODE,
    POD,
    Object,
    annotations_of,
    dig,
    is_deleting,
    is_true,
    key_of,
    owners_of,
)
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import Waiting

_CORDONED = f"{names.HANGAR}/cordoned"
"""Tells our cordon from the user's, which stays."""


async def _set_cordon(view: View, name: str, mark: str | None) -> None:
    changes = {
        "metadata": {"annotations": {_CORDONED: mark}},
        "spec": {"unschedulable": bool(mark)},
    }
    view.nodes.remember(await view.client.patch(NODE, name, changes))


async def uncordon(view: View, name: str) -> None:
    if _CORDONED in annotations_of(view.nodes.get(name)):
        await _set_cordon(view, name, None)


async def _pods_on(view: View, name: str) -> list[Object]:
    return list((await view.client.list(POD, fieldSelector=f"spec.nodeName={name}"))["items"])


def _has_to_leave(pod: Object, for_good: bool) -> bool:
    owners = {owner["kind"] for owner in owners_of(pod)}
    finished = dig(pod, "status.phase") in ("Succeeded", "Failed")
    # Nothing would bring back a pod without an owner, so it restarts with its node instead.
    return not (finished or owners & {"DaemonSet", "Node"}) and (for_good or bool(owners))


async def _evict(view: View, pod: Object) -> str:
    """What the pod is waiting for."""
    key = key_of(pod)
    eviction = POD._replace(api_version="policy/v1", name="Eviction").new(key)
    path = POD.path(key) + "/eviction"
    try:
        if not is_deleting(pod):
            await view.client.send(
                Request("POST", path, json.dumps(eviction).encode(), missing_ok=True)
            )
    except ApiError as error:
        return f"pod {key} cannot be evicted: {error.causes.rstrip('.')}"
    return f"waiting for pod {key} to end"


async def drain(view: View, name: str, *, for_good: bool) -> None:
    """Raises Waiting until the pods have left. Their disruption budgets hold."""
    if not (node := view.nodes.get(name)):
        return
    if not dig(node, "spec.unschedulable"):
        await _set_cordon(view, name, "true")
    pods = [pod for pod in await _pods_on(view, name) if _has_to_leave(pod, for_good)]
    # A kubelet that is gone never confirms that a pod has ended.
    pods = [pod for pod in pods if is_true(node, "Ready") or not is_deleting(pod)]
    if awaited := [await _evict(view, pod) for pod in pods]:
        raise Waiting("Draining", f"Draining {name}: {min(awaited)}.", retry_after=0.5)


async def forget(view: View, name: str) -> None:
    """For a node that is gone. The garbage collector would take a minute over its pods."""
    pods = await _pods_on(view, name)
    await view.client.delete(NODE, name)
    for pod in pods:
        await view.client.delete(POD, key_of(pod), gracePeriodSeconds=0)
