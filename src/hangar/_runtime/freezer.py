"""Freezes Workloads that run as processes. A freeze lasts only as long as its call does."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager, suppress

from hangar._support import rpc
from hangar._support.errors import HangarError
from hangar._support.home import Home
from hangar._support.tasks import until_either_ends


class ProcessFreezer:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._users: Counter[str] = Counter()
        self._wanted: dict[str, asyncio.Event] = {}

    @contextmanager
    def thawed(self, name: str) -> Iterator[None]:
        """For this process's own connections, which the gateway may not see."""
        self._users[name] += 1
        if wanted := self._wanted.get(name):
            wanted.set()
        try:
            yield
        finally:
            self._users -= Counter([name])

    async def idle_seconds(self, name: str) -> float:
        with suppress(OSError, HangarError):
            if not self._users[name]:
                return float(await rpc.call(self._home.supervisor_socket, "idle", name=name))
        return 0

    async def freeze(self, name: str, idle: float, on_frozen: Callable[[], None]) -> None:
        async def call() -> None:
            states = rpc.stream(self._home.supervisor_socket, "freeze", name=name, idle=idle)
            with suppress(OSError, HangarError):
                async with aclosing(states):
                    while await anext(states):
                        on_frozen()

        if not self._users[name]:
            self._wanted[name] = wanted = asyncio.Event()
            try:
                await until_either_ends(wanted.wait(), call())
            finally:
                if self._wanted.get(name) is wanted:
                    del self._wanted[name]
