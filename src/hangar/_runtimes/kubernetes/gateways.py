"""Telling the gateways of tenants, and having tenants sleep and wake by what they report."""

import asyncio
import time
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from hangar._api import names
from hangar._gateway import listing
from hangar._gateway.listing import Listing
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.objects import (
    Object,
    annotations_of,
    beside,
    dig,
    includes,
    is_deleting,
    is_true,
    key_of,
    labels_of,
)
from hangar._support.errors import Stalled
from hangar._workload import Attendance, WorkloadStatus

_PODS = f"app.kubernetes.io/name={names.GATEWAY}"
_MANAGED_BY = "endpointslice.kubernetes.io/managed-by"
_OURS = f"gateway.{names.HANGAR}"
_SERVICE = "kubernetes.io/service-name"
_TURN_SECONDS = 60
_HANDOVER_SECONDS = 5


class Gateways:
    def __init__(
        self, hub: Client, namespace: str, wakes_at_once: int, announce: Callable[[str], None]
    ) -> None:
        self._hub = hub
        self._namespace = namespace
        self._wakes_at_once = wakes_at_once
        self._announce = announce
        self._routes = Informer(hub, objects.CONFIG_MAP, listing.SELECTOR, namespace=namespace)
        self._pods = Informer(hub, objects.POD, _PODS, namespace=namespace)
        self._slices = Informer(hub, objects.ENDPOINT_SLICE, f"{_MANAGED_BY}={_OURS}")
        self.informers = [self._routes, self._pods, self._slices]
        self._routes.listeners.append(self._on_route)
        self._pods.listeners.append(self._on_pod)
        self._slices.listeners.append(self._on_slice)
        self.listings: dict[str, Listing] = {}
        self._ports: dict[str, int] = {}
        self._active_at: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._leaving: dict[str, float] = {}
        self._queued: dict[str, None] = {}
        self._waking: dict[str, float] = {}

    def _route_key(self, name: str) -> str:
        return f"{self._namespace}/route.{name}"

    def _on_route(self, before: Object, after: Object) -> None:
        name = (after or before)["metadata"]["name"].removeprefix("route.")
        self.listings.pop(name, None)
        if entry := Listing.of(after):
            self.listings[name] = entry
            self._ports.update({name: entry.own_port} if entry.own_port else {})
        self._active_at[name] = time.monotonic()
        # A report matters at once only to a sleeper.
        if before.get("data") != after.get("data") or self.is_asleep(name):
            self._announce(name)

    def _on_pod(self, *_: Object) -> None:
        for name in list(self._ports):
            self._announce(name)

    def _on_slice(self, before: Object, after: Object) -> None:
        found = after or before
        key = beside(found, labels_of(found).get(_SERVICE))
        self._announce(names.tenant_workload(key))

    def is_asleep(self, name: str) -> bool:
        return name in self.listings and self.listings[name].asleep_at is not None

    def _port(self, name: str) -> int:
        if name not in self._ports:
            taken = set(self._ports.values())
            if not (free := [port for port in listing.OWN_PORTS if port not in taken]):
                raise Stalled("NoPort", "Too many tenants sleep. Have this one stay awake.")
            # Not the lowest, to which a deleted tenant's clients may still be led.
            self._ports[name] = free[hash(name) % len(free)]
        return self._ports[name]

    async def attend(
        self, name: str, attendance: Attendance, api_port: int, status: WorkloadStatus
    ) -> None:
        assert attendance.door
        current, seconds = self._routes.get(self._route_key(name)), attendance.sleep_after
        before = self.listings.get(name)
        wanted = Listing(attendance.door, api_port, bool(attendance.replicas))
        if name in self._ports:
            every = min(seconds / 4, 60) if seconds else (before and before.report_seconds) or 60
            wanted = replace(wanted, own_port=self._port(name), report_seconds=every)
        mark = annotations_of(current).get(names.ACTIVITY_ANNOTATION, "")
        if not attendance.replicas or (status.ready and not status.asleep):
            self._end_turn(name)
        if before and before.asleep_at is not None and attendance.replicas:
            wants_to_wake = name in self._queued or not seconds or mark != before.asleep_at
            if not (wants_to_wake and self._take_turn(name)):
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

    async def _write(self, name: str, current: Object, wanted: Listing) -> None:
        """Over the version that was read, so that no report is slept through."""
        metadata = {"labels": dict([listing.SELECTOR.split("=")])}
        data = {listing.KEY: msgspec.json.encode(wanted).decode()}
        new = objects.CONFIG_MAP.new(self._route_key(name), metadata, data=data)
        if current:
            new["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"]
        self._routes.remember(await self._hub.apply(objects.CONFIG_MAP, new))

    def _look_again(self, name: str, seconds: float) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, self._announce, name)

    def _take_turn(self, name: str) -> bool:
        now = time.monotonic()
        self._waking = {other: t for other, t in self._waking.items() if now - t < _TURN_SECONDS}
        if name in self._waking or len(self._waking) < self._wakes_at_once:
            self._queued.pop(name, None)
            self._waking[name] = now
            return True
        self._queued[name] = None
        self._look_again(name, _TURN_SECONDS)
        return False

    def _end_turn(self, name: str) -> None:
        self._queued.pop(name, None)
        if self._waking.pop(name, None):
            for other in self._queued:
                self._announce(other)

    async def steer(
        self, name: str, service: Object, sleepy: bool, status: WorkloadStatus
    ) -> bool:
        """Returns whether the gateways alone are to stand behind the tenant's Service.

        Either way, the new path is there before the old one goes.
        """
        listens = name in self.listings and bool(self.listings[name].own_port)
        if sleepy or (listens and (status.asleep or (status.desired and not status.ready))):
            self._leaving.pop(name, None)
            self._port(name)
            if listens:
                await self._lead(name, service)
            return listens
        if name in self._ports:
            now = time.monotonic()
            if (left := self._leaving.setdefault(name, now + _HANDOVER_SECONDS) - now) > 0:
                self._look_again(name, left)
            else:
                await self._stop_leading(name)
        return False

    async def _lead(self, name: str, service: Object) -> None:
        ready = [
            p for p in self._pods.objects.values() if is_true(p, "Ready") and not is_deleting(p)
        ]
        metadata = {
            "labels": {_SERVICE: service["metadata"]["name"], _MANAGED_BY: _OURS},
            "ownerReferences": service["metadata"]["ownerReferences"],
        }
        port = {
            "name": service["spec"]["ports"][0]["name"],
            "port": self._port(name),
            "protocol": "TCP",
        }
        for family, key in self._slice_keys(name).items():
            endpoints = [
                {"addresses": [entry["ip"]], "conditions": {"ready": True}}
                | {
                    "targetRef": {
                        "kind": "Pod",
                        "namespace": self._namespace,
                        "name": pod["metadata"]["name"],
                    }
                }
                for pod in sorted(ready, key=key_of)
                for entry in dig(pod, "status.podIPs", [])
                if (":" in entry["ip"]) == (family == "IPv6")
            ]
            wanted = objects.ENDPOINT_SLICE.new(
                key, metadata, addressType=family, ports=[port], endpoints=endpoints
            )
            present = self._slices.get(key)
            if (present or endpoints) and not includes(present, wanted):
                self._slices.remember(await self._hub.apply(objects.ENDPOINT_SLICE, wanted))

    def _slice_keys(self, name: str) -> dict[str, str]:
        return {
            family: f"{names.key_in(name)}.gateway-{family.lower()}" for family in ("IPv4", "IPv6")
        }

    async def _stop_leading(self, name: str) -> None:
        for key in self._slice_keys(name).values():
            if self._slices.get(key):
                await self._hub.delete(objects.ENDPOINT_SLICE, key)
        self._ports.pop(name, None)
        self._leaving.pop(name, None)

    async def remove(self, name: str) -> None:
        await self._stop_leading(name)
        self._end_turn(name)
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
