"""A home's gateway. The supervisor sends it routes, and it keeps them while that is away."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
import uvloop

from hangar._gateway.door import FrontDoor, Keys, Tenant
from hangar._gateway.forwarder import Forwarder
from hangar._gateway.route import Route
from hangar._support import daemon, rpc
from hangar._support.address import Address
from hangar._support.errors import Stalled
from hangar._support.home import Home
from hangar._support.ports import bind
from hangar._support.tasks import until
from hangar._workload import Door


class _Listener(NamedTuple):
    route: Route
    server: asyncio.AbstractServer
    forwarder: Forwarder


async def _listen(address: Address, transient: bool, accept: Any) -> asyncio.AbstractServer:
    try:
        listening = bind(address, transient)
    except OSError as error:
        raise Stalled("AddressUnavailable", os.strerror(error.errno or 0).lower()) from error
    return await asyncio.get_running_loop().create_server(accept, sock=listening, backlog=1024)


class Gateway:
    def __init__(self, door: FrontDoor) -> None:
        self._door = door
        self._listeners: dict[str, _Listener] = {}
        self._wanted_awake: set[str] = set()
        self._demand = asyncio.Event()

    async def route(self, name: str, listen: Any, backends: Any, **rest: Any) -> None:
        """If the address is new and cannot be had, the old one stays."""
        route = Route(Address(*listen), tuple(Address(*backend) for backend in backends), **rest)
        listener = self._listeners.get(name)
        if listener is None or listener.route.listen != route.listen:
            forwarder = Forwarder(partial(self._on_use, name))
            server = await _listen(route.listen, route.transient, forwarder.accept)
            await self.remove(name)
            listener = _Listener(route, server, forwarder)
        self._close_door(listener.route)
        self._listeners[name] = listener._replace(route=route)
        if route.door:
            door = msgspec.convert(route.door, Door)
            self._door.tenants[door.key] = Tenant(door, listener.forwarder)
        listener.forwarder.update(route.backends, route.hold, route.sleepy, route.asleep)
        logging.info("%s: %s leads to %d replicas", name, route.listen, len(backends))

    def _close_door(self, route: Route) -> None:
        if route.door:
            self._door.tenants.pop(route.door["key"], None)

    async def remove(self, name: str) -> None:
        if listener := self._listeners.pop(name, None):
            listener.server.close()
            listener.forwarder.update([], hold=False)
            self._close_door(listener.route)

    async def doze(self, name: str, seconds: float) -> float:
        """Holds new connections if it has been idle so long. Otherwise, says how much is left."""
        if not (listener := self._listeners.get(name)):
            return seconds
        if (left := seconds - listener.forwarder.idle_seconds) <= 0:
            listener.forwarder.update([], hold=True, sleepy=True, asleep=True)
        return left

    def _on_use(self, name: str) -> None:
        if (listener := self._listeners.get(name)) and listener.forwarder.asleep:
            self._wanted_awake.add(name)
            self._demand.set()

    async def demands(self) -> AsyncIterator[list[str]]:
        """The sleeping routes at which clients wait. They are told again every second."""
        while True:
            for name, listener in self._listeners.items():
                if listener.forwarder.clients:
                    self._on_use(name)
            wanted, self._wanted_awake = self._wanted_awake, set()
            self._demand.clear()
            yield sorted(wanted)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._demand.wait(), 1)

    async def ping(self) -> None:
        """Shows that the event loop turns."""

    async def attach(self) -> AsyncIterator[tuple[int, list[str]]]:
        """Names the routes, then stays silent: the end of this call announces our death."""
        yield os.getpid(), list(self._listeners)
        await asyncio.Future()


async def _open_door(door: FrontDoor, address: Address) -> None:
    """Tenants' own endpoints must not depend on this port being free."""
    told = False
    while True:
        try:
            await _listen(address, False, door.accept)
        except Stalled as error:
            if not told:
                logging.error("cannot listen on %s for all tenants: %s", address, error)
            told = True
            await asyncio.sleep(1)
        else:
            await asyncio.Future()


async def main(host: str, port: str) -> None:
    daemon.prepare()
    home = Home.from_environment()
    files = ("server.crt", "server.key", "proxy.key")
    door = FrontDoor(Keys(*((home.pki / "gateway" / name).read_bytes() for name in files)))
    gateway, stopping = Gateway(door), daemon.termination()
    names = ("route", "remove", "doze", "demands", "ping", "attach")
    await rpc.serve(home.gateway_socket, {name: getattr(gateway, name) for name in names})
    await until(stopping.wait(), _open_door(door, Address(host, int(port))))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
