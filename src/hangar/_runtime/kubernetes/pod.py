"""From a member of a Group, or a task, to its pod. Pure."""

from collections import defaultdict

from hangar._api import names
from hangar._kube import objects
from hangar._kube.objects import Object, pruned
from hangar._runtime.kubernetes.deployment import REVISION, arguments
from hangar._support.digest import digest
from hangar._workload import Component, Template, Volume, Workload

WORKLOAD = f"{names.HANGAR}/workload"

_FILES = "/etc/etcd"
_ENV = f"env.{names.HANGAR}"
_LIVE_FILES = f"{names.HANGAR}/live-files"


def _volume(volume: Volume) -> Object:
    if volume.memory_limit:
        return {"emptyDir": {"medium": "Memory", "sizeLimit": volume.memory_limit}}
    return {"persistentVolumeClaim": {"claimName": volume.claim.partition("/")[2]}}


def _volumes(template: Template) -> dict[tuple[str, str], Object]:
    """By name and path. The files of one directory come from one Secret."""
    items: defaultdict[tuple[str, str], list[Object]] = defaultdict(list)
    for file in template.files:
        assert file.source, "a pod can only mount it"
        directory, _, name = file.name.rpartition("/")
        items[directory, file.source[0]].append({"key": file.source[1], "path": name})
    return {(volume.name, volume.path): _volume(volume) for volume in template.volumes} | {
        (directory.replace("/", "-"), f"{_FILES}/{directory}"): {
            "secret": {"secretName": secret, "items": listed, "defaultMode": 0o440}
        }
        for (directory, secret), listed in items.items()
    }


def _container(template: Template, component: Component) -> Object:
    # A kubelet reads the annotation again each time it starts the container.
    env = [
        {
            "name": n,
            "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{_ENV}/{n}']"}},
        }
        for n in component.live_env
    ]
    return pruned(
        {
            "name": component.name,
            "args": arguments(template, component, _FILES),
            "env": env,
            "ports": [{"name": p.name, "containerPort": p.number} for p in component.ports],
            "volumeMounts": [{"name": n, "mountPath": path} for n, path in _volumes(template)],
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
    )


def render(workload: Workload) -> Object:
    """All components but the last are init containers."""
    template, settings = workload.template, workload.on_cluster
    assert settings
    *first, last = (
        settings.containers[component.name] | _container(template, component)
        for component in template.components
    )
    volumes = [{"name": name} | source for (name, _), source in _volumes(template).items()]
    spec = settings.pod | pruned(
        {"initContainers": first, "containers": [last], "volumes": volumes}
    )
    annotations = {
        **settings.pod_metadata.get("annotations", {}),
        **{f"{_ENV}/{n}": value for c in template.components for n, value in c.live_env.items()},
        WORKLOAD: workload.name,
        REVISION: f"{digest(spec)}-{template.revision.partition('-')[2]}",
        # A change to the pod has its kubelet refresh the Secrets at once.
        _LIVE_FILES: digest([file.content for file in template.files if file.live]),
    }
    metadata = settings.pod_metadata | {"annotations": annotations}
    return objects.POD.new(names.key_in(workload.name), metadata, spec=spec)
