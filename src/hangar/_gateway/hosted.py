"""A gateway in a pod. It finds tenants' pods itself, and keeps serving without hub or manager."""

import asyncio
import logging
import os
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from hangar._api import names
from hangar._gateway import listing
from hangar._gateway.forwarder import Forwarder
from hangar._gateway.listing import Listing, RouteConfigMap
from hangar._gateway.routes import Keys, Tenant
from hangar._gateway.shared_port import SharedPort
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.kubeconfig import Access
from hangar._kube.models import ConfigMap, Pod, Secret
from hangar._kube.objects import (
    CONFIG_MAP,
    POD,
    Object,
)
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support import daemon
from hangar._support.address import Address
from hangar._support.tasks import until

_KEY_SECONDS = 5


class _Replica(NamedTuple):
    tenant: str
    pod: str
    ip: str
    """Empty unless it serves."""

    @classmethod
    def parse(cls, fields: Object) -> "_Replica":
        status = (pod := Pod.parse(fields)).status
        ready = any(
            one.name == "kube-apiserver" and one.ready for one in status.container_statuses
        )
        serves = ready and status.phase == "Running" and not pod.is_deleting
        return cls(pod.beside(pod.labels[names.NAME_LABEL]), pod.key, status.pod_ip * serves)


async def _listen(port: int, forwarder: Forwarder) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(forwarder.accept, None, port, backlog=1024)
    try:
        await asyncio.Future()
    finally:
        server.close()


class _Served:
    def __init__(self, hub: Client, config_map: str) -> None:
        self.forwarder = Forwarder(self._on_use)
        self._hub = hub
        self._config_map = config_map
        self._used = asyncio.Event()
        self._listeners: dict[int, tuple[Forwarder, asyncio.Task[None]]] = {}
        self._reporting: asyncio.Task[None] | None = None
        self._report_seconds = 0.0

    def update(self, entry: Listing, ips: list[str]) -> None:
        asleep = entry.asleep_at is not None
        backends = [] if asleep else [Address(ip, entry.api_port) for ip in ips]
        self._report_seconds = entry.report_seconds
        self.forwarder.update(backends, entry.running, bool(entry.own_port), asleep)
        sides = {side.own_port: side.pod_port for side in entry.side_ports.values()}
        self._listen_at({entry.own_port, *sides} - {0}, entry.own_port)
        for own_port, pod_port in sides.items():
            self._listeners[own_port][0].update([Address(ip, pod_port) for ip in ips], hold=False)

    def close(self) -> None:
        self._listen_at(set(), 0)

    def _listen_at(self, ports: set[int], api_port: int) -> None:
        for port in self._listeners.keys() - ports:
            self._listeners.pop(port)[1].cancel()
        for port in ports - self._listeners.keys():
            forwarder = self.forwarder if port == api_port else Forwarder()
            self._listeners[port] = forwarder, asyncio.create_task(_listen(port, forwarder))
        if ports and not self._reporting:
            self._reporting = asyncio.create_task(self._report())
        elif self._reporting and not ports:
            self._reporting.cancel()
            self._reporting = None

    def _on_use(self) -> None:
        self._used.set()

    async def _report(self) -> None:
        """At once after a pause or for a sleeper, and otherwise now and then."""
        while True:
            await self._used.wait()
            self._used.clear()
            had_clients, mark = (
                self.forwarder.clients,
                {listing.ACTIVITY_ANNOTATION: os.urandom(6).hex()},
            )
            try:
                await self._hub.patch(
                    CONFIG_MAP, self._config_map, {"metadata": {"annotations": mark}}
                )
            except (ApiError, Unreachable) as error:
                logging.warning("cannot report traffic to %s: %s", self._config_map, error)
                await asyncio.sleep(1)
                self._used.set()
                continue
            reported = time.monotonic()
            await asyncio.sleep(min(self._report_seconds, 1))
            while time.monotonic() < reported + self._report_seconds and not self.forwarder.asleep:
                await asyncio.sleep(min(self._report_seconds / 8, 0.25))
            if self.forwarder.clients or (had_clients and not self.forwarder.asleep):
                self._used.set()


class _Gateway:
    def __init__(self, hub: Client, namespace: str, shared: SharedPort) -> None:
        self.routes = Informer.of(hub, RouteConfigMap, namespace)
        self.pods = Informer(hub, POD, _Replica.parse, names.REPLICA_SELECTOR)
        self.routes.listeners.append(self._on_route)
        self.pods.listeners.append(self._on_pod)
        self._hub = hub
        self._shared = shared
        self._served: dict[str, tuple[Listing, _Served]] = {}
        self._ips: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def _on_route(self, before: ConfigMap | None, after: ConfigMap | None) -> None:
        old, new = Listing.of(before), Listing.of(after)
        if after and new and new != old:
            key = new.route.key
            served = self._served[key][1] if key in self._served else _Served(self._hub, after.key)
            self._served[key] = new, served
            self._shared.tenants[key] = Tenant(new.route, served.forwarder)
            self._refresh(key)
        elif old and not new and old.route.key in self._served:
            _, served = self._served.pop(old.route.key)
            served.close()
            served.forwarder.update([], hold=False)
            del self._shared.tenants[old.route.key]

    def _on_pod(self, before: _Replica | None, after: _Replica | None) -> None:
        if before:
            self._ips[before.tenant].pop(before.pod, None)
        if after and after.ip:
            self._ips[after.tenant][after.pod] = after.ip
        for key in {replica.tenant for replica in (before, after) if replica}:
            self._refresh(key)

    def _refresh(self, key: str) -> None:
        if key in self._served:
            entry, served = self._served[key]
            served.update(entry, list(self._ips[key].values()))
        if not self._ips[key]:
            del self._ips[key]


async def _keys(hub: Client, namespace: str) -> Keys:
    """The manager makes them."""
    while True:
        with suppress(ApiError, Unreachable, KeyError):
            data = (
                secret.data
                if (secret := await hub.read(Secret, f"{namespace}/{names.GATEWAY}"))
                else {}
            )
            return Keys(data["tls.crt"], data["tls.key"], data["proxy.key"])
        logging.info("waiting for Secret %s/%s", namespace, names.GATEWAY)
        await asyncio.sleep(1)


async def _say_healthy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        await asyncio.wait_for(reader.read(4096), 5)
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
    writer.close()


async def _serve(hub: Client, namespace: str) -> None:
    shared = SharedPort(await _keys(hub, namespace))
    gateway, loop = _Gateway(hub, namespace, shared), asyncio.get_running_loop()
    async with asyncio.TaskGroup() as tasks:
        for informer in (gateway.routes, gateway.pods):
            tasks.create_task(informer.run())
            await informer.synced.wait()
        await loop.create_server(shared.accept, None, listing.PORT, backlog=1024)
        await asyncio.start_server(_say_healthy, None, listing.HEALTH_PORT)
        logging.info("serving %d tenants", len(shared.tenants))
        while True:
            await asyncio.sleep(_KEY_SECONDS)
            shared.keys = await _keys(hub, namespace)


async def run(access: Access, namespace: str) -> None:
    daemon.prepare()
    async with Client(access) as hub:
        await until(daemon.termination().wait(), _serve(hub, namespace))
