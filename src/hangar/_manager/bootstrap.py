"""Prepares the embedded hub and the default datastore, each time the manager starts."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from hangar._api import manifests, names
from hangar._datastores.base import Settings
from hangar._datastores.etcd.driver import EtcdDriver
from hangar._embedded import pki
from hangar._embedded.manifest import Manifest
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.objects import Object
from hangar._plan.protection import plan_protection
from hangar._support.errors import HangarError
from hangar._support.home import Home
from hangar._support.tasks import together

log = structlog.get_logger()


async def insist(what: str, attempt: Callable[[], Awaitable[object]]) -> None:
    """Everything is starting at once, so refusals are expected for a while."""
    reported, pause = None, 0.05
    while True:
        try:
            await attempt()
        except HangarError as error:
            if reported != (reported := str(error)):
                log.info(f"waiting to {what}", cause=reported)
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


def _default_datastore(settings: Settings) -> Object:
    def pair(stem: str) -> Object:
        secret = {"name": names.DEFAULT_DATASTORE_SECRET, "namespace": names.SYSTEM_NAMESPACE}
        return {
            field: {"secretReference": secret | {"keyPath": f"{stem}.{ending}"}}
            for field, ending in (("certificate", "crt"), ("privateKey", "key"))
        }

    spec = {
        "driver": "etcd",
        "endpoints": settings.endpoints,
        "tlsConfig": {"certificateAuthority": pair("ca"), "clientCertificate": pair("tls")},
    }
    return names.DATASTORE.new(settings.name, spec=spec)


async def bootstrap(hub: Client, home: Home, manifest: Manifest) -> None:
    ca, client = pki.read_pair(home, "datastore/ca"), pki.read_pair(home, "datastore/client")
    endpoints = [str(manifest.address("datastore"))]
    settings = Settings(names.DEFAULT_DATASTORE, endpoints, ca, client)
    data = {
        "ca.crt": ca.certificate,
        "ca.key": ca.key,
        "tls.crt": client.certificate,
        "tls.key": client.key,
    }
    secret_key = f"{names.SYSTEM_NAMESPACE}/{names.DEFAULT_DATASTORE_SECRET}"
    crds = [*manifests.tenant_crds(), manifests.node_set_crd(), *manifests.etcd_crds()]

    async def install() -> None:
        await hub.apply(objects.NAMESPACE, objects.NAMESPACE.new(names.SYSTEM_NAMESPACE))
        await together(
            hub.apply(*item) for item in [*((objects.CRD, c) for c in crds), *plan_protection()]
        )
        secret = objects.SECRET.new(secret_key, data=objects.encode_data(data))
        await hub.apply(objects.SECRET, secret)
        # Only if absent: its owner may have pointed it elsewhere. And only once auth is on.
        if not await hub.get(names.DATASTORE, settings.name):
            await securing
            await hub.apply(names.DATASTORE, _default_datastore(settings))

    securing = asyncio.create_task(
        insist("secure the default datastore", lambda: _secure_datastore(settings))
    )
    await insist("prepare the hub", install)
    # A broken default datastore must not keep tenants elsewhere from being managed.
    await asyncio.wait([securing], timeout=3)
    securing.cancel()
