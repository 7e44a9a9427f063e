"""Keeps one node running, with its images, and joined to its cluster."""

import asyncio
import logging
import shutil
import signal
import socket
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec

from hangar._helper import commands, identity, init, linux, metrics_api, rootfs
from hangar._helper.account import Account
from hangar._helper.machine import Machine
from hangar._helper.network import Network, resolver_setting
from hangar._helper.policy import Enforcer
from hangar._local_cluster import (
    JOIN_CONFIG,
    VOLUMES,
    Boot,
    Cluster,
    Node,
    NodeStatus,
    egress_socket,
    family_of,
)
from hangar._supervisor import logs
from hangar._support.errors import HangarError
from hangar._support.files import make_private_directory, write_private

_RETRY_SECONDS = 3
_CTR = ("ctr", "--namespace=k8s.io")


class _Record(msgspec.Struct):
    number: int
    identity: str = ""
    images: list[str] = []
    files: list[str] = []


class NodeRunner:
    def __init__(
        self,
        cluster_id: str,
        disk: Path,
        network: Network,
        account: Account,
        on_change: Callable[[], None],
    ) -> None:
        self.name = disk.name
        self.start_failure: str | None = None
        self._disk = disk
        self.root = disk / "root"
        self.machine = Machine(cluster_id, self.name, self.root)
        self.enforcer = Enforcer(self.machine, self.root, on_change)
        self._cluster_id = cluster_id
        self._network = network
        self._account = account
        self._on_change = on_change
        self._record = msgspec.json.decode((disk / "node.json").read_bytes(), type=_Record)
        self._wanted: tuple[Cluster, Node] | None = None
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._resolves = False
        self._failures: dict[str, str] = {}
        self._failed_image: str | None = None

    @staticmethod
    def make_disk(disk: Path, number: int) -> None:
        write_private(disk / "node.json", msgspec.json.encode(_Record(number)))

    def status(self) -> NodeStatus:
        return NodeStatus(
            boot_id=self.machine.boot_id if self.machine.pid else "",
            boot_revision=self.machine.revision,
            joined=self._joined,
            issuer=self._issuer,
            images=tuple(self._record.images),
            resolves=self._resolves,
            serves=identity.has_serving_certificate(self.root),
            sandboxes=self.enforcer.sandboxes,
            wants_metrics=egress_socket(self._cluster_id).with_name(metrics_api.WANTED).exists(),
            failure=self.start_failure or next(iter(self._failures.values()), None),
            failed_image=None if self.start_failure else self._failed_image,
        )

    async def converge(self, cluster: Cluster, node: Node) -> None:
        """A failure is this node's alone, and holds up no other."""
        try:
            await self._converge(cluster, node)
            self.start_failure = None
        except (HangarError, OSError, ValueError) as error:
            self.start_failure, self._wanted = f"the start fails: {error}", None
            self._end_tending()

    async def _converge(self, cluster: Cluster, node: Node) -> None:
        changed, self._wanted = self._wanted != (cluster, node), (cluster, node)
        outdated = self.machine.revision != node.boot.revision
        broken = not (self.machine.pid and self.machine.revision)
        expired = (held := identity.certificate_of(self.root)) and held.expiry < time.time()
        # A node that cannot reach its cluster any more has nothing to wait for.
        estranged = expired or self._record.identity != node.boot.identity
        if broken or estranged or (outdated and node.may_restart):
            await self.stop()
            await self._start(cluster, node)
        if self._task and self._task.done():
            logging.error("%s was not tended", self.name, exc_info=self._task.exception())
            self._task = None
        if changed or not self._task:
            self._write_files(node.files)
            if pid := self.machine.pid:
                self._network.route(node.number, pid, cluster)
            self._task = self._task or asyncio.create_task(self._tend())
            self._changed.set()
        if self._joined and cluster.trusted:
            identity.trust(self.root, cluster.trusted)
        if (
            self._joined
            and node.renewal
            and node.renewal.issuer != self._issuer
            and self.machine.process
        ):
            identity.prepare(self.root, node.renewal)
            self.machine.process.send(signal.SIGHUP)

    def _end_tending(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = None

    async def stop(self) -> None:
        self._end_tending()
        self._resolves = False
        self._failures.clear()
        self._failed_image = None
        self.enforcer.close()
        await self.machine.stop()
        self._network.disconnect(self._record.number)

    def kill(self) -> None:
        if self.machine.process:
            self.machine.process.send(signal.SIGKILL)

    async def erase(self) -> None:
        await self.stop()
        if self.root.exists():
            await asyncio.to_thread(shutil.rmtree, self.root)
        shutil.rmtree(self._disk)

    @property
    def images(self) -> list[str]:
        """The archives that its containerd has imported."""
        return self._record.images

    @images.setter
    def images(self, paths: list[str]) -> None:
        self._record.images = paths
        self._save()

    def volume(self, name: str) -> Path:
        """Through the running node, where a mount may cover the directory."""
        if not self.machine.pid:
            raise HangarError(f"node {self.name} is not running")
        return self.machine.path(VOLUMES) / Path(name).name

    @property
    def _joined(self) -> bool:
        return identity.has_joined(self.root)

    @property
    def _issuer(self) -> str:
        return held.issuer if (held := identity.certificate_of(self.root)) else ""

    def _write_files(self, files: dict[str, str]) -> None:
        for path in set(self._record.files) - files.keys():
            rootfs.within(self.root, path).unlink(missing_ok=True)
        for path, content in files.items():
            rootfs.write(self.root, path, content, 0o755 if content.startswith("#!") else 0o644)
        if self._record.files != list(files):
            self._record.files = list(files)
            self._save()

    def _save(self) -> None:
        write_private(self._disk / "node.json", msgspec.json.encode(self._record))

    def _log(self, cluster: Cluster, program: str) -> Path:
        return Path(cluster.log_directory, f"{program}.{self.name}.log")

    def _forget_cluster(self, boot: Boot) -> None:
        identity.forget(self.root)
        self._record.identity = boot.identity
        self._save()

    async def _start(self, cluster: Cluster, node: Node) -> None:
        boot = node.boot
        if self._record.identity != boot.identity or not self._joined:
            self._forget_cluster(boot)
        self.root.mkdir(exist_ok=True)
        self.root.chmod(0o755)
        search = resolver_setting("search") if boot.dns_search is None else boot.dns_search
        resolver = f"nameserver {self._network.subnet.address(0)}\n"
        resolver += f"search {' '.join(search)}\n" * bool(search)
        rootfs.write(self.root, "/etc/resolv.conf", resolver)
        self._write_files(node.files)
        for mount in boot.mounts:
            self._account.make_directories(Path(mount.host_path))
        if boot.image_cache:
            with self._account.acting():
                make_private_directory(Path(boot.image_cache))
        logging.info("starting %s", self.name)
        await self.machine.start(
            boot,
            self._account,
            {program: self._log(cluster, program) for program in init.PROGRAMS},
            lambda pid: self._network.connect(node.number, pid, cluster),
        )

    async def _tend(self) -> None:
        process = self.machine.process
        assert process
        async with asyncio.TaskGroup() as tasks:
            chores = [
                tasks.create_task(chore) for chore in (self._equip(process.pid), self._observe())
            ]
            await process.exited.wait()
            for chore in chores:
                chore.cancel()
        logging.warning("%s has ended", self.name)
        self._on_change()

    async def _equip(self, pid: int) -> None:
        while not self.machine.path("run/containerd/containerd.sock").exists():
            await asyncio.sleep(0.02)
        while True:
            self._changed.clear()
            # Images first: a kubelet that misses one waits long before it looks again.
            for step in (self._import_images, self._join):
                try:
                    await step(pid)
                    self._failures.pop(step.__name__, None)
                except (HangarError, OSError) as error:
                    self._failures[step.__name__] = str(error)
                self._on_change()
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    self._changed.wait(), _RETRY_SECONDS if self._failures else None
                )

    async def _import_images(self, pid: int) -> None:
        assert self._wanted
        wanted, imported = self._wanted[0].images, self._record.images
        imported[:] = [path for path in imported if path in wanted]
        problem = failed = None
        for path in [path for path in wanted if path not in imported]:
            try:
                with Path(path).open("rb") as archive:
                    await commands.in_node(
                        pid, *_CTR, "images", "import", "-", stdin=archive.fileno()
                    )
            except (HangarError, OSError) as error:
                failed = failed or path
                problem = problem or f"cannot import {path}: {getattr(error, 'strerror', error)}"
            else:
                imported.append(path)
        self._save()
        self._failed_image = failed
        if problem:
            raise HangarError(problem)

    async def _join(self, pid: int) -> None:
        assert self._wanted
        if (config := self._wanted[1].join_config) and not self._joined:
            write_private(self.machine.path(JOIN_CONFIG), config.encode())
            # Preflight judges this machine and not the node, and loads kernel modules.
            try:
                await commands.in_node(
                    pid, "kubeadm", "join", f"--config={JOIN_CONFIG}", "--skip-phases=preflight"
                )
            except HangarError as error:
                raise HangarError(f"kubeadm join failed: {error}") from error
            self.machine.path(JOIN_CONFIG).unlink()

    async def _observe(self) -> None:
        seen = None
        while True:
            assert self._wanted
            cluster = self._wanted[0]
            for program in init.PROGRAMS:
                if self.machine.path(f"{init.FAILING}/{program}").exists():
                    cause = logs.last_words(self._log(cluster, program), 0)
                    self._failures[program] = f"{program} keeps exiting: {cause}"
                else:
                    self._failures.pop(program, None)
            if self._joined and cluster.dns_check and not self._resolves:
                self._resolves = await self._ask_dns(*cluster.dns_check)
            if seen != (seen := self.status()):
                self._on_change()
            settled = seen.joined and (seen.resolves or not cluster.dns_check)
            settled &= seen.serves or not self._wanted[1].requests_serving_certificate
            await asyncio.sleep(1 if settled else 0.05)

    async def _ask_dns(self, server: str, name: str) -> bool:
        labels = b"".join(bytes([len(label)]) + label for label in name.encode().split(b"."))
        question = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, 1, 1)
        loop = asyncio.get_running_loop()
        try:
            with linux.network_of(self.machine.pid or 0):
                family = socket.AF_INET6 if family_of(server) == 6 else socket.AF_INET
                asking = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
            with asking:
                asking.connect((server, 53))
                asking.send(question)
                answer = await asyncio.wait_for(loop.sock_recv(asking, 512), 0.15)
        except OSError:
            return False
        return len(answer) > 3 and answer[3] & 0xF == 0
