"""Events about objects."""

from hangar._kube.model import Resource
from hangar._kube.objects import Object, pruned
from hangar._support import clock


def about(resource: Resource, reason: str, message: str, *, warning: bool) -> Object:
    now = clock.timestamp(clock.now())
    subject = {"name": resource.name, "namespace": resource.namespace, "uid": resource.uid}
    return {
        "metadata": {
            "generateName": f"{resource.name}.hangar-",
            "namespace": resource.namespace or "default",
        },
        "involvedObject": resource.KIND.typed(pruned(subject)),
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "hangar-manager"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
