"""Enforces NetworkPolicies in one node, and lets its new pods start once they are covered."""

import asyncio
import os
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path

from hangar._helper import commands, rootfs, rules
from hangar._helper.machine import Machine
from hangar._local_cluster import ISOLATED_NAMESPACES, SANDBOXES, NodePolicy, Policies, Sandbox


class Enforcer:
    def __init__(self, machine: Machine, root: Path, on_change: Callable[[], None]) -> None:
        self.sandboxes: tuple[Sandbox, ...] = ()
        self._machine = machine
        self._root = root
        self._on_change = on_change
        self._in_force: NodePolicy | None = None
        self._pipe: int | None = None

    def enforce(self, policies: Policies, own: NodePolicy) -> None:
        listing = rootfs.within(self._root, ISOLATED_NAMESPACES)
        if not (policies.namespaces or listing.exists()):
            return
        # It outlasts the boot, so that no pod of the next one is quicker than its rules.
        rootfs.write(self._root, ISOLATED_NAMESPACES, "\n".join([*policies.namespaces, ""]))
        if pid := self._machine.pid:
            if own != self._in_force:
                commands.run("nft", "-f", "-", text=rules.for_policy(own), network_of=pid)
                self._in_force = own
            self._listen()
        if not policies.namespaces:
            listing.unlink()

    def release(self, covered: Container[str]) -> None:
        """With rules that the manager has just sent, and so that know of this boot."""
        if self._pipe is not None and self._machine.pid:
            (self._directory / "current").touch()
            for sandbox in self.sandboxes:
                if sandbox.id in covered:
                    (self._directory / f"{sandbox.id}.waiting").unlink(missing_ok=True)

    def close(self) -> None:
        """The boot has ended."""
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
        self.sandboxes, self._in_force, self._pipe = (), None, None

    @property
    def _directory(self) -> Path:
        return self._machine.path(SANDBOXES)

    def _listen(self) -> None:
        if self._pipe is None:
            self._directory.mkdir(exist_ok=True)
            os.mkfifo(draft := self._directory / f"changed.{os.getpid()}")
            self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
            draft.replace(self._directory / "changed")
            asyncio.get_running_loop().add_reader(self._pipe, self._read)
            self._read()

    def _read(self) -> None:
        assert self._pipe is not None
        with suppress(BlockingIOError):
            os.read(self._pipe, 2**16)
        found = []
        with suppress(OSError):  # The node has just ended.
            for record in sorted(self._directory.glob("*.pod")):
                with suppress(FileNotFoundError):
                    pod_uid, *addresses = record.read_text().split()
                    found.append(Sandbox(record.stem, pod_uid, tuple(addresses)))
        self.sandboxes = tuple(found)
        self._on_change()
