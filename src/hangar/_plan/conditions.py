"""Conditions that change only when their meaning does, so that a steady state writes nothing."""

from typing import NamedTuple

from hangar._api import names
from hangar._kube.objects import Object, conditions_of
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled

_MAX_MESSAGE = 2000


class Finding(NamedTuple):
    holds: bool
    reason: str
    message: str


def readiness(obstacle: NotReady | None, success: str) -> dict[str, Finding | None]:
    """Ready, and Stalled while somebody has to act."""
    if obstacle is None:
        return {names.READY: Finding(True, names.READY, success), names.STALLED: None}
    finding = Finding(False, obstacle.reason, str(obstacle))
    stalled = finding._replace(holds=True) if isinstance(obstacle, Stalled) else None
    return {names.READY: finding, names.STALLED: stalled}


def updated(resource: Object, findings: dict[str, Finding | None]) -> list[Object]:
    """The resource's conditions with `findings` worked in. A finding of None removes one."""
    conditions = conditions_of(resource)
    for name, finding in findings.items():
        before = conditions.pop(name, {})
        if finding is not None:
            status = str(finding.holds)
            unchanged_since = before.get("status") == status and before["lastTransitionTime"]
            conditions[name] = {
                "type": name,
                "status": status,
                "reason": finding.reason,
                "message": finding.message[:_MAX_MESSAGE],
                "observedGeneration": resource["metadata"]["generation"],
                "lastTransitionTime": unchanged_since or clock.timestamp(clock.now()),
            }
    return [conditions[name] for name in sorted(conditions)]
