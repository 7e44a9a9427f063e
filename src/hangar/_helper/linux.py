"""The system calls that Python 3.11 lacks."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

NEW_MOUNTS = 0x20000
NEW_CGROUP = 0x2000000
NEW_UTS = 0x4000000
NEW_IPC = 0x8000000
NEW_PID = 0x20000000
NEW_NETWORK = 0x40000000

READ_ONLY = 0x1
REMOUNT = 0x20
BIND = 0x1000
RECURSIVE = 0x4000
PRIVATE = 0x40000
SLAVE = 0x80000
SHARED = 0x100000

_OPEN_TREE, _MOVE_MOUNT = 428, 429  # The same on every architecture.
_CLONE_ALL, _FROM_DESCRIPTOR, _FOLLOW_LINKS, _DETACH, _HERE = 0x8001, 0x4, 0x10, 0x2, -100

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, subject: str | Path, *arguments: int | str | Path) -> int:
    converted = [ctypes.c_long(a) if isinstance(a, int) else os.fsencode(a) for a in arguments]
    result: int = getattr(_libc, function)(*converted)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(subject))
    return result


def unshare(flags: int) -> None:
    _call("unshare", "new namespaces", flags)


def use_files_as(user: int, group: int) -> None:
    """In this thread alone, unlike seteuid."""
    _libc.setfsgid(group)
    _libc.setfsuid(user)


def mount(source: str | Path, target: str | Path, kind: str, flags: int, data: str = "") -> None:
    _call("mount", target, source, target, kind, flags, data)


def copy_mounts(path: str | Path) -> int:
    """A detached copy of the tree at `path`, for `attach`."""
    return _call("syscall", path, _OPEN_TREE, _HERE, path, _CLONE_ALL | os.O_CLOEXEC)


def attach(tree: int, target: Path) -> None:
    flags = _FROM_DESCRIPTOR | _FOLLOW_LINKS
    _call("syscall", target, _MOVE_MOUNT, tree, "", _HERE, target, flags)
    os.close(tree)


def change_root(root: Path) -> None:
    """Leave the old root behind for good, so that the host can unmount what was in it."""
    os.chdir(root)
    _call("pivot_root", root, ".", ".")
    _call("umount2", root, ".", _DETACH)
    os.chdir("/")


@contextmanager
def network_of(pid: int) -> Iterator[None]:
    """Sockets made in here belong to the process's network. Do not await in it."""
    with ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(Path(f"/proc/{process}/ns/net").open("rb")).fileno()
            for process in ("thread-self", pid)
        )
        _call("setns", f"process {pid}", theirs, NEW_NETWORK)
        stack.callback(_call, "setns", "our network", ours, NEW_NETWORK)
        yield
