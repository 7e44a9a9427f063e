"""What a pod needs, and what is wrong with it."""

from collections.abc import Iterator

from hangar._kube import readiness
from hangar._kube.models import ContainerStatus, Pod
from hangar._kube.objects import CONFIG_MAP, NODE, SECRET, VOLUME_CLAIM, Kind, Object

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


def needs(resource: Object) -> Iterator[tuple[Kind, str]]:
    if node := (pod := Pod.parse(resource)).spec.node_name:
        yield NODE, node
    for kind, name in _referred(resource["spec"]) if pod.status.phase == "Pending" else ():
        # Without a node, only its claims can be what it waits for.
        if node or kind == VOLUME_CLAIM:
            yield kind, pod.beside(name)


def containers(pod: Object) -> list[ContainerStatus]:
    """In the order in which they start."""
    status = Pod.parse(pod).status
    return [*status.init_container_statuses, *status.container_statuses]


def culprit(pod: Object) -> ContainerStatus | None:
    for container in containers(pod):
        if not container.ready and ((end := container.state.terminated) is None or end.exit_code):
            return container
    return None


def trouble(pod: Object) -> tuple[str, bool] | None:
    """In words, and whether time may cure it."""
    if (status := Pod.parse(pod).status).phase == "Succeeded":
        return None
    for found in status.conditions:
        if (found.type, found.status) == ("PodScheduled", "False"):
            return f"It is not scheduled: {found.message or found.reason}", False
    if not (container := culprit(pod)):
        return readiness.failure(pod) or readiness.state(pod).text, True
    name, waiting = container.name, container.state.waiting
    if ended := container.state.terminated or container.last_state.terminated:
        return f"Container {name} exited with status {ended.exit_code} ({ended.reason}).", False
    if waiting and waiting.message:
        return f"Container {name} does not start: {waiting.message}", False
    return f"Container {name} is {'being created' if waiting else 'running, but not ready'}.", True
