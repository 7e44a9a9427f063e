"""What members and tasks are on Kubernetes, and the objects in front of them."""

from collections.abc import Sequence

from hangar._api import names
from hangar._features.etcd.plan.cluster import PORTS, Cluster
from hangar._features.etcd.plan.membership import quorum_of
from hangar._kube import objects
from hangar._kube.model import Resource
from hangar._kube.objects import Object, pruned
from hangar._workload import HANGAR, Component, Group, OnCluster

TASK_SECONDS = 1800

_USER = 65532
_VOTER = {f"{names.ETCD_OPERATOR}/role": "voter"}
_POD_FIELDS = ("affinity", "tolerations", "topologySpreadConstraints", "imagePullSecrets")


def _container(cluster: Cluster, component: Component) -> Object:
    assert component.tool
    name, version = component.tool.name, component.tool.version
    program = {"image": f"{cluster.options.etcd_repository}:v{version}", "command": [name]}
    return {
        **({"image": cluster.options.hangar_image} if component.tool == HANGAR else program),
        "resources": cluster.target.resources or {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }


def _pod(cluster: Cluster, fields: Sequence[str]) -> Object:
    asked = cluster.target.to_dict()
    return pruned({field: asked.get(field) for field in fields}) | {
        "automountServiceAccountToken": False,
        # etcd would take a Service's variables, such as ETCD_CLIENT_PORT, for settings.
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), _USER),
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def member_pod(cluster: Cluster, name: str, etcd: Component, *, routed: bool) -> OnCluster:
    assert etcd.readiness
    metadata = cluster.metadata(name)
    metadata["labels"] |= _VOTER if routed else {}
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": cluster.selector},
    }
    pod = {"hostname": name, "subdomain": cluster.name, "topologySpreadConstraints": [apart]}
    health = {"httpGet": {"port": PORTS["metrics"], "path": etcd.readiness.path}}
    container = _container(cluster, etcd) | {
        "readinessProbe": health | {"periodSeconds": 2, "timeoutSeconds": 5},
        # Not its health: a restart does not bring back quorum.
        "livenessProbe": {"tcpSocket": {"port": PORTS["peer"]}, "failureThreshold": 9},
        # Until every node's kube-proxy has stopped sending it new connections.
        "lifecycle": {"preStop": {"sleep": {"seconds": 2}}},
    }
    return OnCluster(metadata, pod | _pod(cluster, _POD_FIELDS), {etcd.name: container})


def task_pod(
    cluster: Cluster, owner: Resource, components: Sequence[Component], *, seeds: str | None = None
) -> OnCluster:
    """One that `seeds` a member's volume decides where that member will run."""
    metadata: Object = cluster.metadata("task") | {"ownerReferences": [owner.as_owner().to_dict()]}
    metadata["labels"]["app.kubernetes.io/name"] = "etcd-task"
    pod = _pod(cluster, ("tolerations", "imagePullSecrets"))
    if seeds and (nodes := cluster.target.affinity.get("nodeAffinity")):
        pod["affinity"] = {"nodeAffinity": nodes}
    pod |= {"restartPolicy": "Never", "activeDeadlineSeconds": TASK_SECONDS}
    return OnCluster(metadata, pod, {c.name: _container(cluster, c) for c in components})


def claim(cluster: Cluster, member: str) -> Object | None:
    """Without an owner, so that no deletion cascades to the data."""
    storage = cluster.target.storage
    if storage.medium:
        return None
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": str(storage.size)}},
    }
    if storage.storage_class_name is not None:
        spec["storageClassName"] = storage.storage_class_name
    metadata: Object = cluster.metadata(member) | {"ownerReferences": []}
    return objects.VOLUME_CLAIM.new(cluster.claim_key(member), metadata, spec=spec)


def group(cluster: Cluster, voters: int, sole_route: str | None = None) -> Group:
    routed = cluster.selector | _VOTER | pruned({"app.kubernetes.io/component": sole_route})

    def service(key: str, *ports: str, **spec: object) -> Object:
        spec["ports"] = [{"name": port, "port": PORTS[port]} for port in ports]
        return objects.SERVICE.new(key, cluster.metadata(), spec=spec)

    budget = {
        "selector": {"matchLabels": cluster.selector | _VOTER},
        # A number: a budget relative to the members left would refill as they go.
        "minAvailable": quorum_of(max(voters, cluster.target.replicas)),
    }
    wanted = [
        service(
            cluster.key,
            *PORTS,
            clusterIP="None",
            publishNotReadyAddresses=True,
            selector=cluster.selector,
        ),
        service(f"{cluster.key}-client", "client", selector=routed),
    ]
    if voters:
        wanted.append(objects.DISRUPTION_BUDGET.new(cluster.key, cluster.metadata(), spec=budget))
    return Group(names.workload("etcd", cluster.key), tuple(wanted))
