"""Runs Workloads as plain processes, by handing them to the home's supervisor."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, NoReturn

import msgspec
from msgspec.structs import replace

from hangar._binaries.cache import Cache
from hangar._runtime.binaries import Binaries
from hangar._runtime.freezer import ProcessFreezer
from hangar._supervisor import marker
from hangar._supervisor.launch import PYTHON_MODULE, launch
from hangar._support import rpc
from hangar._support.address import LOOPBACK, Address
from hangar._support.digest import digest
from hangar._support.errors import HangarError, Stalled, Waiting
from hangar._support.home import MAX_REPLICAS, Home
from hangar._workload import (
    HANGAR,
    Cause,
    Component,
    Exposure,
    GatewayRoute,
    Port,
    ReplicaStatus,
    ServiceSpec,
    Tool,
    Workload,
    WorkloadStatus,
)

log = logging.getLogger(__name__)


class ProcessRuntime:
    def __init__(self, home: Home, cache: Cache) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self.connected = asyncio.Event()
        self._home = home
        self.binaries = Binaries(cache)
        self.freezer = ProcessFreezer(home)
        self._statuses: dict[str, WorkloadStatus] = {}
        self._heard_at: dict[str, int] = {}
        self._applied: dict[str, str] = {}
        self._routed: dict[str, GatewayRoute] = {}
        self._requested: dict[str, object] = {}

    async def run(self) -> None:
        """Follow the supervisor, and bring it back if it dies."""
        while True:
            try:
                async with aclosing(rpc.stream(self._home.supervisor_socket, "watch")) as batches:
                    self._resume(await anext(batches))
                    async for batch in batches:
                        for name, report in batch.items():
                            self._hear(name, report)
            except OSError:
                self.connected.clear()
            # A manager that somebody runs by hand must not undo `hangar down`.
            if not (marker.VARIABLE in os.environ and await self._revive_supervisor()):
                await asyncio.sleep(1)

    async def _revive_supervisor(self) -> bool:
        log.warning("the supervisor is gone; starting another")
        supervisor = launch(self._home)
        while supervisor.poll() is None and not await self._supervisor_answers():
            await asyncio.sleep(0.05)
        return supervisor.returncode is None

    def workloads(self) -> list[str]:
        return list(self._statuses)

    def status(self, name: str) -> WorkloadStatus:
        return self._statuses.get(name, WorkloadStatus())

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        return {"No effect on plain processes": list(workload.cluster_options)}

    async def expose(self, name: str, asked: ServiceSpec) -> Exposure:
        requested = Address(asked.host, asked.port) if asked.host else None
        if self._requested.get(name) != (requested, asked.side_ports):
            former = {"former_port": asked.former.port} if asked.former else {}
            try:
                await self._call(
                    "expose",
                    name,
                    name=name,
                    address=requested,
                    side_ports=asked.side_ports,
                    **former,
                )
            except Stalled as refusal:
                if refusal.reason != "AddressUnavailable":
                    raise
                also = "".join(f" or its port {port}" for port in asked.side_ports.values())
                raise self._unavailable(requested, str(refusal), also) from refusal
            self._requested[name] = (requested, asked.side_ports)
        status = self.status(name)
        assert status.endpoint
        if status.endpoint_error:
            raise self._unavailable(status.endpoint, status.endpoint_error)
        address = status.endpoint
        return Exposure(address, address, address, ip=address.host, side_ports=status.side_ports)

    async def route(self, name: str, served: GatewayRoute) -> None:
        if self._routed.get(name) != served:
            self._routed.pop(name, None)
            await self._call("attend", name, name=name, attendance=msgspec.to_builtins(served))
            self._routed[name] = served

    def would_roll(self, workload: Workload) -> Cause | None:
        return self.status(workload.name).roll_to(self._local(workload).template.revision)

    @asynccontextmanager
    async def reach(self, name: str) -> AsyncIterator[Address]:
        with self.freezer.thawed(name):
            yield self._address_of(name)

    def _address_of(self, name: str) -> Address:
        status = self.status(name)
        if not self._routed.get(name, GatewayRoute()).sleeps:
            assert status.endpoint
            return status.endpoint
        # Past the gateway, which would take us for a client.
        for replica in status.replicas:
            if replica.updated and replica.address:
                return replica.address
        raise Waiting("Starting", "Waiting for a replica to serve.", retry_after=0.5)

    @asynccontextmanager
    async def dial(self, name: str, replica: ReplicaStatus, port: Port) -> AsyncIterator[Address]:
        with self.freezer.thawed(name):
            yield Address(LOOPBACK, replica.ports[port.name])

    def command(self, tool: Tool) -> list[str]:
        if tool == HANGAR:
            return [sys.executable, *PYTHON_MODULE, "hangar"]
        return [self.binaries.path(tool)]

    def dry_run(self) -> NoReturn:
        raise Stalled("NotAdoptable", "Kamaji's tenants are on a cluster. Adopt it there.")

    def _local(self, workload: Workload) -> Workload:
        def runnable(component: Component) -> Component:
            if not component.tool:
                return component
            executable, *first = self.command(component.tool)
            return replace(component, executable=executable, args=(*first, *component.args))

        components = tuple(map(runnable, workload.template.components))
        template = replace(workload.template, components=components)
        return replace(workload, template=template, on_cluster=None, cluster_options=())

    async def apply(self, workload: Workload) -> None:
        name, local = workload.name, self._local(workload)
        if workload.replicas > MAX_REPLICAS:
            raise Stalled(
                "InvalidSpec",
                f"One machine runs at most {MAX_REPLICAS} replicas of a tenant. Ask for fewer.",
            )
        if workload.replicas:
            self.prepare(name, [c.tool for c in workload.template.components if c.tool])
        if self._applied.get(name) != (wanted := digest(local)):
            self._applied.pop(name, None)
            await self._call("apply", name, workload=msgspec.to_builtins(local))
            self._applied[name] = wanted

    async def program(self, tool: Tool) -> str:
        while True:
            with suppress(Waiting):
                self.binaries.require([tool], lambda: None)
                return self.binaries.path(tool)
            await asyncio.sleep(0.5)

    def prepare(self, name: str, tools: Sequence[Tool]) -> None:
        self.binaries.require([t for t in tools if t != HANGAR], lambda: self.announce(name))

    async def reserve(self, name: str, ports: list[str]) -> dict[str, int]:
        if self.status(name).reserved_ports.keys() != set(ports):
            await self._call("reserve", name, name=name, ports=ports)
        return self.status(name).reserved_ports

    async def rename(self, name: str, to: str) -> None:
        for memory in (self._applied, self._routed, self._requested):
            memory.pop(name, None)
        await self._call("rename", to, name=name, to=to)

    async def restart(self, name: str) -> None:
        await self._call("restart", name, name=name)

    async def restart_component(self, name: str, component: str) -> None:
        await self._call("restart-component", name, name=name, component=component)

    async def stop(self, name: str) -> None:
        if self.status(name).desired or self.status(name).asleep:
            self._applied.pop(name, None)
            await self._call("stop", name, name=name)

    async def remove(self, name: str) -> bool:
        self._applied.pop(name, None)
        self._routed.pop(name, None)
        self._requested.pop(name, None)
        await self._call("remove", name, name=name)
        return name not in self._statuses

    def _unavailable(self, address: Address | None, cause: str, also: str = "") -> Stalled:
        holders = [name for name, status in self._statuses.items() if status.endpoint == address]
        holder = (
            f" by {holders[0]}" if holders and not self.status(holders[0]).endpoint_error else ""
        )
        return Stalled(
            "AddressUnavailable",
            f"Cannot listen on {address or 'the allocated port'}{also}: {cause}{holder}. "
            "Free it, or set spec.networkProfile.address and port to a free address "
            "of this machine.",
            retry_after=1,
        )

    async def _call(self, method: str, workload_name: str, **arguments: object) -> None:
        try:
            await asyncio.wait_for(self.connected.wait(), 10)
            report = await rpc.call(self._home.supervisor_socket, method, **arguments)
        except OSError as error:
            raise Waiting(
                "SupervisorAway",
                "Waiting for the supervisor; see `hangar logs --system supervisor`.",
                retry_after=0.5,
            ) from error
        except Stalled:
            raise
        except HangarError as error:
            raise Stalled(
                "SupervisorFailed",
                f"The supervisor failed: {error}. See `hangar logs --system supervisor`.",
                retry_after=2,
            ) from error
        self._hear(workload_name, report)

    async def _supervisor_answers(self) -> bool:
        try:
            await rpc.call(self._home.supervisor_socket, "summary", names=["none"])
        except OSError:
            return False
        return True

    def _resume(self, everything: dict[str, Any]) -> None:
        self._heard_at.clear()
        self._applied.clear()
        self._routed.clear()
        self._requested.clear()
        for name in everything.keys() | self._statuses.keys():
            self._hear(name, everything.get(name, (0, None)))
        self.connected.set()

    def _hear(self, name: str, report: Any) -> None:
        moment, encoded = report
        if moment < self._heard_at.get(name, 0):
            return
        self._heard_at[name] = moment
        before = self._statuses.pop(name, None)
        if encoded is not None:
            self._statuses[name] = msgspec.convert(encoded, WorkloadStatus)
        if self._statuses.get(name) != before:
            self.announce(name)

    def announce(self, name: str) -> None:
        for listener in self.listeners:
            listener(name)
