"""Keeps the gateway's routes equal to the ones that the supervisor wants."""

import asyncio
import logging
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from hangar._gateway.listener import Listener
from hangar._support import rpc
from hangar._support.errors import HangarError, Stalled


class Router:
    def __init__(self, gateway_socket: Path, on_change: Callable[[str], None]) -> None:
        self.wanted: dict[str, Listener] = {}
        self.errors: dict[str, str] = {}
        """Why a route's address cannot be listened on."""
        self.attached = asyncio.Event()
        self._applied: dict[str, Listener | None] = {}
        self._unsent = set[str]()
        """The routes in which the gateway may differ."""
        self._socket = gateway_socket
        self._on_change = on_change
        self._slot = asyncio.Lock()
        self._gateway_pid = 0

    async def set(self, routes: dict[str, Listener]) -> None:
        """On return the gateway has the routes, or is not running and so routes nothing."""
        self.wanted.update(routes)
        self._unsent.update(routes)
        for name in routes:
            await self._push(name)

    async def remove(self, name: str) -> None:
        self.wanted.pop(name, None)
        self._unsent.add(name)
        await self._push(name)

    async def claim(self, name: str, route: Listener) -> None:
        """Like `set`, but nothing changes unless the gateway is listening there."""
        try:
            await asyncio.wait_for(self.attached.wait(), 8)
        except TimeoutError:
            raise HangarError("the gateway is not running") from None
        async with self._slot:
            await rpc.call(self._socket, "route", name=name, **msgspec.to_builtins(route))
            self.wanted[name] = self._applied[name] = route
            self.errors.pop(name, None)

    async def doze(self, name: str, seconds: float) -> float:
        """How much longer the route must be idle. With nothing left, it now holds connections."""
        async with self._slot:
            before, self._applied[name] = self._applied.get(name), None  # Even without an answer.
            self._unsent.add(name)
            try:
                left = float(await rpc.call(self._socket, "doze", name=name, seconds=seconds))
            except OSError:
                return 1
            if left > 0:
                self._applied[name] = before
            return left

    async def demands(self) -> AsyncIterator[str]:
        """The names of sleeping routes at which a client waits."""
        while True:
            await self.attached.wait()
            with suppress(OSError, HangarError):
                async for names in rpc.stream(self._socket, "demands"):
                    for name in names:
                        yield name
            await asyncio.sleep(0.05)

    async def catch_up(self) -> None:
        for name in list(self._unsent):
            await self._push(name)

    async def run(self) -> None:
        while True:
            with suppress(OSError):
                async for pid, names in rpc.stream(self._socket, "attach"):
                    self._gateway_pid = pid
                    async with self._slot:
                        self._applied = dict.fromkeys(names)
                        self._unsent.update(self.wanted, names)
                    await self.catch_up()
                    self.attached.set()
            self.attached.clear()
            await asyncio.sleep(0.02)

    async def end_hung_gateways(self) -> None:
        """One that has died is restarted anyway."""
        misses = 0
        while True:
            await asyncio.sleep(2)
            try:
                await rpc.call(self._socket, "ping")
                misses = 0
            except OSError as error:
                misses = misses + 1 if isinstance(error, TimeoutError) else 0
            if misses >= 3 and self.attached.is_set():
                logging.warning("the gateway has stopped answering; killing it")
                with suppress(ProcessLookupError):
                    os.kill(self._gateway_pid, signal.SIGKILL)

    async def _push(self, name: str) -> None:
        async with self._slot:
            route, error = self.wanted.get(name), None
            try:
                if route and route != self._applied.get(name):
                    await rpc.call(self._socket, "route", name=name, **msgspec.to_builtins(route))
                    self._applied[name] = route
                elif not route and name in self._applied:
                    await rpc.call(self._socket, "remove", name=name)
                    del self._applied[name]
            except Stalled as refusal:
                error = str(refusal)
            except OSError:
                return  # The next catch_up sends it.
            if self.errors.pop(name, None) != error:
                self._on_change(name)
            if error:
                self.errors[name] = error
            elif route == self.wanted.get(name):
                self._unsent.discard(name)
