"""How to talk to the etcd in a pod, going by its flags."""

from pathlib import PurePosixPath
from typing import NamedTuple

from hangar._kube.objects import Object, key_of
from hangar._support.errors import BadInput

Place = tuple[str, str]
"""A Secret and its key."""


class Wiring(NamedTuple):
    port: int = 2379
    certificate: Place | None = None
    """Without one, there is no TLS."""
    key: Place | None = None
    """Only if clients need a certificate."""


def _flags(container: Object) -> dict[str, str]:
    words = [*container.get("command", []), *container.get("args", [])]
    flags = {}
    for word, following in zip(words, [*words[1:], "-"], strict=True):
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-"):
            flags[name] = value if equals else "true" if following.startswith("-") else following
    return flags


def _place(pod: Object, container: Object, path: str) -> Place:
    file = PurePosixPath(path)
    mounts = [m for m in container.get("volumeMounts", []) if file.is_relative_to(m["mountPath"])]
    for mount in sorted(mounts, key=lambda mount: len(mount["mountPath"]))[-1:]:
        name = str(mount.get("subPath", "") / file.relative_to(mount["mountPath"]))
        volume = next(v for v in pod["spec"]["volumes"] if v["name"] == mount["name"])
        if secret := volume.get("secret"):
            keys = {item["path"]: item["key"] for item in secret.get("items", [])}
            return secret["secretName"], keys.get(name, name)
    raise BadInput(
        f"In pod {key_of(pod)}, {path} is not from a Secret. Use etcdctl inside the pod."
    )


def wiring_of(pod: Object) -> Wiring:
    containers = pod["spec"]["containers"]
    if not (container := next((c for c in containers if c["name"] == "etcd"), None)):
        raise BadInput(f"Pod {key_of(pod)} has no container named etcd. Choose another.")
    flags = _flags(container)
    port = flags.get("listen-client-urls", "").rpartition(":")[2]
    wiring = Wiring(int(port)) if port.isdecimal() else Wiring()
    if not flags.get("cert-file"):
        return wiring
    mutual = flags.get("client-cert-auth") == "true" or flags.get("trusted-ca-file")
    return wiring._replace(
        certificate=_place(pod, container, flags["cert-file"]),
        key=_place(pod, container, flags.get("key-file", "")) if mutual else None,
    )
