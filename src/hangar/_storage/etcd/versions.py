"""What each version of etcd can do, and where it can go from there."""

from collections.abc import Collection

from hangar._binaries.catalog import order

RESTORES_FROM = "3.5.10"

_FIRST_SAFE_PATCH = {(3, 4): 44, (3, 5): 30, (3, 6): 11}
# As etcd's upgrade guides have it. From earlier patches, the next minor version can fail to join.
_UPGRADES_FROM = {(3, 5): "3.5.26", (3, 6): "3.6.11"}

SHEDDING_THE_LOG = {"snapshot-count": "1"}
"""Flags for a turn on 3.5. The health checks of 3.4 leave entries that 3.6 refuses to replay."""


def is_at_least(version: str, other: str) -> bool:
    return order(version)[:3] >= order(other)[:3]


def same_minor(version: str, other: str) -> bool:
    return order(version)[:2] == order(other)[:2]


def experimental(version: str) -> str:
    """The prefix that some flags had."""
    return "" if is_at_least(version, "3.6.0") else "experimental-"


def reports_progress(version: str) -> bool:
    """On request, and rightly. An API server asks only such an etcd."""
    return is_at_least(version, "3.4.31" if same_minor(version, "3.4.0") else "3.5.13")


def progress_flag(version: str) -> dict[str, str]:
    """Each notification wakes every API server, and a frozen one must read them all later.

    They come more often than a compaction, so that a watch that is cut can resume.
    """
    interval = "1m" if reports_progress(version) else "5s"
    return {f"{experimental(version)}watch-progress-notify-interval": interval}


def has_range_bypass(version: str) -> bool:
    """CVE-2026-33343 and CVE-2026-44283."""
    major, minor, patch = order(version)[:3]
    if (major, minor) in _FIRST_SAFE_PATCH:
        return patch < _FIRST_SAFE_PATCH[major, minor]
    return (major, minor) < min(_FIRST_SAFE_PATCH)


def range_bypass(versions: Collection[str]) -> str | None:
    if unsafe := sorted(set(filter(has_range_bypass, versions))):
        return (
            f"etcd {', '.join(unsafe)} lets a user past its key range (CVE-2026-33343, "
            "CVE-2026-44283). For tenants that distrust each other, use 3.4.44, 3.5.30, "
            "3.6.11 or newer."
        )
    return None


def objection(oldest_running: str, wanted: str) -> str | None:
    """While one member runs the former minor version, the others can go back to it."""
    major, minor = order(oldest_running)[:2]
    distance, way = order(wanted)[1] - minor, f"etcd {oldest_running} cannot go to {wanted}"
    if distance < 0:
        return f"{way}: its data does not open in an older minor version. Stay on {major}.{minor}."
    if distance > 1:
        return f"{way}: it takes one minor version at a time. Go to {major}.{minor + 1} first."
    needed = _UPGRADES_FROM.get((major, minor))
    if distance == 1 and needed and not is_at_least(oldest_running, needed):
        return f"{way}: members could fail to start. Go to {needed} or a later patch first."
    return None
