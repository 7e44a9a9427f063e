"""An event loop that skips to its next timer, so that a day passes in a moment."""

import asyncio
import selectors
import time
from datetime import UTC, datetime

from hangar._support import clock


class _Skipping(selectors.SelectSelector):
    seconds = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "everything waits, and no timer is set"
        self.seconds += max(timeout, 1e-6)
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, monkeypatch):
        self._skipping, began = _Skipping(), time.time()
        super().__init__(self._skipping)
        monkeypatch.setattr(time, "monotonic", self.time)
        monkeypatch.setattr(time, "time", lambda: began + self.time())
        monkeypatch.setattr(clock, "now", lambda: datetime.fromtimestamp(time.time(), UTC))

    def time(self):
        return self._skipping.seconds

    def skip(self, seconds):
        """As when a laptop has slept."""
        self._skipping.seconds += seconds

    def run_in_executor(self, executor, function, *arguments):
        """At once, as time would race ahead of a thread."""
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:  # noqa: BLE001
            future.set_exception(error)
        return future
