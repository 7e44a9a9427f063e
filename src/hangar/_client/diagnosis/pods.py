"""What a pod needs, and what is wrong with it."""

from collections.abc import Iterator

from hangar._kube import readiness
from hangar._kube.objects import CONFIG_MAP, NODE, SECRET, VOLUME_CLAIM, Kind, Object, beside, dig

_REFERENCES = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), SECRET),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), CONFIG_MAP),
    "persistentVolumeClaim": VOLUME_CLAIM,
}


def _referred(value: object) -> Iterator[tuple[Kind, str]]:
    if isinstance(value, list):
        for item in value:
            yield from _referred(item)
    for field, inner in value.items() if isinstance(value, dict) else ():
        if field not in _REFERENCES or not isinstance(inner, dict):
            yield from _referred(inner)
        elif not inner.get("optional"):
            names = (inner.get(f) for f in ("name", "secretName", "claimName"))
            yield from ((_REFERENCES[field], name) for name in names if name)


def needs(pod: Object) -> Iterator[tuple[Kind, str]]:
    if node := dig(pod, "spec.nodeName"):
        yield NODE, node
    for kind, name in _referred(pod["spec"]) if dig(pod, "status.phase") == "Pending" else ():
        # Without a node, only its claims can be what it waits for.
        if node or kind == VOLUME_CLAIM:
            yield kind, beside(pod, name)


def containers(pod: Object) -> list[Object]:
    """Their statuses, in the order in which they start."""
    return [
        *dig(pod, "status.initContainerStatuses", []),
        *dig(pod, "status.containerStatuses", []),
    ]


def culprit(pod: Object) -> Object:
    unwell = (c for c in containers(pod) if not c.get("ready"))
    return next((c for c in unwell if dig(c, "state.terminated.exitCode") != 0), {})


def trouble(pod: Object) -> tuple[str, bool]:
    """In words, and whether time may cure it."""
    scheduled = readiness.find_condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        return f"It is not scheduled: {scheduled.get('message', scheduled.get('reason'))}", False
    if not (container := culprit(pod)):
        return readiness.failure(pod) or readiness.state(pod).text, True
    name, waiting = container["name"], dig(container, "state.waiting", {})
    if ended := dig(container, "state.terminated") or dig(container, "lastState.terminated"):
        return (
            f"Container {name} exited with status {ended['exitCode']} ({ended.get('reason')}).",
            False,
        )
    if "message" in waiting:
        return f"Container {name} does not start: {waiting['message']}", False
    return f"Container {name} is {'being created' if waiting else 'running, but not ready'}.", True
