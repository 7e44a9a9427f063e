"""Who gets the CPU first. A process yields it only in ways that its owner can undo."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

_NO_PRIORITY = os.sched_param(0)
_FAVOURED = -10


@cache
def _can_leave_idle() -> bool:
    """Anybody may enter the idle class, but leaving it takes a privilege."""

    def try_out() -> None:
        os.sched_setscheduler(0, os.SCHED_IDLE, _NO_PRIORITY)
        os.sched_setscheduler(0, os.SCHED_OTHER, _NO_PRIORITY)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(try_out).exception() is None


def _threads(pid: int) -> Iterator[int]:
    """With those that start meanwhile."""
    done: set[int] = set()
    while threads := {int(t.name) for t in Path(f"/proc/{pid}/task").iterdir()} - done:
        done |= threads
        yield from threads


def _set_groups_niceness(pid: int, niceness: int) -> None:
    """Where the kernel groups by session, a thread's own settings count only within the group."""
    with suppress(FileNotFoundError):
        Path(f"/proc/{pid}/autogroup").write_text(str(niceness))


def favour(pid: int) -> None:
    """Without the privilege, nothing changes."""
    with suppress(OSError):
        _set_groups_niceness(pid, _FAVOURED)
        for thread in _threads(pid):
            os.setpriority(os.PRIO_PROCESS, thread, _FAVOURED)


def set_yielding(pid: int, yielding: bool) -> None:
    """The class is the record, so a call that the kernel puts off is made up for by the next."""
    cpus, policy = sorted(os.sched_getaffinity(0)), os.sched_getscheduler(0)
    if yielding and _can_leave_idle():
        policy = os.SCHED_IDLE
    elif yielding:
        cpus, policy = cpus[len(cpus) // 2 :], os.SCHED_BATCH
    with suppress(OSError):
        if os.sched_getscheduler(pid) == policy:
            return
        _set_groups_niceness(pid, 19 if yielding else 0)
        for thread in _threads(pid):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cpus)
                os.sched_setscheduler(thread, policy, _NO_PRIORITY)
