"""API servers start a few at a time. Too many miss their own deadlines, exit, and start over."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

AT_ONCE = 2 * len(os.sched_getaffinity(0))
TURN_SECONDS = 60


class Turns:
    def __init__(self) -> None:
        self._lanes = {urgent: asyncio.Semaphore(AT_ONCE) for urgent in (True, False)}

    @asynccontextmanager
    async def take(self, ready: asyncio.Event, *, urgent: bool) -> AsyncIterator[None]:
        """The turn also ends with `ready`. An urgent start waits only for others that are."""

        async def last() -> None:
            with suppress(TimeoutError):
                await asyncio.wait_for(ready.wait(), TURN_SECONDS)

        await (lane := self._lanes[urgent]).acquire()
        turn = asyncio.create_task(last())
        turn.add_done_callback(lambda _: lane.release())
        try:
            yield
        finally:
            turn.cancel()
