"""One boot of one node: its first process, and what it holds on this machine."""

import asyncio
import json
import os
import signal
import socket
import sys
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import cache
from pathlib import Path

import msgspec

from hangar._helper import cgroups, init
from hangar._helper.account import Account
from hangar._local_cluster import METRICS_HOST, RUN, Boot, egress_socket
from hangar._supervisor.process import Process
from hangar._support.errors import HangarError
from hangar._support.files import write_private

_END_SECONDS = 30
_FREEZE_SECONDS = 10


def _is_first_in_its_namespace(pid: int) -> bool:
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
        return any(line.startswith("NSpid:") and line.endswith("\t1") for line in lines)
    return False


@cache
def _self_signed() -> bytes:
    from hangar._pki.certificates import Authority

    pair = Authority.create(METRICS_HOST).pair
    return pair.certificate + pair.key


class Machine:
    def __init__(self, cluster_id: str, name: str, root: Path) -> None:
        self.process: Process | None = None
        self.boot_id = self.revision = ""
        self._cluster_id = cluster_id
        self._name = name
        self._root = root
        # In /run, which a restart of this machine empties along with the cgroups.
        self._cgroup_record = RUN / cluster_id / f"{name}.cgroups"

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process and not self.process.exited.is_set() else None

    def path(self, inside: str) -> Path:
        """How we see a path of the running node, its own mounts included."""
        return Path(f"/proc/{self.pid}/root", inside.lstrip("/"))

    def adopt(self) -> None:
        if process := self._find():
            self.process = process
            cgroups.set_frozen(
                self._cgroups(), False
            )  # The last helper may have died in `frozen`.
            with suppress(OSError):
                self.boot_id, self.revision = self.path(init.STARTED).read_text().split()

    async def start(
        self, boot: Boot, account: Account, logs: dict[str, Path], connect: Callable[[int], None]
    ) -> None:
        places = cgroups.places(f"hangar-{self._cluster_id[:8]}-{self._name}")
        write_private(self._cgroup_record, json.dumps(list(places.values())).encode())
        cgroups.create(self._cgroups())
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        with closing(writer), ExitStack() as stack:
            descriptors = {name: account.open_log(path) for name, path in logs.items()}
            for descriptor in descriptors.values():
                stack.callback(os.close, descriptor)
            launch = init.Launch(
                name=self._name,
                root=str(self._root),
                boot=boot,
                boot_id=str(uuid.uuid4()),
                cgroups=places,
                egress_socket=str(egress_socket(self._cluster_id)),
                metrics_identity=_self_signed(),
                user=account,
                logs=descriptors,
            )
            with theirs:
                launcher = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-B", "-P", "-m", init.__name__),
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    pass_fds=list(descriptors.values()),
                    start_new_session=True,
                )
            writer.write(msgspec.json.encode(launch) + b"\n")
            await launcher.wait()
            writer.write(b"\n")
            complaint = await reader.readline()
            self.process = self._find()
            if complaint != b"\n" or not self.process:
                raise HangarError(complaint.decode(errors="replace").strip() or "it was killed")
            connect(self.process.pid)
            writer.write(b"\n")
        self.boot_id, self.revision = launch.boot_id, boot.revision

    async def stop(self) -> None:
        self.process = self.process or self._find()
        if self.process:
            await self.process.stop()
        self.process, self.boot_id, self.revision = None, "", ""
        try:
            async with asyncio.timeout(_END_SECONDS):
                while not cgroups.remove(self._cgroups()):
                    for pid in cgroups.members(self._cgroups()[0]):
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
                    await asyncio.sleep(0.02)
        except TimeoutError:
            raise HangarError(f"processes in {self._cgroups()[0]} do not end") from None
        self._cgroup_record.unlink(missing_ok=True)

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        """Nothing in the node runs meanwhile, so its files are all of one moment."""
        groups, deadline = self._cgroups() if self.pid else [], time.monotonic() + _FREEZE_SECONDS
        try:
            while groups and not cgroups.set_frozen(groups, True):
                if time.monotonic() > deadline:
                    raise HangarError(f"the processes of {self._name} cannot be frozen")
                await asyncio.sleep(0.005)
            yield
        finally:
            cgroups.set_frozen(groups, False)

    def _cgroups(self) -> list[Path]:
        record = self._cgroup_record
        return list(map(Path, json.loads(record.read_bytes()))) if record.exists() else []

    def _find(self) -> Process | None:
        members = [pid for directory in self._cgroups()[:1] for pid in cgroups.members(directory)]
        first = next(filter(_is_first_in_its_namespace, members), None)
        return Process.adopt(first) if first else None
