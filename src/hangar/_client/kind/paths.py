"""Which file of this machine a flag of kind's control plane names."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hangar._support.errors import BadInput

_NAMES_FILES = re.compile("(file|config|dir|path|cert-key)$")
_PATH = re.compile("(?:^|(?<=,))/[^,:]*")
_AUTHORITIES = ("/etc/ssl/certs", "/etc/pki", "/usr/share/ca-certificates")
_KUBEADMS = re.compile(r"/etc/kubernetes/(pki/.*|(admin|controller-manager|scheduler)\.conf)")


class NotMounted(Exception):
    """The flag names something that only a node of kind has."""


def _through(mounts: Mapping[str, str], path: str) -> str | None:
    """The deepest mount covers the others."""
    inside = Path(os.path.normpath(path))
    outside = {Path(os.path.normpath(at)): origin for at, origin in mounts.items()}
    for at in (inside, *inside.parents):
        if at in outside:
            return str(Path(outside[at]).absolute() / inside.relative_to(at))
    return None


def on_host(
    flag: str, value: str, volumes: Mapping[str, str], mounts: Mapping[str, str], source: str
) -> str:
    """A path leads through the pod's `volumes` into the node, and through its `mounts` here."""

    def translated(path: re.Match[str]) -> str:
        in_node = _through(volumes, path[0]) or path[0]
        if found := _through(mounts, in_node):
            return found
        if in_node.startswith("/dev/") or any(map(Path(in_node).is_relative_to, _AUTHORITIES)):
            return in_node
        if _KUBEADMS.fullmatch(in_node) or flag.endswith(("dir", "log-path", "log-file")):
            raise NotMounted
        raise BadInput(
            f"{source}: --{flag} names {in_node} in the first control-plane node, where nothing "
            "is mounted. Add it to that node's extraMounts."
        )

    return _PATH.sub(translated, value) if _NAMES_FILES.search(flag) else value
