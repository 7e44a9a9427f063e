"""What controllers share: the hub, its caches, the runtime and the datastores."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import NamedTuple

import structlog

from hangar._api import names
from hangar._controllers.connections import Connections
from hangar._controllers.data_turns import DataTurns
from hangar._controllers.encryption.keyrings import Keyrings
from hangar._controllers.encryption.trials import Trials
from hangar._datastores.base import Account, Driver, Owner
from hangar._datastores.keyspace import Keyspace
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.merge import with_removals
from hangar._kube.objects import Object, condition_of, key_of
from hangar._kube.packed import Packed
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import credentials, events, kine
from hangar._plan.attendance import Entrance
from hangar._runtimes.base import Runtime
from hangar._support.errors import Stalled, Waiting

log = structlog.get_logger()


def intent_of(resource: Object) -> object:
    """What users and the garbage collector change. Our own status is not part of it."""
    metadata = resource.get("metadata", {})
    return [metadata.get(field) for field in ("uid", "generation", "annotations", "finalizers")]


def owner_of(tenant: Object) -> Owner:
    return Owner(tenant["metadata"]["uid"], key_of(tenant))


class Policy(NamedTuple):
    """What the manager's flags decide."""

    default_datastore: str = names.DEFAULT_DATASTORE
    passes_at_once: int | None = None
    pass_seconds: float | None = None
    # Timers stand still while a laptop sleeps, so none is trusted for longer.
    resync_seconds: float = 3600
    renew_within: timedelta = timedelta(0)
    rollouts_at_once: int = 3
    beside_kamaji: bool = False
    datastore_selector: str | None = None
    kine_image: str = kine.IMAGE
    hangar_image: str = ""


def _only_metadata(resource: Object) -> Object:
    return {
        "metadata": {f: resource["metadata"].get(f) for f in ("name", "labels", "resourceVersion")}
    }


