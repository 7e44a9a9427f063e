"""Rolls that no tenant asked for take turns, and a bad change to all of them halts."""

from collections.abc import Callable
from itertools import islice

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.objects import Object, conditions_of, dig, is_deleting, key_of
from hangar._plan.conditions import Finding
from hangar._workload import Cause

DONE = Finding(True, names.UP_TO_DATE, "No roll is pending.")
TURNS = {
    "settings": Finding(False, "Rolling", "It has its turn to roll for new settings."),
    "files": Finding(False, "Renewing", "It has its turn to roll for changed Secrets."),
}
_QUEUED = Finding(False, "Queued", "Its roll waits for those of other tenants.")
_HALTED = Finding(
    False,
    "Halted",
    "Its roll waits, as another tenant's has failed. Mend or pause the one that is Rolling.",
)


class Rollouts:
    """Only new settings halt: they come from Hangar or a DataStore, and Secrets from anybody."""

    def __init__(self, context: Context, wake: Callable[[str], None]) -> None:
        self.turns: dict[str, Finding] = {}
        """From status too, so that turns and a halt outlast the manager."""
        self._context = context
        self._wake = wake
        self._failed: set[str] = set()
        self._waiting: dict[str, Cause] = {}
        context.tenants.listeners.append(self._on_tenant)

    @property
    def is_halted(self) -> bool:
        return any(self.turns[key] == TURNS["settings"] for key in self._failed)

    def ask(self, key: str, cause: Cause) -> Finding:
        """One of TURNS, or why not yet."""
        halted = cause == "settings" and self.is_halted and key not in self._failed
        if not halted and (key in self.turns or self._free > 0):
            self.turns[key] = TURNS[cause]
            self._waiting.pop(key, None)
            return TURNS[cause]
        self._waiting[key] = cause
        return _HALTED if halted else _QUEUED

    def withdraw(self, key: str) -> None:
        """For one that has no roll to wait for."""
        if self._waiting.pop(key, None):
            self._wake_next()

    @property
    def _free(self) -> int:
        return self._context.policy.rollouts_at_once - len(self.turns) + len(self._failed)

    def _on_tenant(self, before: Object, after: Object) -> None:
        key, halted, free = key_of(before or after), self.is_halted, self._free
        managed = after and self._context.manages(after)
        idle = not managed or is_deleting(after) or names.is_paused(after)
        if not idle and (turn := _turn_in(after)):
            self.turns[key] = turn
            self._failed.update([key] if names.STALLED in conditions_of(after) else [])
        elif idle or _turn_in(before):
            self.turns.pop(key, None)
            self._failed.discard(key)
        if idle:
            self.withdraw(key)
        if self.is_halted != halted:
            for waiting in self._waiting:
                self._wake(waiting)
        elif self._free > free:
            self._wake_next()

    def _wake_next(self) -> None:
        halted = self.is_halted
        able = (key for key, cause in self._waiting.items() if cause == "files" or not halted)
        for key in islice(able, max(self._free, 0)):
            self._wake(key)


def _turn_in(tenant: Object) -> Finding | None:
    reason = dig(conditions_of(tenant), f"{names.UP_TO_DATE}.reason")
    return next((turn for turn in TURNS.values() if turn.reason == reason), None)
