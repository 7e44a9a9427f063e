"""Keeps one cluster's network and nodes as the manager last described them."""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hangar._helper import places
from hangar._helper.account import Account
from hangar._helper.copies import Copies
from hangar._helper.network import Network
from hangar._helper.node import NodeRunner
from hangar._local_cluster import (
    RUN,
    Cluster,
    ClusterStatus,
    NodePolicy,
    Policies,
    Subnet,
    egress_socket,
)
from hangar._support.errors import HangarError
from hangar._support.files import write_private
from hangar._support.tasks import together

RECORD = "cluster.json"
_MEND_SECONDS = 10
_RETRY_SECONDS = 1
_OFF_SECONDS = 120
"""After that, the reset for which nodes were switched off counts as abandoned."""


class Record(msgspec.Struct):
    owner: str
    subnet: str


class ClusterRunner:
    def __init__(self, directory: Path, account: Account, on_change: Callable[[], None]) -> None:
        self.id = directory.name
        self.record = msgspec.json.decode((directory / RECORD).read_bytes(), type=Record)
        self._directory = directory
        self._run = RUN / self.id
        self._account = account
        self._on_change = on_change
        self._network = Network(self.id, Subnet(self.record.subnet))
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()
        self._applied: Cluster | None = None
        self._failure: str | None = None
        self._refusal: str | None = None
        self._wanted: Cluster | None = None
        self._policies: Policies | None = None
        self._load_balancers: dict[str, int] | None = None
        self._off_until = 0.0
        self.nodes: dict[str, NodeRunner] = {}
        self.copies = Copies(directory, self.nodes)
        for record in directory.glob("nodes/*/node.json"):
            self._add(record.parent).machine.adopt()
        if (wanted := self._run / "wanted.json").exists():
            self._wanted = msgspec.json.decode(wanted.read_bytes(), type=Cluster)
        self._task = asyncio.create_task(self._keep_converging())

    def status(self) -> ClusterStatus:
        return ClusterStatus(
            owner=self.record.owner,
            subnet=self.record.subnet,
            applied=self._applied.revision if self._applied else "",
            stopped=not (self._wanted or self._run.exists()),
            nodes={name: node.status() for name, node in self.nodes.items()},
            failure=self._failure,
            refusal=self._refusal,
            saved=self.copies.saved,
        )

    @asynccontextmanager
    async def undisturbed(self) -> AsyncIterator[Copies]:
        """Afterwards, the nodes that are wanted start again."""
        try:
            async with self._turn:
                yield self.copies
        finally:
            self._changed.set()

    async def switch_off(self, uid: str) -> None:
        """The nodes of that checkpoint, until `restore`."""
        async with self.undisturbed() as copies:
            await copies.switch_off(uid)
            self._off_until = time.monotonic() + _OFF_SECONDS

    async def restore(self, uid: str) -> None:
        async with self.undisturbed() as copies:
            self._off_until = 0.0
            await copies.restore(uid)

    def want(self, cluster: Cluster | None) -> None:
        """Without a description, the nodes stop."""
        if cluster:
            self._make_run_directory()
            if cluster != self._wanted:
                self._failure = self._refusal = None
                for node in self.nodes.values():
                    node.start_failure = None
            write_private(self._run / "wanted.json", msgspec.json.encode(cluster))
        else:
            (self._run / "wanted.json").unlink(missing_ok=True)
        self._wanted = cluster
        self._changed.set()

    def enforce(self, policies: Policies) -> None:
        self._policies = policies
        try:
            self._load_rules(policies)
        except HangarError:
            self._changed.set()  # If it fails there too, the status says so.
            raise
        for node in self.nodes.values():
            node.enforcer.release(policies.sandboxes)

    def route_load_balancers(self, numbers: dict[str, int]) -> None:
        self._load_balancers = numbers
        if self._applied:
            self._network.route_load_balancers(numbers, self._applied)

    async def stop(self) -> None:
        self.want(None)
        async with self._turn:
            await self._stop()

    async def erase_node(self, name: str) -> None:
        async with self._turn:
            if self._wanted:
                others = tuple(node for node in self._wanted.nodes if node.name != name)
                self.want(replace(self._wanted, nodes=others))
            if name in self.nodes:
                await self.nodes[name].erase()
                del self.nodes[name]

    async def erase(self) -> None:
        for node in self.nodes.values():
            node.kill()  # Their pods have nothing left to save.
        await self.stop()
        for name in list(self.nodes):
            await self.erase_node(name)
        self._task.cancel()
        await self.copies.close()
        shutil.rmtree(self._directory)

    def _load_rules(self, policies: Policies) -> None:
        try:
            for node in self.nodes.values():
                node.enforcer.enforce(policies, policies.nodes.get(node.name, NodePolicy()))
        except (HangarError, OSError) as error:
            raise HangarError(f"NetworkPolicies cannot be enforced: {error}") from error

    def _make_run_directory(self) -> None:
        egress = egress_socket(self.id).parent
        egress.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.chown(egress, *self._account)

    def _add(self, disk: Path) -> NodeRunner:
        def on_change() -> None:
            if not runner.machine.pid:
                self._changed.set()
            self._on_change()

        runner = NodeRunner(self.id, disk, self._network, self._account, on_change)
        self.nodes[disk.name] = runner
        return runner

    async def _keep_converging(self) -> None:
        while True:
            self._changed.clear()
            try:
                async with self._turn:
                    if not self._wanted:
                        await self._stop()
                    elif time.monotonic() > self._off_until:
                        await self._converge(self._wanted)
                self._failure = None
            except Exception as error:
                if self._failure != str(error):
                    expected = isinstance(error, HangarError | OSError)
                    logging.warning("%s: %s", self.record.owner, error, exc_info=not expected)
                self._failure = str(error)
            self._on_change()
            with suppress(TimeoutError):
                unstarted = any(node.start_failure for node in self.nodes.values())
                troubled = self._wanted and (self._refusal or unstarted)
                patience = _RETRY_SECONDS if self._failure or troubled else _MEND_SECONDS
                await asyncio.wait_for(self._changed.wait(), patience)

    async def _converge(self, cluster: Cluster) -> None:
        self._refusal = self._network.ensure(cluster)
        for node in cluster.nodes:
            if node.name not in self.nodes:
                NodeRunner.make_disk(disk := self._directory / "nodes" / node.name, node.number)
                self._add(disk)
        await together(self.nodes[node.name].converge(cluster, node) for node in cluster.nodes)
        if self._policies:
            self._load_rules(self._policies)
        if self._load_balancers or (self._load_balancers is not None and not self._applied):
            self._network.route_load_balancers(self._load_balancers or {}, cluster)
        self._applied = cluster

    async def _stop(self) -> None:
        self._applied = None
        if self._run.exists():
            await asyncio.gather(*(node.stop() for node in self.nodes.values()))
            self._network.remove()
            if not self._wanted:
                shutil.rmtree(self._run)
                places.remove_if_empty(RUN)
