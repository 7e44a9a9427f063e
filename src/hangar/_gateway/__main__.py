"""The gateway. The supervisor sends it routes, and it keeps them while the supervisor is away."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import uvloop

from hangar._gateway.forwarder import Forwarder
from hangar._support import daemon, rpc
from hangar._support.address import Address
from hangar._support.errors import Stalled
from hangar._support.home import Home
from hangar._support.ports import bind


class _Listener(NamedTuple):
    address: Address
    server: asyncio.AbstractServer
    forwarder: Forwarder


class Gateway:
    def __init__(self) -> None:
        self._listeners: dict[str, _Listener] = {}

    async def route(
        self, name: str, listen: Any, backends: Any, hold: bool, transient: bool
    ) -> None:
        """If the address is new and cannot be had, the old one stays."""
        address = Address(*listen)
        listener = self._listeners.get(name)
        if listener is None or listener.address != address:
            try:
                listening = bind(address, transient)
            except OSError as error:
                cause = os.strerror(error.errno or 0).lower()
                raise Stalled("AddressUnavailable", cause) from error
            forwarder = Forwarder()
            server = await asyncio.get_running_loop().create_server(
                forwarder.accept, sock=listening, backlog=1024
            )
            await self.remove(name)
            listener = self._listeners[name] = _Listener(address, server, forwarder)
        listener.forwarder.update([Address(*backend) for backend in backends], hold)
        logging.info("%s: %s leads to %d replicas", name, address, len(backends))

    async def remove(self, name: str) -> None:
        if listener := self._listeners.pop(name, None):
            listener.server.close()
            listener.forwarder.update([], hold=False)

    async def ping(self) -> None:
        """Shows that the event loop turns."""

    async def attach(self) -> AsyncIterator[tuple[int, list[str]]]:
        """Names the routes, then stays silent: the end of this call announces our death."""
        yield os.getpid(), list(self._listeners)
        await asyncio.Future()


async def main() -> None:
    daemon.prepare()
    gateway, stopping = Gateway(), daemon.termination()
    methods: Any = {name: getattr(gateway, name) for name in ("route", "remove", "ping", "attach")}
    await rpc.serve(Home.from_environment().gateway_socket, methods)
    await stopping.wait()


if __name__ == "__main__":
    uvloop.run(main())
