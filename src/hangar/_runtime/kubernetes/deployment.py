"""From a Workload to its Deployment and PodDisruptionBudget. Pure."""

from collections import defaultdict
from pathlib import PurePath

from hangar._api import names
from hangar._kube import objects
from hangar._kube.merge import merged
from hangar._kube.models import Deployment
from hangar._kube.objects import Object, pruned
from hangar._support.digest import digest
from hangar._workload import GATE, Component, OnCluster, Template, Workload, expand

REVISION = f"{names.HANGAR}/revision"
SERVING = f"{names.HANGAR}/serving-container"

_FILES = {"name": "etc-kubernetes-pki", "mountPath": "/etc/kubernetes/pki", "readOnly": True}
_SCRATCH = {"name": "hangar-scratch", "mountPath": "/run/hangar"}
_KAMAJIS_PATHS = (
    *("/etc/kubernetes/scheduler.conf", "/etc/kubernetes/controller-manager.conf"),
    *(f"{top}/ca-certificates/ca.crt" for top in ("/etc", "/usr/share", "/usr/local/share")),
)
# Until every node's kube-proxy has stopped sending it new connections.
_DRAIN = {"preStop": {"sleep": {"seconds": 5}}}


def revision_of(deployment: Deployment | None) -> str:
    return deployment.spec.template.metadata.annotations.get(REVISION, "") if deployment else ""


def arguments(template: Template, component: Component, files: str) -> list[str]:
    ports = {port.name: port.number for c in template.components for port in c.ports}

    def value_of(kind: str, name: str) -> str:
        match kind:
            case "bind":
                return "0.0.0.0"  # To Go this means both IP families.
            case "port":
                return str(ports[str(template.serving_port) if name == GATE else name])
            case "file":
                return f"{files}/{name}"
            case "volume":
                return next(volume.path for volume in template.volumes if volume.name == name)
            case "audit":
                return "-"
            case "result":
                return "/dev/termination-log"
        return str(_SCRATCH["mountPath"])

    # A kubelet would expand $(NAME).
    return [expand(argument, value_of).replace("$", "$$") for argument in component.args]


def _kamajis_mounts(component: Component, own: list[Object]) -> list[Object]:
    """Files at the other paths where Kamaji has them, if the component could look there."""
    paths = [path for path in _KAMAJIS_PATHS if any(path in text for text in component.args)]
    # That file names the kubeconfig, and the flag is then ignored.
    if component.name == "kube-scheduler" and "--config" in (
        text.partition("=")[0] for text in component.args
    ):
        paths = sorted({*paths, "/etc/kubernetes/scheduler.conf"})
    return [
        _FILES | {"mountPath": path, "subPath": PurePath(path).name}
        for path in paths
        if not any(PurePath(path).is_relative_to(mount.get("mountPath", ".")) for mount in own)
    ]


def _container(template: Template, component: Component, settings: Object) -> Object:
    sources = {file.name: file.source or () for file in template.files}
    secret_env: list[Object] = [
        {
            "name": name,
            "valueFrom": {"secretKeyRef": dict(zip(("name", "key"), sources[file], strict=True))},
        }
        for name, file in component.env_from.items()
    ]
    mounts = settings.get("volumeMounts", [])
    own = {
        "name": component.name,
        "args": arguments(template, component, str(_FILES["mountPath"])),
        "env": [{"name": name, "value": value} for name, value in component.env.items()]
        + secret_env,
        "ports": [{"containerPort": port.number} for port in component.ports],
        "workingDir": _SCRATCH["mountPath"],
        "volumeMounts": [*mounts, _FILES, _SCRATCH, *_kamajis_mounts(component, mounts)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "lifecycle": settings.get("lifecycle") or (None if component.after else _DRAIN),
    }
    return settings | pruned(own)


def _volumes(template: Template) -> list[Object]:
    items: defaultdict[tuple[str, str], list[Object]] = defaultdict(list)
    for file in template.files:
        assert file.source, "a pod can only mount it"
        holder, key = file.source
        kind = "configMap" if file.from_config_map else "secret"
        items[kind, holder].append({"key": key, "path": file.name})
    sources = [{kind: {"name": name, "items": listed}} for (kind, name), listed in items.items()]
    return [
        {"name": _FILES["name"], "projected": {"sources": sources}},
        {"name": _SCRATCH["name"], "emptyDir": {"medium": "Memory"}},
    ]


def _pods(template: Template, settings: OnCluster) -> Object:
    components = {component.name: component for component in template.components}
    ours = [_container(template, components[n], own) for n, own in settings.containers.items()]
    # The user's come first, as under Kamaji.
    spec = settings.pod | {
        "containers": [*settings.pod.get("containers", []), *ours],
        "volumes": [*settings.pod.get("volumes", []), *_volumes(template)],
    }
    # With the files' contents in it, a changed Secret rolls the pods.
    contents = template.revision.partition("-")[2]
    annotations = {
        "kubectl.kubernetes.io/default-container": ours[0]["name"],
        **settings.pod_metadata.get("annotations", {}),
        SERVING: ours[0]["name"],
        REVISION: f"{digest([settings.pod_metadata, spec])}-{contents}",
    }
    return {"metadata": settings.pod_metadata | {"annotations": annotations}, "spec": spec}


def render(key: str, workload: Workload) -> tuple[Object, Object]:
    settings = workload.on_cluster
    assert settings
    selector = {"matchLabels": settings.selector}
    spec = {
        "replicas": workload.replicas,
        "selector": selector,
        "strategy": settings.strategy,
        "template": _pods(workload.template, settings),
    }
    budget = {
        "selector": selector,
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return (
        objects.DEPLOYMENT.new(key, settings.metadata, spec=spec),
        objects.DISRUPTION_BUDGET.new(key, settings.metadata, spec=budget),
    )


def with_requests(wanted: Object, current: Object | None, workload: Workload) -> Object:
    """While the current pods stay, so do their requests."""
    assert workload.on_cluster
    requests, pod = workload.on_cluster.requests, wanted["spec"]["template"]["spec"]
    resources = {name: {"requests": each} for name, each in requests.items()}
    if current and current["spec"]["replicas"] and workload.replicas:
        before, after = (revision_of(Deployment.parse(one)) for one in (current, wanted))
        if before == after:
            running = current["spec"]["template"]["spec"]["containers"]
            held = {one["name"]: one.get("resources", {}).get("requests") for one in running}
            resources = {name: pruned({"requests": held.get(name)}) for name in requests}
    containers = [pruned({"resources": resources.get(c["name"])}) | c for c in pod["containers"]]
    return merged(wanted, {"spec": {"template": {"spec": {"containers": containers}}}})
