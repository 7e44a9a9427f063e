"""Runs one reconcile at a time for each key. Without a limit, a slow key holds up no other."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable

from prometheus_client import Counter, Histogram

from hangar._kube.verbs import ApiError
from hangar._support import logs
from hangar._support.errors import HangarError
from hangar._support.limiter import Limiter

log = logging.getLogger(__name__)

RECONCILES = Counter(
    "hangar_reconcile_total", "Reconciles, by controller and result.", ["controller", "result"]
)
DURATION = Histogram("hangar_reconcile_seconds", "How long reconciles take.", ["controller"])

# More at once would finish no sooner, and each holds memory. One that is slow stops counting.
BUSY_AT_ONCE = 16
SLOW_SECONDS = 2.0


class WorkQueue:
    def __init__(
        self,
        name: str,
        reconcile: Callable[[str], Awaitable[float | None]],
        at_once: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """`reconcile` returns the seconds after which it wants to run again, if any."""
        self._running = Limiter(at_once or math.inf)
        self._busy = Limiter(BUSY_AT_ONCE, SLOW_SECONDS)
        self._timeout = timeout
        self._name = name
        self._reconcile = reconcile
        self._started = asyncio.Event()
        self._closed = False
        self._pending: set[str] = set()
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, tuple[float, asyncio.Handle]] = {}
        """With when each is due, which uvloop's shortest timers do not tell."""
        self._failures: dict[str, int] = {}

    def add(self, key: str, after: float = 0) -> None:
        """Of several delays the shortest counts, and only until the next reconcile begins."""
        if self._closed:
            return
        if after > 0:
            loop, timer = asyncio.get_running_loop(), self._timers.get(key)
            if not timer or loop.time() + after < timer[0]:
                self._cancel_timer(key)
                self._timers[key] = loop.time() + after, loop.call_later(after, self.add, key)
            return
        self._pending.add(key)
        if key not in self._workers:
            self._workers[key] = asyncio.create_task(self._work(key))

    async def run(self) -> None:
        """Keys that were added earlier wait for this, so that none sees a half-filled cache."""
        try:
            self._started.set()
            await asyncio.Future()
        finally:
            self.close()

    def close(self) -> None:
        self._closed = True
        for worker in self._workers.values():
            worker.cancel()

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer[1].cancel()

    async def _work(self, key: str) -> None:
        await self._started.wait()
        logs.CONTEXT.set((("controller", self._name), ("object", key)))
        try:
            while key in self._pending:
                async with self._running.slot(key), self._busy.slot(key):
                    self._pending.remove(key)
                    self._cancel_timer(key)
                    delay = await self._attempt(key)
                if delay is not None:
                    self.add(key, delay)
                await asyncio.sleep(0)
        finally:
            del self._workers[key]

    async def _attempt(self, key: str) -> float | None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                delay = await self._reconcile(key)
        except Exception as error:
            if isinstance(error, TimeoutError):
                log.warning("reconcile timed out")
            elif not isinstance(error, HangarError):
                log.exception("reconcile crashed")
            elif not (isinstance(error, ApiError) and error.code in (404, 409)):
                log.warning("reconcile failed", extra={"cause": str(error)})
            RECONCILES.labels(self._name, "error").inc()
            self._failures[key] = failures = min(self._failures.get(key, 0) + 1, 8)
            return 0.025 * 2.0**failures
        finally:
            DURATION.labels(self._name).observe(time.monotonic() - began)
        RECONCILES.labels(self._name, "success").inc()
        self._failures.pop(key, None)
        return delay
