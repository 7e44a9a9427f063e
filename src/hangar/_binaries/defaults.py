"""The versions that Hangar takes unless it is told others. They depend on what can be reached."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from hangar._binaries import catalog
from hangar._binaries.cache import Cache
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import write_private

VARIABLE = "HANGAR_KUBERNETES_VERSION"
_DAY = 24 * 3600
_LOOKUP_SECONDS = 2


def _is_recent(path: Path) -> bool:
    return path.exists() and time.time() - path.stat().st_mtime < _DAY


def _record(cache: Cache) -> Path:
    return cache.directory / "default-kubernetes"


def _pinned() -> str | None:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return None
    try:
        version = catalog.parse_version(text, catalog.KUBERNETES)
    except BadInput as error:
        raise BadInput(f"{VARIABLE}: {error}") from error
    if not catalog.is_minor(version):
        return version
    if not (known := catalog.release_of(version).version).startswith(f"{version}."):
        raise BadInput(f"{VARIABLE} is {text}, of which Hangar knows no patch. Write one.")
    return known


def kubernetes(cache: Cache) -> str:
    """As it was last chosen. It asks nobody."""
    recorded = _record(cache).read_text() if _record(cache).exists() else ""
    return _pinned() or recorded or catalog.KUBERNETES.default_version


def for_hub(cache: Cache) -> str:
    """Older API servers may refuse the rules in Hangar's CRDs."""
    chosen, oldest = kubernetes(cache), catalog.KUBERNETES.default_version
    return chosen if catalog.minor_of(chosen) >= catalog.minor_of(oldest) else oldest


def choose_kubernetes(cache: Cache, *, downloads: bool = True) -> str:
    """The newest minor version that needs no compiler. It never goes back to an older one."""
    current = kubernetes(cache)
    if _pinned() or current == catalog.NEWEST.version or _is_recent(_record(cache)):
        return current
    from hangar._binaries import conda, releases

    found = [current]
    if downloads and not cache.has("kubectl", current):  # Then it would be asked anyway.
        with suppress(HangarError):
            conda.index(cache)
    offered = conda.last_index(cache).get(catalog.TOOLS["kubectl"].package, {})
    found += [one for one in offered if catalog.minor_of(one) <= max(catalog.RELEASES)]

    def ask_the_site() -> None:
        newer = [r.version for m, r in catalog.RELEASES.items() if m > catalog.minor_of(current)]
        with suppress(HangarError):
            found.append(next(filter(releases.has_kubernetes, reversed(newer)), current))

    # A firewall that drops packets holds up even the lookup of a name, which has no timeout.
    (asking := threading.Thread(target=ask_the_site, daemon=True)).start()
    asking.join(_LOOKUP_SECONDS)
    with suppress(OSError):  # A cache that is read-only keeps its default.
        write_private(_record(cache), max(found, key=catalog.order).encode())
    return kubernetes(cache)


def why_older(chosen: str) -> str:
    if _pinned() or catalog.minor_of(chosen) >= (newest := max(catalog.RELEASES)):
        return ""
    return (
        f"Kubernetes {chosen} is the newest that can be downloaded here. "
        f"--kubernetes-version 1.{newest} builds that one from source."
    )


def _failure(cache: Cache, version: str) -> Path:
    return cache.directory / f"no-coredns-{version}"


def coredns(cache: Cache, kubernetes_version: str) -> str:
    """The one that kubeadm names or, for a day after that could not be had, another."""
    wanted = catalog.release_of(kubernetes_version).coredns
    if cache.has("coredns", wanted) or not _is_recent(_failure(cache, wanted)):
        return wanted
    return (cache.versions("coredns") or [catalog.CONDA_COREDNS])[-1]


def note_missing_coredns(cache: Cache, version: str) -> None:
    write_private(_failure(cache, version), b"")
