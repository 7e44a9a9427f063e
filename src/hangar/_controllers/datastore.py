"""The DataStore controller."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from prometheus_client import Gauge

from hangar._api import names
from hangar._controllers.context import Context, intent_of
from hangar._datastores.base import Driver, Leak, Owner
from hangar._kube.objects import Object, conditions_of, is_deleting, key_of, pruned
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions
from hangar._plan.conditions import Finding
from hangar._plan.etcd.datastore import HIDDEN_LEAKS, leads_to
from hangar._support.errors import NotReady

CHECK_SECONDS = 10
LATENCY = Gauge("hangar_datastore_latency_seconds", "Of one read.", ["datastore"])
SIZE = Gauge("hangar_datastore_size_bytes", "As the server has it.", ["datastore"])

_SLACK: dict[str, Callable[[int], float]] = {
    "sizeBytes": lambda old: old / 5,
    "latencyMilliseconds": lambda old: max(old / 2, 100),
}
_VALIDATION = f"{names.KAMAJI}/DataStoreValidation"
_ALLOWED_DELETION = f"{names.KAMAJI}/DataStoreAllowedDeletion"
_TOO_OLD = Finding(
    False, "OldEtcd", "This etcd is too old for streaming lists, so its tenants have those off."
)


class _Check(NamedTuple):
    driver: Driver
    leaks: list[Leak]
    due: float
    figures: dict[str, int]


def _isolation(leaks: list[Leak]) -> Finding:
    if leaks:
        return Finding(False, leaks[0].reason, " ".join(leak.message for leak in leaks))
    return Finding(True, names.ISOLATED, "Each tenant's credentials open only its own data.")


def _steadied(before: Object, figures: dict[str, int]) -> dict[str, int]:
    """Small changes are left to the metrics, so that a DataStore at rest writes nothing."""
    return {
        field: old
        if (old := before.get(field)) is not None and abs(new - old) <= _SLACK[field](old)
        else new
        for field, new in figures.items()
    }


def _deletion(users: list[str]) -> Finding:
    if not users:
        return Finding(True, "Unused", "No tenant uses it.")
    more = f" and {len(users) - 5} more" if len(users) > 5 else ""
    message = f"It cannot be deleted while used by {', '.join(users[:5])}{more}. "
    message += "Move or delete them first."
    return Finding(False, "InUse", message)


class DataStoreController:
    def __init__(self, context: Context, wake_tenant: Callable[[str], None]) -> None:
        self.queue = WorkQueue("datastore", self.reconcile)
        self._context = context
        self._wake_tenant = wake_tenant
        self._checks: dict[str, _Check] = {}
        self._told_tenants: dict[str, object] = {}
        context.datastores.listeners.append(self._on_datastore)
        context.tenants.listeners.append(self._on_tenant)

    def _on_datastore(self, before: Object, after: Object) -> None:
        if intent_of(before) != intent_of(after):
            self._checks.pop(key_of(before or after), None)
            self.queue.add(key_of(before or after))

    def _on_tenant(self, before: Object, after: Object) -> None:
        old, new = (self._context.datastores_of(t) if t else set() for t in (before, after))
        for name in old ^ new:
            self.queue.add(name)

    def _known_leaks(self, datastore: Object) -> list[Leak]:
        return [
            Leak(found["reason"], found["message"])
            for cluster in self._context.etcd_clusters.objects.values()
            if leads_to(datastore, cluster)
            and (found := conditions_of(cluster).get(names.ISOLATED, {})).get("reason")
            in HIDDEN_LEAKS
        ]

    def _users(self, name: str) -> list[str]:
        tenants, used_by = self._context.tenants.objects, self._context.datastores_of
        return sorted(key for key, tenant in tenants.items() if name in used_by(tenant))

    async def reconcile(self, name: str) -> float | None:
        context = self._context
        datastore = context.datastores.get(name)
        if datastore:
            held = not is_deleting(datastore) or bool(self._users(name))
            if not (held and is_deleting(datastore)):
                datastore = await context.set_finalizer(
                    context.datastores, datastore, names.DATASTORE_FINALIZER, present=held
                )
        if not datastore or not held:
            self._checks.pop(name, None)
            await context.connections.close(name)
            self._tell_tenants(name, None)
            for gauge in (LATENCY, SIZE):
                gauge.remove(name)
            return None

        obstacle: NotReady | None = None
        findings: dict[str, Finding | None] = {}
        try:
            check = await self._check(datastore)
            findings[names.ISOLATED] = _isolation([*self._known_leaks(datastore), *check.leaks])
            findings[names.WATCH_PROGRESS] = None if check.driver.reports_progress else _TOO_OLD
            await check.driver.maintain()
        except NotReady as error:
            obstacle = error
            self._checks.pop(name, None)

        users = self._users(name)
        findings |= conditions.readiness(obstacle, "The datastore answers.")
        status: Object = {"ready": obstacle is None}
        if context.policy.beside_kamaji:
            status |= datastore.get("status", {})  # Kamaji writes all but our own conditions.
        else:
            findings |= {_VALIDATION: findings[names.READY], _ALLOWED_DELETION: _deletion(users)}
            status |= pruned(
                {"observedGeneration": datastore["metadata"]["generation"], "usedBy": users}
            )
        status["tenants"] = len(users)
        if not obstacle:
            status |= _steadied(datastore.get("status", {}), check.figures)
        status["conditions"] = conditions.updated(datastore, findings)
        await context.report(context.datastores, datastore, status)
        state = str(obstacle) if obstacle else check.driver
        self._tell_tenants(name, (intent_of(datastore), state))
        return obstacle.retry_after if obstacle else CHECK_SECONDS

    async def _check(self, datastore: Object) -> _Check:
        name = key_of(datastore)
        check = self._checks.get(name)
        if check is None or check.due <= time.monotonic():
            due = time.monotonic() + CHECK_SECONDS - 1
            driver = await self._context.connections.driver(datastore, reread_secrets=True)
            leaks, began = await driver.check(), time.monotonic()
            await driver.account_of(Owner("-", ""))
            LATENCY.labels(name).set(seconds := time.monotonic() - began)
            SIZE.labels(name).set(size := await driver.size())
            figures = {"sizeBytes": size, "latencyMilliseconds": math.ceil(1000 * seconds)}
            check = self._checks[name] = _Check(driver, leaks, due, figures)
        return check

    def _tell_tenants(self, name: str, state: object) -> None:
        if self._told_tenants.pop(name, None) != state:
            for key in self._users(name):
                self._wake_tenant(key)
        if state:
            self._told_tenants[name] = state
