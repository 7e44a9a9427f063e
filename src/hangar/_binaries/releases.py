"""Binaries from the release downloads of Kubernetes, etcd, kine and CoreDNS."""

import http.client
import os
import platform
import re
import shutil
import tarfile
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hangar._binaries import catalog
from hangar._binaries.download import Progress, Receiver, SourceUnreachable, without_credentials

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_SITES = {
    catalog.KUBERNETES: ("HANGAR_KUBERNETES_RELEASES", "https://dl.k8s.io/release"),
    catalog.ETCD: ("HANGAR_ETCD_RELEASES", "https://github.com/etcd-io/etcd/releases/download"),
    catalog.KINE: ("HANGAR_KINE_RELEASES", "https://github.com/k3s-io/kine/releases/download"),
    catalog.COREDNS: (
        "HANGAR_COREDNS_RELEASES",
        "https://github.com/coredns/coredns/releases/download",
    ),
}


class NotReleased(SourceUnreachable):
    pass


@contextmanager
def _open(
    path: str, project: catalog.Project = catalog.KUBERNETES
) -> Iterator[http.client.HTTPResponse]:
    variable, default = _SITES[project]
    if (shown := without_credentials(os.environ.get(variable) or default)) == "off":
        raise NotReleased(f"{variable} is off")
    try:
        with urllib.request.urlopen(f"{shown.rstrip('/')}/{path}", timeout=10) as response:
            yield response
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code in (403, 404):
            raise NotReleased(f"{shown} does not have it") from error
        raise SourceUnreachable(
            f"{shown} does not answer ({getattr(error, 'reason', error)})"
        ) from error


def _first_word(path: str, project: catalog.Project = catalog.KUBERNETES) -> str:
    with _open(path, project) as response:
        return re.split(r"\s", response.read(256).decode(errors="replace").strip())[0]


def newest_patch(minor: str) -> str:
    version = _first_word(f"stable-{minor}.txt").removeprefix("v")
    if not (re.fullmatch(catalog.FULL_VERSION, version) and version.startswith(minor + ".")):
        raise NotReleased(f"the release downloads name no patch of {minor}")
    return version


def architecture() -> str:
    return _ARCHITECTURES.get(platform.machine(), platform.machine())


def _download(
    project: catalog.Project, path: str, sha256: str, label: str, target: Path, progress: Progress
) -> Path:
    with target.open("wb") as file, _open(path, project) as response:
        receiver = Receiver(file, label, response.length, progress)
        shutil.copyfileobj(response, receiver, 2**18)
        return receiver.verify(sha256)


def _kubernetes_path(tool: str, version: str) -> str:
    return f"v{version}/bin/linux/{architecture()}/{tool}"


def has_kubernetes(version: str) -> bool:
    try:
        return bool(_first_word(_kubernetes_path("kube-apiserver", version) + ".sha256"))
    except NotReleased:
        return False


def _fetch_summed(
    project: catalog.Project, path: str, label: str, target: Path, progress: Progress
) -> Path:
    """A file that has its checksum beside it."""
    sha256 = _first_word(f"{path}.sha256", project)
    return _download(project, path, sha256, label, target, progress)


def _fetch_listed(
    project: catalog.Project, version: str, sums: str, name: str, target: Path, progress: Progress
) -> Path:
    """A file that the release's list of checksums has."""
    with _open(f"v{version}/{sums}", project) as response:
        listing = response.read(2**16).decode(errors="replace")
    if not (
        listed := re.search(rf"(?m)([0-9a-f]{{64}}) +\*?(\S*/)?{re.escape(name)}\s*$", listing)
    ):
        raise NotReleased(f"its release has no {name}")
    label = f"{project.name} {version}"
    return _download(project, f"v{version}/{name}", listed[1], label, target, progress)


def _unpack(download: Path, prefix: str = "") -> None:
    with tarfile.open(download) as archive:
        for entry in archive:
            if entry.isfile() and (tool := entry.name.removeprefix(prefix)) in catalog.TOOLS:
                entry.name = tool
                archive.extract(entry, download.parent, set_attrs=False)


def fetch(
    project: catalog.Project, tools: list[str], version: str, scratch: Path, progress: Progress
) -> Path:
    """Returns the directory of binaries."""
    machine, packed = architecture(), scratch / "download.tar.gz"
    match project:
        case catalog.KUBERNETES:
            for tool in tools:
                path = _kubernetes_path(tool, version)
                _fetch_summed(project, path, f"{tool} {version}", scratch / tool, progress)
        case catalog.KINE:
            sums = f"sha256sum-{machine}.txt"
            _fetch_listed(project, version, sums, f"kine-{machine}", scratch / "kine", progress)
        case catalog.ETCD:
            stem = f"etcd-v{version}-linux-{machine}"
            _fetch_listed(project, version, "SHA256SUMS", f"{stem}.tar.gz", packed, progress)
            _unpack(packed, f"{stem}/")
        case catalog.COREDNS:
            path = f"v{version}/coredns_{version}_linux_{machine}.tgz"
            _unpack(_fetch_summed(project, path, f"CoreDNS {version}", packed, progress))
        case _:
            raise NotReleased("Hangar has no recipe for it")
    return scratch
