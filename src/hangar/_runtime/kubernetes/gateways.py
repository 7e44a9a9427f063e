"""Telling the gateways of tenants, and having tenants sleep and wake by what they report."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from hangar._api import names
from hangar._gateway import listing
from hangar._gateway.listing import Listing, RouteConfigMap, SidePort
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.model import ObjectMeta
from hangar._kube.models import ConfigMap, Pod, Service
from hangar._kube.objects import (
    Object,
    beside,
    key_of,
    labels_of,
)
from hangar._runtime.kubernetes.status import is_ready
from hangar._support.errors import Stalled
from hangar._support.limiter import Limiter
from hangar._workload import GatewayRoute, ServiceSpec, WorkloadStatus

_PODS = f"app.kubernetes.io/name={names.GATEWAY}"
_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
_OURS = f"gateway.{names.HANGAR}"
_SERVICE = "kubernetes.io/service-name"
_WAKE_SECONDS = 60
_HANDOVER_SECONDS = 5


class Gateways:
    def __init__(
        self,
        hub: Client,
        namespace: str,
        wakes_at_once: int,
        ports: range,
        announce: Callable[[str], None],
    ) -> None:
        """No other manager gives out one of `ports`."""
        self._range = ports
        self._hub = hub
        self._namespace = namespace
        self._wakes = Limiter(wakes_at_once, _WAKE_SECONDS, announce)
        self._announce = announce
        self._routes = Informer.of(hub, RouteConfigMap, namespace)
        self._pods = Informer(hub, Pod.KIND, Pod.parse, _PODS, namespace)
        self._slices = Informer[Object](
            hub, objects.ENDPOINT_SLICE, dict, f"{_MANAGED_BY}={_OURS}"
        )
        self.informers: list[Informer[Any]] = [self._routes, self._pods, self._slices]
        self._routes.listeners.append(self._on_route)
        self._pods.listeners.append(self._on_pod)
        self._slices.listeners.append(self._on_slice)
        self.listings: dict[str, Listing] = {}
        self._ports: dict[str, int] = {}
        self._side_ports: dict[str, dict[str, SidePort]] = {}
        self._active_at: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._leaving: dict[str, float] = {}

    def _route_key(self, name: str) -> str:
        return f"{self._namespace}/route.{name}"

    def _on_route(self, before: ConfigMap | None, after: ConfigMap | None) -> None:
        name = next(one.name for one in (before, after) if one).removeprefix("route.")
        self.listings.pop(name, None)
        if entry := Listing.of(after):
            self.listings[name] = entry
            if entry.own_port:
                self._ports[name] = entry.own_port
                self._side_ports.setdefault(name, entry.side_ports)
        self._active_at[name] = time.monotonic()
        # A report matters at once only to a sleeper.
        if not (before and after and before.data == after.data) or self.is_asleep(name):
            self._announce(name)

    def _on_pod(self, *_: Pod | None) -> None:
        for name in list(self._ports):
            self._announce(name)

    def _on_slice(self, before: Object | None, after: Object | None) -> None:
        found = after or before or {}
        key = beside(found, labels_of(found).get(_SERVICE))
        self._announce(names.tenant_workload(key))

    def is_asleep(self, name: str) -> bool:
        return name in self.listings and self.listings[name].asleep_at is not None

    def _free_port(self, name: str) -> int:
        sides = (side.own_port for each in self._side_ports.values() for side in each.values())
        taken = {*self._ports.values(), *sides}
        if not (free := [port for port in self._range if port not in taken]):
            raise Stalled("NoPort", "Too many tenants sleep. Have this one stay awake.")
        # Not the lowest, to which a deleted tenant's clients may still be led.
        return free[hash(name) % len(free)]

    def _reserve_ports(self, name: str, side_ports: Mapping[str, int]) -> None:
        if name not in self._ports:
            self._ports[name] = self._free_port(name)
        sides = {n: one for n, one in self._side_ports.get(name, {}).items() if n in side_ports}
        self._side_ports[name] = sides
        for side, pod_port in side_ports.items():
            own_port = sides[side].own_port if side in sides else self._free_port(name)
            sides[side] = SidePort(own_port, pod_port)

    async def route(
        self, name: str, served: GatewayRoute, api_port: int, status: WorkloadStatus
    ) -> None:
        assert served.route
        current, seconds = self._routes.get(self._route_key(name)), served.sleep_after
        before = self.listings.get(name)
        wanted = Listing(served.route, api_port, bool(served.replicas))
        if name in self._ports:
            every = min(seconds / 4, 60) if seconds else (before and before.report_seconds) or 60
            port, sides = self._ports[name], self._side_ports[name]
            wanted = replace(wanted, own_port=port, side_ports=sides, report_seconds=every)
        mark = current.annotations.get(listing.ACTIVITY_ANNOTATION, "") if current else ""
        if not served.replicas or (status.ready and not status.asleep):
            self._wakes.release(name)
        if before and before.asleep_at is not None and served.replicas:
            asked_before = self._wakes.is_waiting(name) or name in self._wakes.holders
            wants_to_wake = asked_before or not seconds or mark != before.asleep_at
            if not (wants_to_wake and self._wakes.try_acquire(name)):
                wanted = replace(wanted, asleep_at=before.asleep_at)
        elif seconds and wanted == before and status.desired and status.rolled_out:
            # Traffic just after a report is told only by the next.
            due = self._active_at[name] + seconds + wanted.report_seconds
            if due <= time.monotonic():
                wanted = replace(wanted, asleep_at=mark)
            else:
                self._look_again(name, due - time.monotonic())
        else:
            self._active_at[name] = time.monotonic()
        if wanted != before:
            await self._write(name, current, wanted)

    async def _write(self, name: str, current: ConfigMap | None, wanted: Listing) -> None:
        """Only if it is unchanged, so that no report is slept through."""
        metadata = ObjectMeta.of(self._route_key(name), labels={listing.ROUTE_LABEL: "v1"})
        new = ConfigMap(metadata, {listing.KEY: msgspec.json.encode(wanted).decode()}).to_dict()
        known = current.to_dict() if current else {}
        self._routes.remember(await self._hub.ensure(ConfigMap.KIND, new, known, apply=True))

    def _look_again(self, name: str, seconds: float) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, self._announce, name)

    async def steer(self, name: str, asked: ServiceSpec, status: WorkloadStatus) -> bool:
        """Returns whether the gateways alone are to stand behind the tenant's Service.

        Either way, the new path is there before the old one goes.
        """
        listens = name in self.listings and bool(self.listings[name].own_port)
        if asked.sleeps or (listens and (status.asleep or (status.desired and not status.ready))):
            self._leaving.pop(name, None)
            self._reserve_ports(name, asked.side_ports)
            if listens:
                await self._lead(name, Service.parse(asked.objects[0]))
            return listens
        if name in self._ports:
            now = time.monotonic()
            if (left := self._leaving.setdefault(name, now + _HANDOVER_SECONDS) - now) > 0:
                self._look_again(name, left)
            else:
                await self._stop_leading(name)
        return False

    async def _lead(self, name: str, service: Service) -> None:
        ready = [pod for _, pod in sorted(self._pods.objects.items()) if is_ready(pod)]
        labels, owners = (
            {_SERVICE: service.name, _MANAGED_BY: _OURS},
            service.metadata.owner_references,
        )
        metadata = ObjectMeta(labels=labels, owner_references=owners).to_dict()
        numbers = {service.spec.ports[0].name: self._ports[name]}
        numbers |= {side: one.own_port for side, one in self._side_ports[name].items()}
        ports = [{"name": n, "port": number, "protocol": "TCP"} for n, number in numbers.items()]
        for family, key in self._slice_keys(name).items():
            endpoints = [
                {
                    "addresses": [address.ip],
                    "conditions": {"ready": True},
                    "targetRef": {"kind": "Pod", "namespace": pod.namespace, "name": pod.name},
                }
                for pod in ready
                for address in pod.status.pod_ips
                if (":" in address.ip) == (family == "IPv6")
            ]
            kind, present = objects.ENDPOINT_SLICE, self._slices.get(key) or {}
            wanted = kind.new(key, metadata, addressType=family, ports=ports, endpoints=endpoints)
            if present or endpoints:
                self._slices.remember(await self._hub.ensure(kind, wanted, present, apply=True))

    def _slice_keys(self, name: str) -> dict[str, str]:
        return {
            family: f"{names.key_in(name)}.gateway-{family.lower()}" for family in ("IPv4", "IPv6")
        }

    async def _stop_leading(self, name: str) -> None:
        for key in self._slice_keys(name).values():
            if self._slices.get(key):
                await self._hub.delete(objects.ENDPOINT_SLICE, key)
        self._ports.pop(name, None)
        self._side_ports.pop(name, None)
        self._leaving.pop(name, None)

    async def remove(self, name: str) -> None:
        await self._stop_leading(name)
        self._wakes.release(name)
        if self._routes.get(key := self._route_key(name)):
            await self._hub.delete(objects.CONFIG_MAP, key)
        if timer := self._timers.pop(name, None):
            timer.cancel()
        self._active_at.pop(name, None)


async def clear_away(hub: Client, namespace: str) -> None:
    """Without gateways, their addresses behind tenants' Services would take connections."""
    for kind, within, selector in (
        (objects.ENDPOINT_SLICE, "", f"{_MANAGED_BY}={_OURS}"),
        (objects.CONFIG_MAP, namespace, listing.SELECTOR),
    ):
        for found in (await hub.list(kind, within, labelSelector=selector))["items"]:
            await hub.delete(kind, key_of(found))
