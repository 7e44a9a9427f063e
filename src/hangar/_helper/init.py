"""A node's first process. It keeps containerd and the kubelet running, and ends the node.

Once it has changed its root it cannot import, so everything is imported here.
"""

import encodings.idna  # noqa: F401
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from hangar._helper import cgroups, egress, linux, metrics_api, needs, rootfs
from hangar._helper.image_cache import mirror
from hangar._local_cluster import Boot
from hangar._support.errors import HangarError

STARTED = "run/hangar/started"
"""Holds the boot's ID and revision."""
FAILING = "run/hangar/failing"
"""Has a file named after each program that keeps exiting."""
CERTIFICATE = "var/lib/kubelet/pki/kubelet-client-current.pem"
NEXT_CERTIFICATE = "var/lib/kubelet/pki/kubelet-client-next.pem"
"""On SIGHUP, this link takes the other's place and the kubelet restarts."""
PROGRAMS = ("containerd", "kubelet")
GRACE_SECONDS = 10

_STABLE_SECONDS = 10
_SIGNALS = {signal.SIGCHLD, signal.SIGHUP, signal.SIGTERM}


class Launch(msgspec.Struct):
    name: str
    root: str
    boot: Boot
    boot_id: str
    cgroups: dict[str, str]
    egress_socket: str
    metrics_identity: bytes
    """A certificate and its key. The API server does not check it, as only it has the socket."""
    user: tuple[int, int]
    logs: dict[str, int]


class _Child:
    def __init__(
        self, name: str, body: Callable[[], object], may_start: Callable[[], bool] = lambda: True
    ) -> None:
        self.pid = 0
        self._body = body
        self._may_start = may_start
        self._mark = Path("/", FAILING, name)
        self._exits = 0
        self._since = 0.0

    def exited(self) -> None:
        self.pid, self._since, self._exits = 0, time.monotonic(), self._exits + 1
        if self._exits >= 3:
            self._mark.touch()

    def tend(self) -> float:
        """Returns how soon it needs tending again."""
        elapsed = time.monotonic() - self._since
        if self.pid and elapsed > _STABLE_SECONDS:
            self._exits = 0
            self._mark.unlink(missing_ok=True)
        elif not self.pid and elapsed > min(self._exits**2 / 10, 10) and self._may_start():
            self.pid, self._since = os.fork(), time.monotonic()
            if not self.pid:
                try:
                    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
                    self._body()
                finally:
                    os._exit(1)
        return _STABLE_SECONDS if self.pid else 0.03


def _children(launch: Launch, directories: dict[str, int]) -> list[_Child]:
    def as_the_user(name: str, body: Callable[[], object]) -> _Child:
        def run() -> None:
            os.dup2(launch.logs["containerd"], 2)
            os.fchdir(directories[name])
            os.environ.clear()
            os.environ.update(launch.boot.env)
            os.setgroups([])
            os.setgid(launch.user[1])
            os.setuid(launch.user[0])
            body()

        return _Child(name, run)

    def program(name: str, *arguments: str) -> Callable[[], None]:
        def execute() -> None:
            for stream in (1, 2):
                os.dup2(launch.logs[name], stream)
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.execvpe(name, [name, *arguments], launch.boot.env | {"PATH": needs.PATH})

        return execute

    def kubeadm_has_prepared() -> bool:
        needed = ("/var/lib/kubelet/kubeadm-flags.env", "/run/containerd/containerd.sock")
        return all(Path(path).exists() for path in needed)

    socket_name, tls = (
        Path(launch.egress_socket).name,
        metrics_api.tls_with(launch.metrics_identity),
    )
    return [
        _Child("kubelet", program("kubelet", *launch.boot.kubelet_args), kubeadm_has_prepared),
        _Child("containerd", program("containerd")),
        as_the_user("egress", lambda: egress.serve(socket_name, tls)),
        *[as_the_user("image-cache", mirror.serve)] * bool(launch.boot.image_cache),
    ]


def _reap() -> list[int]:
    ended = []
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


def _containers_that_listen() -> list[Path]:
    """The first process of each container, unless SIGTERM would mean nothing to it."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            status = (process / "status").read_text(errors="replace")
            if status.startswith("Name:\tcoredns\n"):
                continue  # It has nothing to save, and would take five seconds.
            caught = int(status.rpartition("SigCgt:")[2].split()[0], 16)
            if re.search(r"^NSpid:\t\d+\t1$", status, re.M) and caught >> (signal.SIGTERM - 1) & 1:
                found.append(process)
    return found


def _shut_down(kubelet: _Child) -> None:
    if kubelet.pid:
        os.kill(kubelet.pid, signal.SIGKILL)  # Or it would start them again.
    containers, deadline = _containers_that_listen(), time.monotonic() + GRACE_SECONDS
    for process in containers:
        with suppress(ProcessLookupError):
            os.kill(int(process.name), signal.SIGTERM)
    while any(process.exists() for process in containers) and time.monotonic() < deadline:
        _reap()
        time.sleep(0.02)


def _renew(kubelet: _Child) -> None:
    with suppress(OSError):
        Path("/", NEXT_CERTIFICATE).replace(Path("/", CERTIFICATE))
        if kubelet.pid:
            os.kill(kubelet.pid, signal.SIGKILL)


def _supervise(children: list[_Child]) -> None:
    while True:
        heard = signal.sigtimedwait(_SIGNALS, min(child.tend() for child in children))
        if heard and heard.si_signo == signal.SIGTERM:
            return _shut_down(children[0])
        if heard and heard.si_signo == signal.SIGHUP:
            _renew(children[0])
        ended = _reap()
        for child in children:
            if child.pid in ended:
                child.exited()


def _isolate(launch: Launch) -> None:
    cgroups.enter([Path(directory) for directory in launch.cgroups.values()])
    linux.unshare(
        linux.NEW_PID | linux.NEW_NETWORK | linux.NEW_UTS | linux.NEW_IPC | linux.NEW_CGROUP
    )
    if os.fork():
        os._exit(0)
    sys.stdin.readline()  # The helper has seen our parent end.
    socket.sethostname(launch.name)
    rootfs.enter(Path(launch.root), launch.boot, launch.cgroups, launch.boot_id)
    cgroups.make_room()


def main() -> None:
    """Prints an empty line once it is isolated, or else what went wrong."""
    launch = msgspec.json.decode(sys.stdin.readline(), type=Launch)
    os.umask(0o022)
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    for log in launch.logs.values():
        os.set_inheritable(log, False)
    lent = {
        "egress": str(Path(launch.egress_socket).parent),
        "image-cache": launch.boot.image_cache,
    }
    directories = {name: os.open(path, os.O_RDONLY) for name, path in lent.items() if path}
    try:
        _isolate(launch)
    except (HangarError, OSError) as error:
        print(error, flush=True)
        return
    print(flush=True)
    # If the helper died before it connected the network, its successor starts afresh.
    if sys.stdin.readline():
        Path("/", FAILING).mkdir()
        rootfs.write(Path("/"), STARTED, f"{launch.boot_id} {launch.boot.revision}")
        _supervise(_children(launch, directories))


if __name__ == "__main__":
    main()
    os._exit(0)
