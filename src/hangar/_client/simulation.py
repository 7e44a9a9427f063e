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


def fail(client: BlockingClient, target: Reference, *, evict: bool) -> list[str]:
    """Returns the names of what has failed."""
    if target.type.lower() in _POD:
        _fail_pod(client, target.key(Pod.KIND))
        return [target.name]
    nodes, down = _nodes(client, target), {"status": "False", "reason": "SimulatedFailure"}
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(
                lambda one: _set_conditions(client, Node.KIND, one.name, ["Ready"], down), nodes
            )
        )
        list(pool.map(partial(_set_out_of_service, client, True), nodes if evict else []))
    return [node.name for node in nodes]


def recover(client: BlockingClient, target: Reference) -> list[str]:
    if target.type.lower() in _POD:
        raise BadInput("A failed pod never runs again. Let its controller replace it.")

    def revive(node: Node) -> None:
        up = {"status": "True", "reason": "KubeletReady"}
        _set_conditions(client, Node.KIND, node.name, ["Ready"], up)
        _set_out_of_service(client, False, node)
        for pod in client.read_all(
            Pod, fieldSelector=f"spec.nodeName={node.name},status.phase=Running"
        ):
            _set_conditions(client, Pod.KIND, pod.key, ["Ready"], {"status": "True"})

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(revive, nodes := _nodes(client, target)))
    return [node.name for node in nodes]
