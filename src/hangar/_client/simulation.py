"""Making simulated nodes and their pods fail."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from hangar._binaries import catalog
from hangar._client.session import Session
from hangar._client.targets import Reference
from hangar._features.simulated_nodes.resource import COUNT_ANNOTATION, SIMULATED_LABEL, ZONE_LABEL
from hangar._kube.blocking import BlockingClient
from hangar._kube.models import Node, Pod
from hangar._kube.objects import Kind, Object
from hangar._kube.verbs import ApiError
from hangar._support import clock
from hangar._support.errors import BadInput, NotFound

_OUT_OF_SERVICE = {
    "key": "node.kubernetes.io/out-of-service",
    "value": "nodeshutdown",
    "effect": "NoExecute",
}
_POD, _NODE, _ZONE = ("pod", "pods", "po"), ("node", "nodes", "no"), ("zone", "zones")
_KILLED = 137
_AT_ONCE = 8


def prepare(session: Session, annotations: Mapping[str, str]) -> None:
    """The manager would fetch kwok too, but the wait for that could time out."""
    if COUNT_ANNOTATION in annotations and not session.external_hub:
        session.fetch([("kwok", catalog.KWOK.default_version)])


def _set_conditions(
    client: BlockingClient,
    kind: Kind,
    key: str,
    types: Sequence[str],
    status: Object,
    **more: object,
) -> None:
    changed = status | {"lastTransitionTime": clock.timestamp(clock.now())}
    client.patch_status(kind, key, {"conditions": [{"type": t} | changed for t in types], **more})


def _nodes(client: BlockingClient, target: Reference) -> list[Node]:
    simulated = client.read_all(Node, labelSelector=f"{SIMULATED_LABEL}=true")
    if target.type.lower() in _NODE:
        found = [node for node in simulated if node.name == target.name]
    elif target.type.lower() in _ZONE:
        found = [node for node in simulated if node.labels.get(ZONE_LABEL) == target.name]
    else:
        raise BadInput(f"{target} is not simulated. Write node/NAME, zone/NAME or pod/NAME.")
    if not found:
        raise NotFound(
            f"The cluster has no simulated {target}. See `kubectl get nodes -L {ZONE_LABEL}`."
        )
    return found


def _set_out_of_service(client: BlockingClient, is_out: bool, node: Node) -> None:
    """The node lifecycle controller changes the same list at the same time."""
    while current := client.read(Node, node.name):
        taints = [one for one in current.spec.taints if one["key"] != _OUT_OF_SERVICE["key"]]
        changes: Object = {"metadata": {"resourceVersion": current.metadata.resource_version}}
        try:
            client.change(
                current, changes | {"spec": {"taints": taints + [_OUT_OF_SERVICE] * is_out}}
            )
            return
        except ApiError as error:
            if error.code != 409:
                raise


def _fail_pod(client: BlockingClient, key: str) -> None:
    if not (pod := client.read(Pod, key)):
        raise NotFound(f"There is no pod {key}. Check its name and namespace.")
    node = pod.spec.node_name and client.read(Node, pod.spec.node_name)
    if not (node and SIMULATED_LABEL in node.labels and pod.status.phase == "Running"):
        raise BadInput(f"Pod {key} is not running on a simulated node. Choose one that is.")
    ended = {"exitCode": _KILLED, "reason": "Error", "finishedAt": clock.timestamp(clock.now())}
    containers = [
        {"name": one.name, "image": one.image, "ready": False, "state": {"terminated": ended}}
        for one in pod.spec.containers
    ]
    _set_conditions(
        client,
        Pod.KIND,
        key,
        ("Ready", "ContainersReady"),
        {"status": "False", "reason": "PodFailed"},
        phase="Failed",
        containerStatuses=containers,
    )


def _set_ready(client: BlockingClient, nodes: Sequence[Node], status: Object) -> None:
    """The pods come first, as kwok revives one that Kubernetes marks without a reason."""
    names = {node.name for node in nodes}
    running = client.read_all(Pod, fieldSelector="status.phase=Running")
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for group in ([pod for pod in running if pod.spec.node_name in names], nodes):
            list(
                pool.map(
                    lambda one: _set_conditions(client, one.KIND, one.key, ["Ready"], status),
                    group,
                )
            )


def _mark(client: BlockingClient, nodes: Sequence[Node], *, is_out: bool) -> list[str]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(partial(_set_out_of_service, client, is_out), nodes))
    return [node.name for node in nodes]


def fail(client: BlockingClient, target: Reference, *, evict: bool) -> list[str]:
    """Returns the names of what has failed."""
    if target.type.lower() in _POD:
        _fail_pod(client, target.key(Pod.KIND))
        return [target.name]
    _set_ready(
        client, nodes := _nodes(client, target), {"status": "False", "reason": "SimulatedFailure"}
    )
    return _mark(client, nodes, is_out=evict)


def recover(client: BlockingClient, target: Reference) -> list[str]:
    if target.type.lower() in _POD:
        raise BadInput("A failed pod never runs again. Let its controller replace it.")
    _set_ready(client, nodes := _nodes(client, target), {"status": "True", "reason": None})
    return _mark(client, nodes, is_out=False)
