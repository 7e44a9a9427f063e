from hangar._kube.objects import Object
from hangar._support import clock


def about(resource: Object, reason: str, message: str, *, warning: bool) -> Object:
    metadata, now = resource["metadata"], clock.timestamp(clock.now())
    subject = {name: metadata[name] for name in ("name", "namespace", "uid") if name in metadata}
    return {
        "metadata": {
            "generateName": f"{metadata['name']}.hangar-",
            "namespace": metadata.get("namespace", "default"),
        },
        "involvedObject": subject | {name: resource[name] for name in ("apiVersion", "kind")},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "hangar-manager"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
