"""API servers start a few at a time. Too many miss their own deadlines, exit, and start over."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from hangar._support.limiter import Limiter

AT_ONCE = 2 * len(os.sched_getaffinity(0))
MAX_SECONDS = 60


class StartLimiter:
    def __init__(self) -> None:
        self._limiters = {urgent: Limiter(AT_ONCE, MAX_SECONDS) for urgent in (True, False)}

    @asynccontextmanager
    async def slot(self, key: str, ready: asyncio.Event, *, urgent: bool) -> AsyncIterator[None]:
        """The slot is also given up with `ready`. An urgent start waits only for urgent ones."""

        async def release_when_ready() -> None:
            await ready.wait()
            limiter.release(key)

        async with (limiter := self._limiters[urgent]).slot(key):
            releasing = asyncio.create_task(release_when_ready())
            try:
                yield
            finally:
                releasing.cancel()
