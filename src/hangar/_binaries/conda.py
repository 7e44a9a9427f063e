"""Binaries from conda-forge."""

import asyncio
import json
import os
import platform
import re
import time
from pathlib import Path
from typing import NamedTuple

from hangar._binaries import catalog
from hangar._binaries.cache import Cache
from hangar._binaries.download import Progress, Receiver, SourceUnreachable, without_credentials
from hangar._support.files import write_private

_INDEX = "conda-index.json"
_INDEX_SECONDS = 24 * 3600
_SUBDIRECTORIES = {"x86_64": "linux-64"}


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str


Index = dict[str, dict[str, Archive]]
"""By package, then by version."""


def _channel() -> str:
    return os.environ.get("HANGAR_CONDA_CHANNEL") or "conda-forge"


def _packages() -> set[str]:
    return {source.package for source in catalog.TOOLS.values() if source.on_conda}


def _unreachable(error: Exception) -> SourceUnreachable:
    cause = re.sub(r"://[^/@\s]*@", "://", str(error)).partition("\n")[0]
    return SourceUnreachable(
        f"The conda channel {without_credentials(_channel())} does not answer: {cause}. "
        "Check the network, or set HANGAR_CONDA_CHANNEL to a mirror."
    )


def last_index(cache: Cache) -> Index:
    """However old it is. It may be empty."""
    path = cache.directory / _INDEX
    channel, stored = json.loads(path.read_bytes()) if path.exists() else ("", {})
    return {
        package: {version: Archive(*fields) for version, fields in versions.items()}
        for package, versions in stored.items()
        if channel == _channel()
    }


def index(cache: Cache, *, refresh: bool = False) -> Index:
    """What the channel offers of our packages. A day-old answer is good enough."""
    path = cache.directory / _INDEX
    is_recent = path.exists() and time.time() - path.stat().st_mtime < _INDEX_SECONDS
    if is_recent and not refresh and (stored := last_index(cache)).keys() >= _packages():
        return stored
    packages = asyncio.run(_query(cache))
    write_private(path, json.dumps([_channel(), packages]).encode())
    return packages


async def _query(cache: Cache) -> Index:
    import rattler

    packages: Index = {package: {} for package in _packages()}
    machine = platform.machine()
    subdirectory = _SUBDIRECTORIES.get(machine, f"linux-{machine}")
    gateway = rattler.Gateway(cache_dir=cache.directory / "repodata")
    try:
        (records,) = await gateway.query(
            [_channel()], [rattler.Subdir(subdirectory)], list(packages), recursive=False
        )
    except Exception as error:  # rattler's errors share no base class.
        raise _unreachable(error) from error
    for record in sorted(records, key=lambda record: record.build_number):
        version = str(record.version)
        if record.sha256 and re.fullmatch(catalog.FULL_VERSION, version):
            archive = Archive(record.url, record.size or 0, record.sha256.hex())
            packages[record.name.normalized][version] = archive
    return packages


def install(cache: Cache, requirement: str, prefix: Path) -> None:
    """A package with all that it needs."""
    import rattler

    async def work() -> None:
        records = await rattler.solve(
            [_channel()],
            [requirement],
            gateway=rattler.Gateway(cache_dir=cache.directory / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=prefix / "pkgs", show_progress=False)

    try:
        asyncio.run(work())
    except Exception as error:
        raise _unreachable(error) from error


def fetch(archive: Archive, label: str, scratch: Path, progress: Progress) -> Path:
    """Download and unpack a package, and return its directory of binaries."""
    from rattler import Client
    from rattler.package_streaming import download_to_writer, extract

    with (scratch / archive.url.rpartition("/")[2]).open("wb") as file:
        receiver = Receiver(file, label, archive.size, progress)
        try:
            asyncio.run(download_to_writer(Client.default_client(), archive.url, receiver))
        except Exception as error:
            raise _unreachable(error) from error
        extract(receiver.verify(archive.sha256), scratch / "package")
    return scratch / "package" / "bin"
