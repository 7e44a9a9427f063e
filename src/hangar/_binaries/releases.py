"""Binaries from the release downloads of Kubernetes, etcd and kine."""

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


def _first_word(path: str) -> str:
    with _open(path) as response:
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


def fetch(tool: str, version: str, scratch: Path, progress: Progress) -> Path:
    path = f"v{version}/bin/linux/{architecture()}/{tool}"
    sha256 = _first_word(path + ".sha256")
    return _download(
        catalog.KUBERNETES, path, sha256, f"{tool} {version}", scratch / tool, progress
    )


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


def fetch_kine(version: str, scratch: Path, progress: Progress) -> Path:
    """Returns the directory of binaries."""
    sums, name = f"sha256sum-{architecture()}.txt", f"kine-{architecture()}"
    return _fetch_listed(catalog.KINE, version, sums, name, scratch / "kine", progress).parent


def fetch_etcd(version: str, scratch: Path, progress: Progress) -> Path:
    """Likewise."""
    stem, target = f"etcd-v{version}-linux-{architecture()}", scratch / "etcd.tar.gz"
    download = _fetch_listed(
        catalog.ETCD, version, "SHA256SUMS", f"{stem}.tar.gz", target, progress
    )
    with tarfile.open(download) as archive:
        for entry in archive:
            if entry.isfile() and (tool := entry.name.removeprefix(f"{stem}/")) in catalog.TOOLS:
                entry.name = tool
                archive.extract(entry, scratch, set_attrs=False)
    return scratch
