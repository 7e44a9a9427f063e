"""Choosing a version, and getting its binaries into the cache."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from hangar._binaries import catalog, conda, golang, releases
from hangar._binaries.cache import Cache
from hangar._binaries.download import Progress, SourceUnreachable
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import locked, make_private_directory


def offered(cache: Cache, tool: str, *, refresh: bool = False) -> dict[str, conda.Archive]:
    source = catalog.TOOLS[tool]
    if not source.on_conda:
        return {}
    with locked(cache.directory / "locks" / "index"):
        archives = conda.index(cache, refresh=refresh).get(source.package, {})
    return {
        version: archive
        for version, archive in archives.items()
        if catalog.is_supported(version, source.project)
    }


def available(cache: Cache, tools: Iterable[str]) -> dict[str, list[str]]:
    """The versions of each tool that are cached, buildable or, if it answers, on conda-forge."""
    versions = {tool: {*cache.versions(tool), *golang.versions(tool)} for tool in tools}
    with suppress(SourceUnreachable):
        for tool in versions:
            versions[tool].update(offered(cache, tool))
    return {tool: sorted(found, key=catalog.order) for tool, found in versions.items()}


def _unknown(cache: Cache, tool: str, version: str, cause: str) -> BadInput:
    versions = ", ".join(available(cache, [tool])[tool]) or "none"
    return BadInput(
        f"{catalog.TOOLS[tool].project.name} {version} is not available: {cause}. "
        f"Choose from {versions}, or add your own binaries with `hangar tools add`."
    )


def _check_supported(cache: Cache, tool: str, version: str) -> None:
    project = catalog.TOOLS[tool].project
    if not catalog.is_supported(version, project):
        oldest = ".".join(map(str, project.oldest))
        raise _unknown(cache, tool, version, f"Hangar needs {oldest} or newer")


@contextmanager
def _from_releases(cache: Cache, tool: str, version: str) -> Iterator[None]:
    """Around the use of the release downloads, which follows a miss on conda-forge."""
    try:
        yield
    except SourceUnreachable as error:
        raise _unknown(cache, tool, version, f"conda-forge lacks it, and {error}") from error


def resolve(cache: Cache, tool: str, version: str) -> str:
    """The full version that a parsed version stands for."""
    _check_supported(cache, tool, version)
    if not catalog.is_minor(version):
        return version
    if patches := [
        full for full in available(cache, [tool])[tool] if full.startswith(version + ".")
    ]:
        return patches[-1]
    offered(cache, tool)  # If the channel is down, say that, and not that it lacks the version.
    if catalog.TOOLS[tool].project != catalog.KUBERNETES:
        raise _unknown(cache, tool, version, "Hangar knows no patch of it")
    with _from_releases(cache, tool, version):
        return releases.newest_patch(version)


def fetch(cache: Cache, wanted: Iterable[tuple[str, str]], progress: Progress) -> None:
    """Make sure that each tool is cached in its full version. Safe to run in parallel."""
    by_package: dict[tuple[str, str], list[str]] = {}
    for tool, version in wanted:
        by_package.setdefault((catalog.TOOLS[tool].package, version), []).append(tool)
    with ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(_fetch_package, cache, package, version, tools, progress)
            for (package, version), tools in by_package.items()
        ]
    for job in jobs:
        job.result()


def _fetch_package(
    cache: Cache, package: str, version: str, tools: list[str], progress: Progress
) -> None:
    with locked(cache.directory / "locks" / f"{package}-{version}"):
        if not (missing := [tool for tool in tools if not cache.has(tool, version)]):
            return
        _check_supported(cache, missing[0], version)
        try:
            with _scratch(cache.directory / "partial" / f"{package}-{version}") as scratch:
                _install(cache, version, _download(cache, missing, version, scratch, progress))
        except SourceUnreachable:
            if version not in golang.versions(missing[0]):
                raise
            _build(cache, missing, version, progress)


def _install(cache: Cache, version: str, binaries: Path) -> None:
    for tool in catalog.TOOLS:
        if (binaries / tool).exists() and not cache.has(tool, version):
            cache.install(tool, version, binaries / tool)


def _download(
    cache: Cache, tools: list[str], version: str, scratch: Path, progress: Progress
) -> Path:
    """A directory with these tools of one package, and maybe with its others."""
    source, buildable = catalog.TOOLS[tools[0]], version in golang.versions(tools[0])
    archive = None
    if not buildable:
        archive = offered(cache, tools[0]).get(version)
        archive = archive or offered(cache, tools[0], refresh=True).get(version)
    elif source.project == catalog.KUBERNETES:
        with suppress(SourceUnreachable):
            archive = offered(cache, tools[0]).get(version)
    if archive:
        return conda.fetch(archive, f"{source.package} {version}", scratch, progress)
    with nullcontext() if buildable else _from_releases(cache, tools[0], version):
        return releases.fetch(source.project, tools, version, scratch, progress)


def _build(cache: Cache, tools: list[str], version: str, progress: Progress) -> None:
    module = catalog.TOOLS[tools[0]].module
    with locked(cache.directory / "locks" / (name := f"go-{module}-{version}")):
        if not all(cache.has(tool, version) for tool in tools):
            with _scratch(cache.directory / "partial" / name) as scratch:
                if module == "gateway-api":
                    made = golang.gateway_api(cache, version, scratch, progress)
                else:
                    made = golang.build(cache, module, version, scratch, progress)
                _install(cache, version, made)


@contextmanager
def _scratch(path: Path) -> Iterator[Path]:
    shutil.rmtree(path, ignore_errors=True)  # A killed fetch may have left it.
    try:
        yield make_private_directory(path)
    finally:
        shutil.rmtree(path, ignore_errors=True)


_VERSION_ARGUMENTS = {
    "kubectl": ["version", "--client"],
    "kubeadm": ["version", "--output=short"],
    "etcdctl": ["version"],
    "etcdutl": ["version"],
    "coredns": ["-version"],
    "helm": ["version", "--short"],
    "traefik": ["version"],
}


def version_of(binary: Path) -> str:
    """Ask one of the catalog's tools for its version."""
    if catalog.TOOLS[binary.name].project == catalog.KONNECTIVITY:
        raise BadInput(f"{binary} prints no version. Name one with --version.")
    command = [str(binary.absolute()), *_VERSION_ARGUMENTS.get(binary.name, ["--version"])]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise HangarError(f"{binary} does not run: {error}. Check the file.") from error
    if found := re.search(catalog.FULL_VERSION.encode(), answer.stdout):
        return found.group().decode()
    raise BadInput(f"{binary} prints no version. Name one with --version.")
