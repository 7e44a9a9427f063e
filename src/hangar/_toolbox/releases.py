"""Binaries from Kubernetes' own release downloads."""

import http.client
import os
import platform
import re
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hangar._toolbox import catalog
from hangar._toolbox.download import Progress, Receiver, SourceUnreachable, without_credentials

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class NotReleased(SourceUnreachable):
    pass


@contextmanager
def _open(path: str) -> Iterator[http.client.HTTPResponse]:
    base = os.environ.get("HANGAR_KUBERNETES_RELEASES") or "https://dl.k8s.io/release"
    shown = without_credentials(base)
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


def fetch(tool: str, version: str, scratch: Path, progress: Progress) -> Path:
    machine = platform.machine()
    path = f"v{version}/bin/linux/{_ARCHITECTURES.get(machine, machine)}/{tool}"
    sha256 = _first_word(path + ".sha256")
    with (scratch / tool).open("wb") as file, _open(path) as response:
        receiver = Receiver(file, f"{tool} {version}", response.length, progress)
        shutil.copyfileobj(response, receiver, 2**18)
        return receiver.verify(sha256)
