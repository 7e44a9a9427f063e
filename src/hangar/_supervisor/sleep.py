"""Putting idle Workloads to sleep, and waking a few at a time."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping

from hangar._supervisor.router import Router
from hangar._supervisor.workload import WorkloadRunner
from hangar._support.limiter import Limiter

WAKES_AT_ONCE = max(os.cpu_count() or 1, 2)
_WAKE_SECONDS = 30
"""After this, one that does not come up holds up no other."""


def _could_set_asleep(runner: WorkloadRunner, asleep: bool) -> bool:
    try:
        runner.set_asleep(asleep)
    except OSError as error:
        logging.warning("%s: %s; trying again", runner.name, error)
        return False
    return True


class Sleep:
    def __init__(self, runners: Mapping[str, WorkloadRunner], router: Router) -> None:
        self._runners = runners
        self._router = router
        self._limiter = Limiter(WAKES_AT_ONCE)
        self._waking: dict[str, asyncio.Task[None]] = {}
        self._dozing: dict[str, tuple[float, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        try:
            async for name in self._router.demands():
                self._wake(name)
        finally:
            for task in [*self._waking.values(), *(task for _, task in self._dozing.values())]:
                task.cancel()

    def heed(self, name: str) -> None:
        """Call when a Workload has changed."""
        runner = self._runners.get(name)
        seconds = runner and runner.record.served.sleep_after
        if runner and runner.record.asleep:
            if not seconds:
                self._wake(name)
            seconds = None
        if name in self._dozing and self._dozing[name][0] != seconds:
            self._dozing.pop(name)[1].cancel()
        if runner and seconds and name not in self._dozing:
            self._dozing[name] = seconds, asyncio.create_task(self._doze(runner, seconds))

    async def _doze(self, runner: WorkloadRunner, seconds: float) -> None:
        while True:
            status, left = runner.status(), min(seconds, 1)
            if status.desired and status.rolled_out:
                left = await self._router.doze(runner.name, seconds)
            if left <= 0:
                logging.info("%s: going to sleep", runner.name)
                left = 0 if _could_set_asleep(runner, True) else seconds
            await asyncio.sleep(max(left, 0.1))

    def _wake(self, name: str) -> None:
        runner = self._runners.get(name)
        if runner and runner.record.asleep and name not in self._waking:
            self._waking[name] = asyncio.create_task(self._wake_when_allowed(runner))

    async def _wake_when_allowed(self, runner: WorkloadRunner) -> None:
        try:
            async with self._limiter.slot(runner.name):
                if self._runners.get(runner.name) is not runner or not runner.record.asleep:
                    return
                logging.info("%s: waking", runner.name)
                while runner.record.asleep and not _could_set_asleep(runner, False):
                    await asyncio.sleep(1)
                    if self._runners.get(runner.name) is not runner:
                        return
                give_up = time.monotonic() + _WAKE_SECONDS
                while runner.desired and not runner.serves and time.monotonic() < give_up:
                    await asyncio.sleep(0.05)
                logging.info("%s: %s", runner.name, "awake" if runner.serves else "does not serve")
        finally:
            del self._waking[runner.name]
