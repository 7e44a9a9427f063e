"""One running process, whether we started it or found it."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from hangar._support.files import make_private_directory

STOP_SECONDS = 20


class Process:
    def __init__(self, pid: int, started_at: float, child: subprocess.Popen[bytes] | None) -> None:
        self.pid = pid
        self.started_at = started_at
        self.exited = asyncio.Event()
        self.exit_status: int | None = None
        """Negative for a signal. Unknown for an adopted process."""
        self._child = child
        self._handle = os.pidfd_open(pid)
        asyncio.get_running_loop().add_reader(self._handle, self._on_exit)

    @classmethod
    def start(
        cls, command: Sequence[str], env: Mapping[str, str], directory: Path, log: Path, now: float
    ) -> Self:
        # Straight to a file and in a session of its own: it must outlive the supervisor.
        make_private_directory(log.parent)
        with log.open("ab") as output:
            child = subprocess.Popen(
                command,
                env=env,
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return cls(child.pid, now, child)

    @classmethod
    def adopt(cls, pid: int) -> Self | None:
        try:
            return cls(pid, psutil.Process(pid).create_time(), None)
        except (ProcessLookupError, psutil.NoSuchProcess):
            return None

    def _on_exit(self) -> None:
        asyncio.get_running_loop().remove_reader(self._handle)
        os.close(self._handle)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)  # Whatever it started.
        if self._child:
            self.exit_status = self._child.wait()
        self.exited.set()

    def has_connection(self) -> bool:
        with suppress(psutil.Error):
            return any(one.raddr for one in psutil.Process(self.pid).net_connections("tcp"))
        return False

    def send(self, number: signal.Signals) -> None:
        if not self.exited.is_set():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._handle, number)

    async def stop(self) -> None:
        self.send(signal.SIGTERM)
        self.send(signal.SIGCONT)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.exited.wait(), STOP_SECONDS)
        self.send(signal.SIGKILL)
        await self.exited.wait()
