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

from hangar._gateway import freezing
from hangar._gateway.forwarder import Forwarder
from hangar._gateway.listener import Listener
from hangar._gateway.routes import Keys, Tenant
from hangar._gateway.shared_port import SharedPort
from hangar._support import daemon, rpc
from hangar._support.address import Address
from hangar._support.errors import Stalled
from hangar._support.home import Home
from hangar._support.ports import bind
from hangar._support.tasks import until


class _Served(NamedTuple):
    wanted: Listener
    server: asyncio.AbstractServer
    forwarder: Forwarder


async def _listen(address: Address, transient: bool, accept: Any) -> asyncio.AbstractServer:
    try:
        listening = bind(address, transient)
    except OSError as error:
        raise Stalled("AddressUnavailable", os.strerror(error.errno or 0).lower()) from error
    return await asyncio.get_running_loop().create_server(accept, sock=listening, backlog=1024)


class Gateway:
    def __init__(self, shared: SharedPort) -> None:
        self._shared = shared
        self._listeners: dict[str, _Served] = {}
        self._wanted_awake: set[str] = set()
        self._demand = asyncio.Event()

    async def route(self, name: str, **fields: Any) -> None:
        """If the address is new and cannot be had, the old one stays."""
        wanted, served = msgspec.convert(fields, Listener), self._listeners.get(name)
        if served is None or served.wanted.listen != wanted.listen:
            forwarder = Forwarder(partial(self._on_use, name))
            server = await _listen(wanted.listen, wanted.transient, forwarder.accept)
            await self.remove(name)
            served = _Served(wanted, server, forwarder)
        self._unroute(served.wanted)
        self._listeners[name] = served._replace(wanted=wanted)
        if wanted.route:
            self._shared.tenants[wanted.route.key] = Tenant(wanted.route, served.forwarder)
        served.forwarder.update(wanted.backends, wanted.hold, wanted.sleeps, wanted.asleep)
        logging.info("%s: %s leads to %d replicas", name, wanted.listen, len(wanted.backends))

    def _unroute(self, listener: Listener) -> None:
        if listener.route:
            self._shared.tenants.pop(listener.route.key, None)

    async def remove(self, name: str) -> None:
        if listener := self._listeners.pop(name, None):
            listener.server.close()
            listener.forwarder.update([], hold=False)
            self._unroute(listener.wanted)

    async def doze(self, name: str, seconds: float) -> float:
        """Holds new connections if it has been idle so long. Otherwise, says how much is left."""
        if not (listener := self._listeners.get(name)):
            return seconds
        if (left := seconds - listener.forwarder.idle_seconds) <= 0:
            listener.forwarder.update([], hold=True, sleeps=True, asleep=True)
        return left

    async def idle(self, names: list[str]) -> float:
        """For how long none of these listeners has had a client."""
        found = [self._listeners.get(name) for name in names]
        return min((one.forwarder.idle_seconds if one else 0 for one in found), default=0)

    async def freeze(self, names: list[str], pids: list[int], idle: float) -> AsyncIterator[bool]:
        """Yields whether they are frozen. They thaw for a client, or when the call ends."""
        if await self.idle(names) >= idle:
            forwarders = [self._listeners[name].forwarder for name in names]
            with freezing.frozen(forwarders, pids) as thawed:
                yield True
                await thawed.wait()
                await asyncio.sleep(freezing.HEAD_START_SECONDS)
        yield False

    def _on_use(self, name: str) -> None:
        if (listener := self._listeners.get(name)) and listener.forwarder.asleep:
            self._wanted_awake.add(name)
            self._demand.set()

    async def demands(self) -> AsyncIterator[list[str]]:
        """The sleeping routes at which clients wait. They are told again every second."""
        told = set(self._listeners)
        while True:
            for name in told:
                if name in self._listeners and self._listeners[name].forwarder.clients:
                    self._on_use(name)
            told, self._wanted_awake = self._wanted_awake, set()
            self._demand.clear()
            yield sorted(told)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._demand.wait(), 1)

    async def ping(self) -> None:
        """Shows that the event loop turns."""

    async def attach(self) -> AsyncIterator[tuple[int, list[str]]]:
        """Names the routes, then stays silent: the end of this call announces our death."""
        yield os.getpid(), list(self._listeners)
        await asyncio.Future()


async def _open_shared_port(shared: SharedPort, address: Address) -> None:
    """Tenants' own endpoints must not depend on this port being free."""
    told = False
    while True:
        try:
            await _listen(address, False, shared.accept)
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
    shared = SharedPort(Keys(*((home.pki / "gateway" / name).read_bytes() for name in files)))
    gateway, stopping = Gateway(shared), daemon.termination()
    names = ("route", "remove", "doze", "demands", "idle", "freeze", "ping", "attach")
    await rpc.serve(home.gateway_socket, {name: getattr(gateway, name) for name in names})
    await until(stopping.wait(), _open_shared_port(shared, Address(host, int(port))))


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
