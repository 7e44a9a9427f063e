"""Prepares the embedded hub and the default datastore, each time the manager starts."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from hangar._api import names
from hangar._api.datastore import (
    DEFAULT_DATASTORE,
    DEFAULT_DATASTORE_SECRET,
    DataStore,
    DataStoreSpec,
)
from hangar._embedded import pki
from hangar._embedded.manifest import Manifest
from hangar._features.tenant.plan.protection import plan_protection
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.model import ObjectMeta
from hangar._kube.objects import Object
from hangar._manager import manifests
from hangar._storage.base import Settings
from hangar._storage.etcd.driver import EtcdDriver
from hangar._support.errors import HangarError
from hangar._support.home import Home
from hangar._support.tasks import together

log = logging.getLogger(__name__)


async def insist(what: str, attempt: Callable[[], Awaitable[object]]) -> None:
    """Everything is starting at once, so refusals are expected for a while."""
    reported, pause = None, 0.05
    while True:
        try:
            await attempt()
        except HangarError as error:
            if reported != (reported := str(error)):
                log.info(f"waiting to {what}", extra={"cause": reported})
            await asyncio.sleep(pause := min(pause * 1.02, 2))
        else:
            return


async def _secure_datastore(settings: Settings) -> None:
    driver = EtcdDriver(settings)
    try:
        await driver.enable_auth()
        await driver.maintain()
    finally:
        await driver.close()


def _default_datastore(settings: Settings, secret: str) -> Object:
    spec = DataStoreSpec.for_etcd(settings.endpoints[0], (secret, "ca"), (secret, "tls"))
    return DataStore(ObjectMeta(settings.name), spec).to_dict()


async def bootstrap(hub: Client, home: Home, manifest: Manifest) -> None:
    ca, client = pki.read_pair(home, "datastore/ca"), pki.read_pair(home, "datastore/client")
    endpoints = [str(manifest.address("datastore"))]
    settings = Settings(DEFAULT_DATASTORE, endpoints, ca, client)
    data = {
        "ca.crt": ca.certificate,
        "ca.key": ca.key,
        "tls.crt": client.certificate,
        "tls.key": client.key,
    }
    secret_key = f"{names.SYSTEM_NAMESPACE}/{DEFAULT_DATASTORE_SECRET}"
    crds = manifests.crds(nodes=True)

    async def install() -> None:
        await hub.apply(objects.NAMESPACE, objects.NAMESPACE.new(names.SYSTEM_NAMESPACE))
        await together(
            hub.apply(*item) for item in [*((objects.CRD, c) for c in crds), *plan_protection()]
        )
        secret = objects.SECRET.new(secret_key, data=objects.encode_data(data))
        await hub.apply(objects.SECRET, secret)
        # Only if absent: its owner may have pointed it elsewhere. And only once auth is on.
        if not await hub.get(DataStore.KIND, settings.name):
            await securing
            await hub.apply(DataStore.KIND, _default_datastore(settings, secret_key))

    securing = asyncio.create_task(
        insist("secure the default datastore", lambda: _secure_datastore(settings))
    )
    await insist("prepare the hub", install)
    # A broken default datastore must not keep tenants elsewhere from being managed.
    await asyncio.wait([securing], timeout=3)
    securing.cancel()
