"""Gets the binaries for Workloads that were asked for without the command line."""

import asyncio
import sys
import time
from collections.abc import Callable, Sequence
from subprocess import DEVNULL, PIPE

from hangar._binaries.cache import Cache
from hangar._supervisor.launch import PYTHON_MODULE
from hangar._support.errors import BadInput, NotReady, Stalled, Waiting
from hangar._workload import Tool

_MAX_PATIENCE_SECONDS = 1800


class _Fetch:
    """In a process of its own, which keeps the downloader out of the manager's memory."""

    def __init__(self, version: str, names: Sequence[str], on_done: Callable[[], None]) -> None:
        self.failures = 0
        self.outcome: NotReady = Waiting("Fetching", f"Fetching {', '.join(names)} {version}.")
        self.expires = float("inf")
        self._task = asyncio.create_task(self._run(version, names))
        self.add_listener(on_done)

    def add_listener(self, on_done: Callable[[], None]) -> None:
        if not self._task.done():
            self._task.add_done_callback(lambda _: on_done())

    async def _run(self, version: str, names: Sequence[str]) -> None:
        arguments = ["hangar", "tools", "fetch", "--quiet", f"--version={version}", *names]
        process = await asyncio.create_subprocess_exec(
            sys.executable, *PYTHON_MODULE, *arguments, stdout=DEVNULL, stderr=PIPE
        )
        _, complaint = await process.communicate()
        patience = 0
        if process.returncode:
            message = complaint.decode(errors="replace").strip().removeprefix("Error: ")
            unknown = process.returncode == BadInput.exit_status
            # A build downloads its compiler at each attempt.
            patience = min((60 if unknown else 10) * 2**self.failures, _MAX_PATIENCE_SECONDS)
            self.failures += 1
            reason = "UnknownVersion" if unknown else "FetchFailed"
            self.outcome = Stalled(reason, message or "The fetch was killed.", retry_after=2)
        self.expires = time.monotonic() + patience


class Binaries:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._fetches: dict[str, _Fetch] = {}

    def path(self, tool: Tool) -> str:
        return str(self._cache.path(tool.name, tool.version))

    def require(self, tools: Sequence[Tool], on_done: Callable[[], None]) -> None:
        """Raise NotReady until all are cached."""
        missing = [tool for tool in tools if not self._cache.has(tool.name, tool.version)]
        if not missing:
            return
        version = missing[0].version
        fetch = self._fetches.get(version)
        if fetch and time.monotonic() < fetch.expires:
            fetch.add_listener(on_done)
        else:
            previous = fetch
            names = [tool.name for tool in missing if tool.version == version]
            fetch = self._fetches[version] = _Fetch(version, names, on_done)
            if previous and isinstance(previous.outcome, Stalled):
                fetch.outcome = previous.outcome  # It stands until the new attempt says more.
                fetch.failures = previous.failures
        raise fetch.outcome.with_traceback(None)
