"""The DataStore reconciler. It checks the server, and reports who uses it."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client import Gauge
from prometheus_client.core import GaugeMetricFamily

from hangar._api import names
from hangar._api.datastore import ISOLATED, PLAIN_TEXT, TLS, WATCH_PROGRESS, DataStore
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._controller.metrics import gauge
from hangar._controller.reconciler import Result, StatusReconciler, set_outcome
from hangar._controller.watches import Watch, batched, spec_changed, watches
from hangar._features.datastore import dedicated_etcd
from hangar._features.datastore.connections import DataStores
from hangar._features.etcd.resource.cluster import HIDDEN_LEAKS, EtcdCluster
from hangar._features.retention.resource import RetainedTenant, by_datastore
from hangar._kube.model import READY, Condition
from hangar._storage.base import Driver, Leak, Owner
from hangar._support.errors import NotReady

CHECK_SECONDS = 10
LATENCY = Gauge("hangar_datastore_latency_seconds", "How long one read takes.", ["datastore"])
SIZE = Gauge("hangar_datastore_size_bytes", "The size that the server reports.", ["datastore"])

_VALIDATION = f"{names.KAMAJI}/DataStoreValidation"
_ALLOWED_DELETION = f"{names.KAMAJI}/DataStoreAllowedDeletion"
_TOO_OLD = "This etcd is too old for streaming lists, so its tenants have those off."


class _Check(NamedTuple):
    spec: object
    driver: Driver
    leaks: list[Leak]
    size: int
    milliseconds: int
    due: float


def _transport(driver: Driver) -> Condition:
    if driver.settings.ca.certificate:
        return Condition.of(TLS, True, "Verified", "Connections use TLS, and verify the server.")
    if driver.uses_tls:
        message = "Connections use TLS. To verify the server too, give its CA in tlsConfig."
        return Condition.of(TLS, True, "Unverified", message)
    if driver.settings.is_on_loopback:
        message = "Connections are plain text, and stay on this machine."
        return Condition.of(TLS, False, "Loopback", message)
    message = "Tenants' data crosses the network in plain text. Turn on TLS in the server."
    return Condition.of(TLS, False, PLAIN_TEXT, message)


def _isolation(leaks: list[Leak], transport: Condition) -> Condition:
    if transport.reason == PLAIN_TEXT:  # Last, so that it hides no other reason.
        leaks = [*leaks, Leak(transport.reason, transport.message)]
    if leaks:
        return Condition.of(
            ISOLATED, False, leaks[0].reason, " ".join(one.message for one in leaks)
        )
    return Condition.of(
        ISOLATED, True, ISOLATED, "Each tenant's credentials open only its own data."
    )


def _deletion(users: list[str], retained: int) -> Condition:
    if not (users or retained):
        return Condition.of(_ALLOWED_DELETION, True, "Unused", "No tenant uses it.")
    message = "It cannot be deleted while it keeps retained data. See `hangar list --deleted`."
    if users:
        listed = ", ".join(users[:5]) + (f" and {len(users) - 5} more" if users[5:] else "")
        message = f"It cannot be deleted while used by {listed}. Move or delete them first."
    return Condition.of(_ALLOWED_DELETION, False, "InUse", message)


def _steadied(old: int | None, new: int, share: float, least: int = 0) -> int:
    """Small changes are left to the metrics, so that a DataStore at rest writes nothing."""
    return old if old is not None and abs(new - old) <= max(old * share, least) else new


def collect(hub: HubClient) -> Iterator[GaugeMetricFamily]:
    for condition in (READY, ISOLATED):
        yield gauge(
            f"hangar_datastore_{condition.lower()}",
            f"1 if the DataStore is {condition}.",
            ["datastore"],
            [([one.name], one.is_true(condition)) for one in hub.list(DataStore)],
        )


@dataclass(eq=False)
class DataStoreReconciler(StatusReconciler[DataStore]):
    kind = DataStore
    finalizer = f"{names.KAMAJI}/TenantControlPlane"

    datastores: DataStores

    def __post_init__(self) -> None:
        self._checks: dict[str, _Check] = {}
        self._told_tenants: dict[str, object] = {}

    def watches(self) -> Iterable[Watch]:
        yield batched(watches(Tenant, self.datastores.used_by, self.datastores.used_by))
        yield watches(RetainedTenant, by_datastore, lambda one: one.uid)

    async def reconcile(self, datastore: DataStore) -> Result:
        check, status = await self._check(datastore), datastore.status
        datastore.set_condition(transport := _transport(check.driver))
        datastore.set_condition(
            _isolation([*self._known_leaks(datastore), *check.leaks], transport)
        )
        if check.driver.reports_progress:
            datastore.remove_condition(WATCH_PROGRESS)
        else:
            datastore.set_condition(Condition.of(WATCH_PROGRESS, False, "OldEtcd", _TOO_OLD))
        await check.driver.maintain()
        status.size_bytes = _steadied(status.size_bytes, check.size, 0.2)
        status.latency_milliseconds = _steadied(
            status.latency_milliseconds, check.milliseconds, 0.5, 100
        )
        return Result("The datastore answers.", CHECK_SECONDS)

    def is_needed(self, datastore: DataStore) -> bool:
        return bool(self._users(datastore.name) or self._retained(datastore.name))

    async def finalize(self, datastore: DataStore) -> None:
        await self.forget(datastore.name)

    async def forget(self, name: str) -> None:
        self._checks.pop(name, None)
        await self.datastores.close(name)
        self._tell_tenants(name, None)
        for metric in (LATENCY, SIZE):
            metric.remove(name)

    async def report(self, datastore: DataStore, outcome: Result | NotReady) -> None:
        name, status = datastore.name, datastore.status
        users, retained = self._users(name), self._retained(name)
        if isinstance(outcome, NotReady):
            self._checks.pop(name, None)
        if not (users or retained):
            await dedicated_etcd.remove(self.hub, name)
        set_outcome(datastore, outcome)
        status.tenants, status.retained_tenants = len(users), retained
        beside_kamaji = self.hub.options.beside_kamaji  # That writes the fields that it knows.
        if status.ready is None or not beside_kamaji:
            status.ready = datastore.is_ready
        if not beside_kamaji:
            status.observed_generation, status.used_by = datastore.metadata.generation, users
            datastore.set_condition(_deletion(users, retained))
            datastore.set_condition(
                Condition.of(_VALIDATION, datastore.is_ready, datastore.reason, datastore.message)
            )
        await self.hub.update_status(datastore)
        check = self._checks.get(name)
        self._tell_tenants(
            name, (spec_changed(datastore), check.driver if check else str(outcome))
        )

    def _known_leaks(self, datastore: DataStore) -> list[Leak]:
        return [
            Leak(found.reason, found.message)
            for cluster in self.hub.list(EtcdCluster)
            if cluster.is_behind(datastore)
            if (found := cluster.last_condition(ISOLATED)) and found.reason in HIDDEN_LEAKS
        ]

    def _users(self, name: str) -> list[str]:
        return sorted(self.hub.informer(Tenant).index_keys(self.datastores.used_by, name))

    def _retained(self, name: str) -> int:
        return len(self.hub.informer(RetainedTenant).index_keys(by_datastore, name))

    async def _check(self, datastore: DataStore) -> _Check:
        name, spec = datastore.name, spec_changed(datastore)
        check = self._checks.get(name)
        if check is None or check.spec != spec or check.due <= time.monotonic():
            due = time.monotonic() + CHECK_SECONDS - 1
            driver = await self.datastores.driver(name, reread_secrets=True)
            leaks, began = await driver.check(), time.monotonic()
            await driver.account_of(Owner("-", ""))
            LATENCY.labels(name).set(seconds := time.monotonic() - began)
            SIZE.labels(name).set(size := await driver.size())
            check = _Check(spec, driver, leaks, size, math.ceil(1000 * seconds), due)
        self._checks[name] = check
        return check

    def _tell_tenants(self, name: str, state: object) -> None:
        if self._told_tenants.pop(name, None) != state:
            for key in self._users(name):
                self.hub.requeue(Tenant, key)
        if state:
            self._told_tenants[name] = state


class DataStoreFollower(DataStoreReconciler):
    """In a shard other than the first. It keeps this manager's connection current and tells its
    tenants of changes, and writes nothing."""

    finalizer = ""

    def is_in_shard(self, name: str) -> bool:
        return True

    def predicate(self, datastore: DataStore) -> object:
        return spec_changed(datastore), datastore.condition(READY)

    def watches(self) -> Iterable[Watch]:
        return ()

    async def reconcile(self, datastore: DataStore) -> Result:
        await self._check(datastore)
        return Result(requeue_after=CHECK_SECONDS)

    async def report(self, datastore: DataStore, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):
            self._checks.pop(datastore.name, None)
            self.requeue(datastore.name, CHECK_SECONDS)
        check, ready = self._checks.get(datastore.name), datastore.condition(READY)
        state = spec_changed(datastore), check and check.driver, ready and ready.message
        self._tell_tenants(datastore.name, state)
