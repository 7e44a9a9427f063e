"""Copying an image archive into the form that every containerd imports under the right names."""

import io
import json
import lzma
import re
import tarfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, Any

from hangar._support.errors import BadInput

MAX_INDEX_BYTES = 4 * 2**20

_CONTAINERD_NAME = "io.containerd.image.name"
_OCI_NAME = "org.opencontainers.image.ref.name"
_REFERENCE = re.compile(
    r"(?:(?P<registry>localhost|[\w-]+(?:\.[\w-]+)+(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<path>[a-z0-9][a-z0-9._/-]*)(?::(?P<tag>\w[\w.-]{0,127}))?",
    re.ASCII,
)


def full_name(text: str) -> str | None:
    """The name under which a kubelet looks for an image."""
    match = _REFERENCE.fullmatch(text) if len(text) < 400 else None
    if not match:
        return None
    registry, path = match["registry"] or "docker.io", match["path"]
    if registry == "docker.io" and "/" not in path:
        path = f"library/{path}"
    return f"{registry}/{path}:{match['tag'] or 'latest'}"


def _name_oci(index: Any, chosen: str | None) -> list[str]:
    found = []
    for manifest in index["manifests"]:
        annotations = manifest.setdefault("annotations", {})
        reference = annotations.get(_OCI_NAME, "")
        # Docker puts only the tag there, and Podman the whole name.
        own = annotations.get(_CONTAINERD_NAME) or (
            reference if {"/", ":"} & set(reference) else ""
        )
        if name := chosen or full_name(own):
            annotations[_CONTAINERD_NAME] = name
            found.append(name)
    return found


def _name_docker(manifests: Any, chosen: str | None) -> list[str]:
    for manifest in manifests:
        own = filter(None, map(full_name, manifest.get("RepoTags") or []))
        manifest["RepoTags"] = [chosen] if chosen else list(own)
    return [name for manifest in manifests for name in manifest["RepoTags"]]


_NAMERS = {"index.json": _name_oci, "manifest.json": _name_docker}


def _copy(
    source: tarfile.TarFile, target: tarfile.TarFile, chosen: str | None
) -> dict[str, list[str]]:
    names = {}
    for member in source:
        content = source.extractfile(member) if member.isreg() else None
        index = str(PurePosixPath(member.name))
        if content and index in _NAMERS:
            if member.size > MAX_INDEX_BYTES:
                raise ValueError(f"its {index} is larger than {MAX_INDEX_BYTES // 2**20} MiB")
            names[index] = _NAMERS[index](listing := json.load(content), chosen)
            encoded = json.dumps(listing).encode()
            member.size, member.pax_headers, content = len(encoded), {}, io.BytesIO(encoded)
        target.addfile(member, content)
    return names


def copy(stream: IO[bytes], label: str, path: Path, chosen: str | None) -> list[str]:
    """Returns the names of its images. `chosen` replaces the name of the only one."""
    advice = "Make one with `docker save` or `podman save`."
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as source, tarfile.open(path, "w") as target:
            indexes = _copy(source, target, chosen)
    except (AttributeError, KeyError, RecursionError, TypeError) as error:
        raise BadInput(f"{label} has a malformed list of images. {advice}") from error
    except (tarfile.TarError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
        raise BadInput(f"{label} is not a whole image archive: {error}. {advice}") from error
    if not indexes:
        raise BadInput(
            f"{label} has neither manifest.json nor index.json, so it holds no image. {advice}"
        )
    names = indexes.get("index.json", indexes.get("manifest.json"))
    if not names:
        raise BadInput(f"{label} does not name its image, so no pod could ask for it. Add --name.")
    if chosen and len(names) > 1:
        raise BadInput(f"{label} holds {len(names)} images. Leave out --name.")
    return list(dict.fromkeys(names))
