"""Runs one pass per key at a time. Unless a limit is set, a slow key holds up no other."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import ExitStack, asynccontextmanager

import structlog
from prometheus_client import Counter, Histogram

from hangar._kube.verbs import ApiError
from hangar._support.errors import HangarError

log = structlog.get_logger()

PASSES = Counter("hangar_reconcile_total", "Controller passes.", ["controller", "result"])
DURATION = Histogram("hangar_reconcile_seconds", "Duration of controller passes.", ["controller"])

# More at once would finish no sooner, and each holds memory. One that is slow stops counting.
BUSY_AT_ONCE = 16
SLOW_SECONDS = 2.0

Reconcile = Callable[[str], Awaitable[float | None]]
"""Returns the seconds after which it wants to run again, if any."""


class WorkQueue:
    def __init__(
        self,
        name: str,
        reconcile: Reconcile,
        at_once: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._turns = asyncio.Semaphore(at_once or sys.maxsize)
        self._places = asyncio.Semaphore(BUSY_AT_ONCE)
        self._timeout = timeout
        self._name = name
        self._reconcile = reconcile
        self._started = asyncio.Event()
        self._closed = False
        self._pending: set[str] = set()
        self._workers: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def add(self, key: str) -> None:
        if self._closed:
            return
        self._pending.add(key)
        if key not in self._workers:
            self._workers[key] = asyncio.create_task(self._work(key))

    async def run(self, after: Iterable[asyncio.Event] = ()) -> None:
        """Keys added earlier wait for those events, so that no pass sees a half-filled cache."""
        try:
            for event in after:
                await event.wait()
            self._started.set()
            await asyncio.Future()
        finally:
            self._closed = True
            for worker in self._workers.values():
                worker.cancel()

    async def _work(self, key: str) -> None:
        await self._started.wait()
        structlog.contextvars.bind_contextvars(controller=self._name, object=key)
        try:
            while key in self._pending:
                async with self._turns, self._place():
                    self._pending.remove(key)
                    if timer := self._timers.pop(key, None):
                        timer.cancel()
                    delay = await self._run_pass(key)
                if delay is not None:
                    self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
        finally:
            del self._workers[key]

    @asynccontextmanager
    async def _place(self) -> AsyncIterator[None]:
        await self._places.acquire()
        with ExitStack() as held:
            held.callback(self._places.release)
            held.callback(asyncio.get_running_loop().call_later(SLOW_SECONDS, held.close).cancel)
            yield

    async def _run_pass(self, key: str) -> float | None:
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                delay = await self._reconcile(key)
        except Exception as error:
            if isinstance(error, TimeoutError):
                log.warning("pass timed out")
            elif not isinstance(error, HangarError):
                log.exception("pass crashed")
            elif not (isinstance(error, ApiError) and error.code in (404, 409)):
                log.warning("pass failed", cause=str(error))
            PASSES.labels(self._name, "error").inc()
            self._failures[key] = failures = min(self._failures.get(key, 0) + 1, 8)
            return 0.025 * 2.0**failures
        finally:
            DURATION.labels(self._name).observe(time.monotonic() - began)
        PASSES.labels(self._name, "success").inc()
        self._failures.pop(key, None)
        return delay
