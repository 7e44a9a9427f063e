"""Keeps one component of one replica running, and knows whether it is ready."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from pathlib import Path

from hangar._supervisor import logs, priority
from hangar._supervisor.probe import Prober, Result
from hangar._supervisor.process import Process
from hangar._supervisor.starts import StartLimiter
from hangar._workload import ComponentStatus

STABLE_SECONDS = 30
MAX_BACK_OFF_SECONDS = 30
PROBE_SECONDS = 2
UNREADY_AFTER_FAILURES = 3
# Long, because a busy machine is far more common than a hung process.
KILL_AFTER_SECONDS = 90
KILL_STARTING_AFTER_SECONDS = 600
# An API server that gets no CPU for half a minute gives up.
YIELD_SECONDS = 15
WAITED_SECONDS = 5


def back_off(exits: int) -> float:
    """The pause after so many exits in a row."""
    return min(0.05 * 3.0 ** (min(exits, 10) - 1), MAX_BACK_OFF_SECONDS)


class ComponentRunner:
    def __init__(
        self,
        name: str,
        log: Path,
        *,
        launch: Callable[[], Process],
        readiness: Prober | None,
        liveness: Prober | None,
        after: asyncio.Event | None,
        on_change: Callable[[], None],
        startup: Prober | None = None,
        starts: StartLimiter | None = None,
    ) -> None:
        self.name = name
        self.log = log
        self.process: Process | None = None
        self.ready = asyncio.Event()
        self.answering = asyncio.Event()
        self.is_standby = False
        self._yields = False
        self._is_restarting = False
        self._suspensions = 0
        self._resumed_at = 0.0
        self._is_probed = asyncio.Event()
        self._is_probed.set()
        self._launch = launch
        self._readiness = readiness
        self._liveness = liveness
        self._startup = startup
        self._after = after
        self._starts = starts
        self._on_change = on_change
        self._task: asyncio.Task[None] | None = None
        self._exits = 0
        self._failures = 0
        self._last_words = ""
        self._failing_checks: str | None = None

    def status(self) -> ComponentStatus:
        failing = self._failures >= 2 and not self.ready.is_set()
        return ComponentStatus(
            name=self.name,
            ready=self.ready.is_set(),
            started_at=self.process.started_at if self.process else None,
            pid=self.process.pid if self.process else None,
            failure=self._last_words if failing else None,
            failing_checks=self._failing_checks,
        )

    async def adopt(self, pid: int) -> None:
        self.process = Process.adopt(pid)
        if self.process:
            self.process.send(signal.SIGCONT)
            if (result := await self._check_readiness()).passed:
                self._report(result)

    @contextmanager
    def unprobed(self) -> Iterator[None]:
        """For as long as the process may be suspended. Afterwards it runs, whoever has died."""
        self._suspensions += 1
        self._is_probed.clear()
        try:
            yield
        finally:
            self._suspensions -= 1
            if not self._suspensions:
                self._resumed_at = time.monotonic()
                self._is_probed.set()
                if self.process:
                    self.process.send(signal.SIGCONT)

    def start(self) -> None:
        self._task = self._task or asyncio.create_task(self._keep_running())

    def let_yield(self, yields: bool) -> None:
        self._yields = yields
        self._pace()

    def _pace(self) -> None:
        if process := self.process:
            is_young = time.time() - process.started_at < YIELD_SECONDS
            priority.set_yielding(process.pid, self._yields and is_young)

    def forgive(self) -> None:
        """Try again at once: somebody may have removed the cause of the failures."""
        self._exits = self._failures = 0
        if self._task and not self._task.cancelling() and not self.process:
            self._task.cancel()
            self._task = asyncio.create_task(self._keep_running())

    def restart(self) -> None:
        """It counts as ready meanwhile."""
        if self.process and self.ready.is_set():
            self._is_restarting = True
            self.process.send(signal.SIGTERM)
            self._on_change()

    def stop_restarting(self) -> None:
        if self._task:
            self._task.cancel()

    async def stop(self) -> None:
        self.stop_restarting()
        self.let_yield(False)
        if self.process:
            await self.process.stop()
        self.process = None
        self.ready.clear()

    async def _keep_running(self) -> None:
        while True:
            if self._after and not self.process:
                await self._after.wait()
            async with self._slot():
                await self._run_once()
            self.process = None
            if self._is_restarting:
                self._is_restarting = False
                continue
            self._exits += 1
            self._report(Result(False), force=True)
            await asyncio.sleep(back_off(self._exits))

    def _slot(self) -> AbstractAsyncContextManager[None]:
        if self.process or not self._starts:
            return nullcontext()
        return self._starts.slot(
            str(self.log), self.ready, urgent=not (self._failures or self._yields)
        )

    async def _run_once(self) -> None:
        log_offset = logs.size_of(self.log)
        try:
            self.process = process = self.process or self._launch()
        except (OSError, ValueError) as error:
            self._failures, self._last_words = self._failures + 1, str(error)
            return
        self._on_change()
        watcher = asyncio.create_task(self._watch_health(process))
        try:
            await process.exited.wait()
        finally:
            watcher.cancel()
            for prober in filter(None, (self._readiness, self._liveness, self._startup)):
                prober.disconnect()
        # A controller-manager gives up at a closed gate in the end. That is no failure.
        has_waited = self.ready.is_set() and time.time() - process.started_at > WAITED_SECONDS
        self._is_restarting |= self.is_standby and has_waited
        if self._is_restarting:
            return
        logging.warning("%s exited with status %s", self.log, process.exit_status)
        status = process.exit_status
        # Somebody killing a healthy process says nothing about its configuration.
        if status is not None and (status >= 0 or not self.ready.is_set()):
            self._failures += 1
            self._last_words = (
                f"killed by signal {-status} ({signal.strsignal(-status)})"
                if status < 0
                else logs.last_words(self.log, log_offset) or f"exit status {status}"
            )

    async def _check_readiness(self) -> Result:
        return await self._readiness.check() if self._readiness else Result(True, answered=True)

    async def _check_start(self, process: Process) -> Result:
        if self.is_standby:
            # At a closed gate, a scheduler serves no probe for 20 s. One that has got as far as
            # dialing it has accepted its flags.
            return Result(process.has_connection(), answered=True)
        return await (self._startup.check() if self._startup else self._check_readiness())

    async def _watch_health(self, process: Process) -> None:
        began = last_alive = time.monotonic()
        while not self.ready.is_set():
            self._pace()
            result = await self._check_start(process)
            self._report(result)
            if result.answered:
                last_alive = time.monotonic()
            self._kill_if_silent(process, last_alive, KILL_STARTING_AFTER_SECONDS)
            await asyncio.sleep(0.05 if time.monotonic() - began < 10 else 0.25)
        misses, began = 0, time.monotonic()
        while True:
            await asyncio.sleep(PROBE_SECONDS if not misses else PROBE_SECONDS / 4)
            await self._is_probed.wait()
            self._pace()
            result = await self._check_readiness()
            misses = 0 if result.passed else misses + 1
            if result.passed or misses >= UNREADY_AFTER_FAILURES:
                self._report(result)
            if result.passed and time.monotonic() - began > STABLE_SECONDS:
                self._exits = self._failures = 0
            if result.passed or not self._liveness or (await self._liveness.check()).passed:
                last_alive = time.monotonic()
            self._kill_if_silent(process, last_alive, KILL_AFTER_SECONDS)

    def _kill_if_silent(self, process: Process, last_alive: float, patience: float) -> None:
        silence = time.monotonic() - max(last_alive, self._resumed_at)
        if silence > patience and not self._suspensions:
            logging.warning("%s has stopped answering; killing it", self.log)
            process.send(signal.SIGKILL)

    def _report(self, result: Result, force: bool = False) -> None:
        (self.answering.set if result.answered else self.answering.clear)()
        if force or result[:2] != (self.ready.is_set(), self._failing_checks):
            self._failing_checks = result.failing_checks
            (self.ready.set if result.passed else self.ready.clear)()
            self._on_change()
