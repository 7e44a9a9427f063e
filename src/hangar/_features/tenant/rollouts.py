"""Rolls that no tenant asked for happen a few at a time, and a bad change to all of them halts."""

from itertools import islice

from hangar._api.tenant import UP_TO_DATE, Tenant, is_paused
from hangar._controller.hub import HubClient
from hangar._features.tenant.state import TenantState
from hangar._kube.model import STALLED, Condition
from hangar._workload import Cause

DONE = Condition.of(UP_TO_DATE, True, UP_TO_DATE, "No roll is pending.")
ROLLING: dict[Cause, Condition] = {
    "settings": Condition.of(UP_TO_DATE, False, "Rolling", "It rolls for new settings."),
    "files": Condition.of(UP_TO_DATE, False, "Renewing", "It rolls for changed Secrets."),
}
_QUEUED = Condition.of(UP_TO_DATE, False, "Queued", "Its roll waits for those of other tenants.")
_HALTED = Condition.of(
    UP_TO_DATE,
    False,
    "Halted",
    "Its roll waits, as several others have failed. Mend or pause the tenants that are Rolling.",
)
_HALT_AT = 2
"""One failure may be that tenant's own. Another suggests that the change is at fault."""


class Rollouts:
    """Only new settings halt: they come from Hangar or a DataStore, and Secrets from anybody."""

    def __init__(self, hub: HubClient) -> None:
        self._hub = hub
        self._rolling: dict[str, Cause] = {}
        """It is read from the tenants' status too, so that it outlasts the manager."""
        self._failed: set[str] = set()
        self._waiting: dict[str, Cause] = {}
        hub.informer(Tenant).listeners.append(self._on_tenant)

    async def admit(self, state: TenantState) -> None:
        """A change to its own spec never waits, and neither does a tenant that is unhealthy."""
        tenant = state.tenant
        asked = tenant.migration or tenant.status.observed_generation != tenant.metadata.generation
        if asked or not state.replicas.rolled_out:
            return
        if cause := state.runtime.would_roll(state.workload):
            # One tenant's keys must not halt the others.
            answer = self.ask(tenant.key, "files" if state.is_rotating else cause)
            if answer not in ROLLING.values():
                state.waits_to_roll = True
                tenant.set_condition(answer)

    async def report(self, state: TenantState) -> None:
        if not state.waits_to_roll:
            self._withdraw(state.tenant.key)
            cause = self._rolling.get(state.tenant.key)
            is_over = state.obstacle is None or state.is_at_rest
            state.tenant.set_condition(ROLLING[cause] if cause and not is_over else DONE)

    def ask(self, key: str, cause: Cause) -> Condition:
        halted = cause == "settings" and self.is_halted and key not in self._failed
        has_room = self._free > 0 and (cause == "files" or self._admits_settings)
        if not halted and (key in self._rolling or has_room):
            self._rolling[key] = cause
            self._waiting.pop(key, None)
            return ROLLING[cause]
        self._waiting[key] = cause
        return _HALTED if halted else _QUEUED

    @property
    def is_halted(self) -> bool:
        return self._failures >= _HALT_AT

    @property
    def _failures(self) -> int:
        return sum(self._rolling[key] == "settings" for key in self._failed)

    @property
    def _admits_settings(self) -> bool:
        """After a failure they go one at a time, so that at most one more tenant is harmed."""
        return not self._failures or [*self._rolling.values()].count("settings") < _HALT_AT

    @property
    def _free(self) -> int:
        return self._hub.options.concurrent_rollouts - len(self._rolling) + len(self._failed)

    def _withdraw(self, key: str) -> None:
        if self._waiting.pop(key, None):
            self._requeue_next()

    def _on_tenant(self, before: Tenant | None, after: Tenant | None) -> None:
        key = next(tenant.key for tenant in (before, after) if tenant)
        halted, free, admitted = self.is_halted, self._free, self._admits_settings
        active = after if after and self._hub.tenant(key) and not is_paused(after) else None
        if active and (cause := _cause_in(active)):
            self._rolling[key] = cause
            self._failed.update([key] if active.last_condition(STALLED) else [])
        elif not active or _cause_in(before):
            self._rolling.pop(key, None)
            self._failed.discard(key)
        if not active:
            self._withdraw(key)
        if self.is_halted != halted:
            for waiting in self._waiting:
                self._hub.requeue(Tenant, waiting)
        elif self._free > free or self._admits_settings > admitted:
            self._requeue_next()

    def _requeue_next(self) -> None:
        admits = self._admits_settings
        able = (key for key, cause in self._waiting.items() if cause == "files" or admits)
        for key in islice(able, max(self._free, 0)):
            self._hub.requeue(Tenant, key)


def _cause_in(tenant: Tenant | None) -> Cause | None:
    found = tenant and tenant.last_condition(UP_TO_DATE)
    return next((c for c, one in ROLLING.items() if found and one.reason == found.reason), None)
