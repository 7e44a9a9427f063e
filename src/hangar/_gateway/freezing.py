"""Suspends the processes behind some listeners until the next client.

The gateway sends the signals itself, so that no client can slip in between its count and the stop,
and so that a client waits for no other process.
"""

import asyncio
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from hangar._gateway.forwarder import Forwarder

HEAD_START_SECONDS = 0.1
"""For the process that serves. The others all have timers that are overdue."""


def _send(handle: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(handle, number)


@contextmanager
def frozen(forwarders: Sequence[Forwarder], pids: Sequence[int]) -> Iterator[asyncio.Event]:
    """The first process is the one that serves. The event is set once a client has thawed it."""
    thawed = asyncio.Event()
    handles: list[int] = []

    def thaw() -> None:
        _send(handles[0], signal.SIGCONT)
        thawed.set()
        for forwarder in forwarders:
            if forwarder.thaw is thaw:
                forwarder.thaw = None

    with ExitStack() as stack:
        for pid in pids:
            handles.append(handle := os.pidfd_open(pid))
            stack.callback(os.close, handle)
            stack.callback(_send, handle, signal.SIGCONT)
        stack.callback(thaw)
        for forwarder in forwarders:
            forwarder.thaw = thaw
        for handle in reversed(handles):
            _send(handle, signal.SIGSTOP)
        yield thawed
