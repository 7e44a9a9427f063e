"""Which DataStores a tenant uses, and one open driver for each that all its tenants share."""

import asyncio
import base64
import dataclasses
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

from hangar._api.datastore import ISOLATED, TLS, Content, DataStore
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.datastore.plan import capacity_of
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._kube.model import READY
from hangar._kube.models import Secret
from hangar._pki.certificates import KeyPair
from hangar._storage.base import Account, Driver, Settings, Usage, owner_of
from hangar._storage.etcd.driver import EtcdDriver
from hangar._storage.keyspace import Keyspace
from hangar._storage.kine.driver import KineDriver
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting, invalid

_ROUTING = timedelta(minutes=1)


def _transport(datastore: DataStore) -> tuple[bool, bool]:
    """Whether plain text is allowed, and whether the server has offered TLS.

    One that is in use in plain text stays open until its spec changes, so that its tenants are
    not cut off. It takes no new ones.
    """
    offers_tls = (found := datastore.last_condition(TLS)) is not None and found.holds
    in_use = bool(datastore.condition(ISOLATED)) and not offers_tls
    return datastore.allows_plain_text or in_use, offers_tls


def open_driver(settings: Settings) -> Driver:
    return EtcdDriver(settings) if settings.driver == "etcd" else KineDriver(settings)


class DataStores:
    def __init__(self, hub: HubClient, kine: Callable[[], Awaitable[str]]) -> None:
        self.hub = hub
        self._kine = kine
        self._drivers: dict[str, tuple[object, Driver]] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._usages: dict[str, tuple[float, Usage]] = {}

    def name_for(self, tenant: Tenant) -> str:
        """Where its data is, or else where it is going to be."""
        placed = tenant.status.storage.data_store_name
        return placed or tenant.spec.data_store or self.hub.options.default_datastore

    def home_of(self, tenant: Tenant) -> DataStore | None:
        return self.hub.get(DataStore, self.name_for(tenant))

    def used_by(self, tenant: Tenant) -> set[str]:
        moving = (tenant.migration.source, tenant.migration.target) if tenant.migration else ()
        return {self.name_for(tenant), *moving, *(name for _, name in tenant.overrides if name)}

    def trouble(self, name: str) -> NotReady | None:
        """What keeps it from being Ready."""
        if not (datastore := self.hub.get(DataStore, name)):
            for cluster in self.hub.list(EtcdCluster):
                if cluster.datastore_name == name and not (cluster.stall or cluster.is_deleting):
                    message = f"Waiting for {cluster.title} to make DataStore {name}."
                    return Waiting("DataStorePending", message, retry_after=1)
            known = ", ".join(sorted(one.name for one in self.hub.list(DataStore))) or "none"
            message = f"DataStore {name} does not exist (there are: {known}). Create it."
            return Stalled("DataStoreMissing", message, retry_after=2)
        if not (ready := datastore.condition(READY)):
            return Waiting("DataStorePending", f"Waiting for DataStore {name} to be checked.")
        if not ready.holds and self._is_being_routed(datastore):
            return Waiting("DataStorePending", ready.message, retry_after=1)
        return None if ready.holds else Stalled(ready.reason, ready.message)

    def _is_being_routed(self, datastore: DataStore) -> bool:
        """The Service of a new EtcdCluster may refuse connections until kube-proxy knows it."""
        is_new = (
            datastore.status.size_bytes is None and clock.now() < datastore.created_at + _ROUTING
        )
        return is_new and any(one.is_behind(datastore) for one in self.hub.list(EtcdCluster))

    async def ready_driver(self, name: str) -> Driver:
        if trouble := self.trouble(name):
            raise trouble
        return await self.driver(name)

    async def driver(self, name: str, *, reread_secrets: bool = False) -> Driver:
        if not (datastore := self.hub.get(DataStore, name)):
            return await self.ready_driver(name)  # It raises.
        wanted = datastore.spec, _transport(datastore)
        async with self._locks[name]:
            made_for, driver = self._drivers.get(name, (None, None))
            if driver is None or reread_secrets or made_for != wanted:
                settings = await self._resolve(datastore)
                if driver is None or driver.settings != settings:
                    driver = open_driver(settings)
                    await self.close(name)
                self._drivers[name] = (wanted, driver)
            return driver

    async def driver_of(self, tenant: Tenant) -> Driver:
        return await self.driver(self.name_for(tenant))

    async def account_of(self, tenant: Tenant, name: str = "") -> Account:
        """By the datastore's own record, since users may be able to write the tenant's status."""
        name = name or self.name_for(tenant)
        if not (account := await (await self.driver(name)).account_of(owner_of(tenant))):
            message = f"DataStore {name} has no record of tenant {tenant.key}. Restore it."
            raise Stalled("DataMissing", message, retry_after=2)
        return account

    @asynccontextmanager
    async def keyspace(self, tenant: Tenant) -> AsyncIterator[tuple[Keyspace, Account]]:
        account = await self.account_of(tenant)
        async with (await self.driver_of(tenant)).keyspace(account) as keyspace:
            yield keyspace, account

    async def usage(self, name: str, max_age: float) -> Usage:
        """As it was at most so many seconds ago, with any capacity that its owner has stated."""
        asked, usage = self._usages.get(name, (0, None))
        if not usage or time.monotonic() > asked + max_age:
            self._usages[name] = (
                time.monotonic(),
                (usage := await (await self.driver(name)).usage()),
            )
        if datastore := self.hub.get(DataStore, name):
            return usage._replace(capacity=capacity_of(datastore, usage.capacity))
        return usage

    async def close(self, name: str) -> None:
        self._usages.pop(name, None)
        if entry := self._drivers.pop(name, None):
            await entry[1].close()

    async def close_all(self) -> None:
        for name in list(self._drivers):
            await self.close(name)

    async def _resolve(self, datastore: DataStore) -> Settings:
        name = datastore.name
        if not (spec := datastore.spec):
            raise invalid(f"DataStore {name} has no spec. Add one.")
        ca = spec.tls_config and spec.tls_config.certificate_authority
        client, login = spec.tls_config and spec.tls_config.client_certificate, spec.basic_auth
        parts = [
            *((pair and pair.certificate, pair and pair.private_key) for pair in (ca, client)),
            (login and login.username, login and login.password),
        ]
        held = [[await self._read(name, half) if half else b"" for half in part] for part in parts]
        if spec.driver != "NATS" and not (login or client):
            raise invalid(f"DataStore {name} needs basicAuth or a clientCertificate. Add one.")
        user, password = (text.decode(errors="replace").rstrip("\r\n") for text in held[2])
        pairs = KeyPair(*held[0]), KeyPair(*held[1])
        settings = Settings(name, spec.endpoints, *pairs, spec.driver, user, password, self._kine)
        if ca:
            return settings
        allowed, offered = _transport(datastore)
        return dataclasses.replace(settings, allows_plain_text=allowed, offers_tls=offered)

    async def _read(self, datastore: str, content: Content) -> bytes:
        if content.content:
            return base64.b64decode(content.content)
        reference = content.secret_reference
        if not (reference and reference.name and reference.namespace):
            raise invalid(
                f"In DataStore {datastore}, a credential has neither content nor a "
                "secretReference with a name and a namespace. Add one."
            )
        secret = await self.hub.read(Secret, key := f"{reference.namespace}/{reference.name}")
        if secret and (value := secret.data.get(reference.key_path)):
            return value
        lack = f"has no key {reference.key_path}. Add" if secret else "does not exist. Create"
        message = f"DataStore {datastore} refers to Secret {key}, which {lack} it."
        raise Stalled("SecretMissing", message, retry_after=1)
