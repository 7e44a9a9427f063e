"""From a component's own metrics to its usage, and from that to its resource requests."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from hangar._api.tenant_status import ComponentUsage
from hangar._features.tenant.plan.control_plane import API_SERVER, CONTROLLER_MANAGER, SCHEDULER

IDLE = {
    API_SERVER: ComponentUsage(millicores=30, mebibytes=272),
    CONTROLLER_MANAGER: ComponentUsage(millicores=10, mebibytes=96),
    SCHEDULER: ComponentUsage(millicores=5, mebibytes=64),
}
"""What each uses in an empty tenant. None requests less."""
_MOST = ComponentUsage(millicores=1000, mebibytes=4096)
"""A tenant's users decide its load, and must not make its pods too large for any node."""
_START_SECONDS = 600
"""The CPU time of a start is spread over at least so long."""
_NOTABLE_SHARE = 0.2


def usage_in(metrics: bytes, age_seconds: float) -> ComponentUsage | None:
    """The CPU is the mean since its start."""

    def value(name: bytes) -> float:
        return float(b"".join(re.findall(rb"\nprocess_%b (\S+)" % name, metrics)))

    with suppress(ValueError, OverflowError):
        cores = value(b"cpu_seconds_total") / max(age_seconds, _START_SECONDS)
        mebibytes = value(b"resident_memory_bytes") / 2**20
        return ComponentUsage(math.ceil(1000 * cores), math.ceil(mebibytes))
    return None


def highest(usages: Iterable[ComponentUsage]) -> ComponentUsage:
    every = list(usages)
    return ComponentUsage(max(u.millicores for u in every), max(u.mebibytes for u in every))


def steadied(name: str, recorded: ComponentUsage | None, new: ComponentUsage) -> ComponentUsage:
    """A small change is left out, so that a tenant at rest writes nothing."""
    if not recorded:
        return new
    old, now = _bounded(name, recorded), _bounded(name, new)
    pairs = (old.millicores, now.millicores), (old.mebibytes, now.mebibytes)
    return new if any(abs(b - a) > a * _NOTABLE_SHARE for a, b in pairs) else recorded


def _bounded(name: str, usage: ComponentUsage) -> ComponentUsage:
    wanted = highest([usage, IDLE[name]])
    return ComponentUsage(
        min(wanted.millicores, _MOST.millicores), min(wanted.mebibytes, _MOST.mebibytes)
    )


def requests_for(usage: Mapping[str, ComponentUsage]) -> dict[str, dict[str, str]]:
    """By component, spelled as the API server stores them."""
    requests = {}
    for name, idle in IDLE.items():
        wanted = _bounded(name, usage.get(name, idle))
        cpu, memory = wanted.millicores, wanted.mebibytes
        requests[name] = {
            "cpu": f"{cpu}m" if cpu % 1000 else str(cpu // 1000),
            "memory": f"{memory}Mi" if memory % 1024 else f"{memory // 1024}Gi",
        }
    return requests