class Context:
    def __init__(
        self, hub: Client, runtime: Runtime, policy: Policy, entrance: Entrance | None = None
    ) -> None:
        ours = f"{names.PROJECT_LABEL}=kamaji"
        self.hub = hub
        self.runtime = runtime
        self.policy = policy
        self.entrance = entrance
        self.needed_awake: set[str] = set()
        """The tenants in which the catalog has work."""
        self.connections = Connections(hub, partial(runtime.program, kine.TOOL))
        self.data_turns = DataTurns()
        self.tenants = Informer(hub, names.TENANT)
        self.datastores = Informer(hub, names.DATASTORE)
        self.generators = Informer(hub, names.KUBECONFIG_GENERATOR)
        self.node_sets = Informer(hub, names.NODE_SET)
        """Empty, unless the manager can run nodes and runs this."""
        self.etcd_clusters = Informer(hub, names.ETCD_CLUSTER)
        """Likewise, for the etcd operator."""
        self.namespaces = Informer(hub, objects.NAMESPACE, trim=_only_metadata)
        self.secrets = Informer(hub, objects.SECRET, ours, store=Packed)
        self.config_maps = Informer(hub, objects.CONFIG_MAP, ours, store=Packed)
        self.encryptions = Informer(hub, names.ENCRYPTION)
        self.catalog = Informer(hub, names.CATALOG_ENTRY)
        self.keyrings = Keyrings(hub, self.secrets, self.encryptions)
        self.trials = Trials(hub, runtime, self.secrets, policy.hangar_image)

    @property
    def informers(self) -> list[Informer]:
        every = [value for value in vars(self).values() if isinstance(value, Informer)]
        return [
            informer for informer in every if informer not in (self.node_sets, self.etcd_clusters)
        ]

    @staticmethod
    def wake(
        add: Callable[[str], None], informer: Informer, key: Callable[[Object], str] = key_of
    ) -> None:
        """Have `add` called whenever an object's intent changes."""

        def listen(before: Object, after: Object) -> None:
            if intent_of(before) != intent_of(after):
                add(key(before or after))

        informer.listeners.append(listen)

    @staticmethod
    @contextmanager
    def hub_refusals() -> Iterator[None]:
        """Makes a stall of those that another try would not cure."""
        try:
            yield
        except ApiError as error:
            if error.code in (404, 409, 429) or error.code >= 500:
                raise
            raise Stalled("HubRefused", f"The hub refuses: {error}.", retry_after=5) from error

    def manages(self, tenant: Object) -> bool:
        beside = self.policy.beside_kamaji
        return names.is_adopted(tenant) or not (beside or names.is_kamajis(tenant))

    def datastore_of(self, tenant: Object) -> str:
        """Where its data is, or else where it is going to be."""
        chosen = objects.dig(tenant, "spec.dataStore") or self.policy.default_datastore
        return str(objects.dig(tenant, "status.storage.dataStoreName") or chosen)

    def datastores_of(self, tenant: Object) -> set[str]:
        overrides = objects.dig(tenant, "spec.dataStoreOverrides", [])
        moving = tenant["status"]["migration"] if names.is_migrating(tenant) else {}
        others = [
            moving.get("source"),
            moving.get("target"),
            *(o.get("dataStore") for o in overrides),
        ]
        return {self.datastore_of(tenant), *filter(None, others)}

    def ca_of(self, key: str) -> credentials.Data:
        try:
            held = objects.secret_data(self.secrets.get(f"{key}-{credentials.CA}"))
            return credentials.ROOTS[credentials.CA].complete(held)
        except ValueError as error:
            raise Waiting("Starting", "Waiting for the tenant to have a usable CA.") from error

    async def driver_of(self, tenant: Object) -> Driver:
        if not (datastore := self.datastores.get(name := self.datastore_of(tenant))):
            raise Stalled(
                "DataStoreMissing", f"DataStore {name} does not exist. Create it.", retry_after=2
            )
        return await self.connections.driver(datastore)

    @asynccontextmanager
    async def keyspace(self, tenant: Object) -> AsyncIterator[tuple[Keyspace, Account]]:
        """By the datastore's own record, and not by the tenant's status."""
        driver, name = await self.driver_of(tenant), self.datastore_of(tenant)
        if not (account := await driver.account_of(owner_of(tenant))):
            message = f"DataStore {name} has no record of tenant {key_of(tenant)}. Restore it."
            raise Stalled("DataMissing", message, retry_after=2)
        async with driver.keyspace(account) as keyspace:
            yield keyspace, account

    async def set_finalizer(
        self, informer: Informer, resource: Object, finalizer: str, *, present: bool
    ) -> Object:
        metadata = resource["metadata"]
        finalizers = metadata.get("finalizers", [])
        if (finalizer in finalizers) == present:
            return resource
        others = [name for name in finalizers if name != finalizer]
        changes = {
            "finalizers": others + [finalizer] * present,
            "resourceVersion": metadata["resourceVersion"],
        }
        patched = await self.hub.patch(informer.kind, key_of(resource), {"metadata": changes})
        return informer.remember(patched) if present else patched

    async def report(self, informer: Informer, resource: Object, status: Object) -> None:
        """Write the status if it differs, and an Event if the reason for Ready does."""
        if status == resource.get("status"):
            return
        # Not applied: that could not remove what Kamaji has written.
        changes = {
            "metadata": {"resourceVersion": resource["metadata"]["resourceVersion"]},
            "status": with_removals(resource.get("status"), status),
        }
        informer.remember(
            await self.hub.patch(informer.kind, key_of(resource), changes, part="/status")
        )
        before = objects.conditions_of(resource).get(names.READY, {})
        reported = resource | {"status": status}
        ready = condition_of(reported, names.READY)
        if ready and before.get("reason") != ready["reason"]:
            stalled = names.is_stalled(reported)
            await self.event(resource, ready["reason"], ready["message"], warning=stalled)

    async def event(self, resource: Object, reason: str, message: str, *, warning: bool) -> None:
        (log.warning if warning else log.info)(message, reason=reason)
        event = events.about(resource, reason, message, warning=warning)
        with suppress(ApiError, Unreachable):  # The log has it, and the pass matters more.
            await self.hub.create(objects.EVENT, event)
