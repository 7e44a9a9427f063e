"""Rolls that no tenant asked for, as after an upgrade of Hangar, take turns."""

from collections.abc import Callable
from itertools import islice

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import Object, dig, is_deleting, key_of
from hangar._plan.conditions import Finding

ROLLING = Finding(False, "Rolling", "It has its turn to roll.")
DONE = Finding(True, names.UP_TO_DATE, "No roll is pending.")


class Rollouts:
    def __init__(self, context: Context, wake: Callable[[str], None]) -> None:
        self._context = context
        self._wake = wake
        self._rolling: dict[str, bool] = {}
        """Whether each has failed. From status, so that a halt outlasts the manager."""
        self._waiting: dict[str, None] = {}
        context.tenants.listeners.append(self._on_tenant)

    @property
    def halted_by(self) -> str | None:
        return min((key for key, failed in self._rolling.items() if failed), default=None)

    def is_rolling(self, key: str) -> bool:
        return key in self._rolling

    def ask(self, key: str) -> Finding:
        """ROLLING, or why not yet."""
        limit, culprit = self._context.policy.rollouts_at_once, self.halted_by
        if key in self._rolling or not (culprit or len(self._rolling) >= limit):
            self._rolling.setdefault(key, False)
            self._waiting.pop(key, None)
            return ROLLING
        self._waiting[key] = None
        if not culprit:
            return Finding(False, "Queued", "Its roll waits for those of other tenants.")
        return Finding(
            False,
            "Halted",
            f"Its roll waits, as that of {culprit} has failed. Mend or pause that tenant.",
        )

    def withdraw(self, key: str) -> None:
        """For one that has no roll to wait for."""
        if key in self._waiting:
            del self._waiting[key]
            self._wake_next()

    def _on_tenant(self, before: Object, after: Object) -> None:
        key, culprit, count = key_of(before or after), self.halted_by, len(self._rolling)
        was, now = _reasons(before), _reasons(after)
        managed = after and self._context.manages(after)
        if not managed or is_deleting(after) or names.is_paused(after):
            self._rolling.pop(key, None)
            self.withdraw(key)
        elif now.get(names.UP_TO_DATE) == ROLLING.reason:
            self._rolling[key] = self._rolling.get(key, False) or names.STALLED in now
        elif was.get(names.UP_TO_DATE) == ROLLING.reason:
            self._rolling.pop(key, None)
        if self.halted_by != culprit:
            for waiting in self._waiting:
                self._wake(waiting)
        elif len(self._rolling) < count:
            self._wake_next()

    def _wake_next(self) -> None:
        free = self._context.policy.rollouts_at_once - len(self._rolling)
        for key in islice(self._waiting, max(free, 0)):
            self._wake(key)


def _reasons(tenant: Object) -> dict[str, str]:
    return {c["type"]: c["reason"] for c in dig(tenant, "status.conditions", [])}
