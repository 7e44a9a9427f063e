"""The helper of one home. It listens to that home's owner alone, and needs no hub."""

import asyncio
import base64
import os
import re
import shutil
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from ipaddress import IPv4Network
from pathlib import Path
from typing import Any

import msgspec

from hangar import __version__
from hangar._helper import cluster, forwarding, places, subnets
from hangar._helper.account import Account
from hangar._helper.cluster import ClusterRunner
from hangar._local_cluster import Cluster, Policies, family_of
from hangar._support import daemon, rpc
from hangar._support.errors import HangarError, Stalled
from hangar._support.files import write_private
from hangar._support.home import Home

_IDLE_SECONDS = 600
_METHODS = (
    *("hello", "watch", "statuses", "reserve", "apply", "stop", "erase", "erase_node"),
    *("enforce", "route_load_balancers"),
    *("make_volume", "erase_volume", "leave", "shutdown", "purge"),
    *("save_disks", "switch_off", "restore_disks", "erase_saved_disks"),
    *("read_volumes", "stage_volumes", "restore_volumes"),
)


def _elsewhere(disks: Path, place: Path) -> Stalled:
    return Stalled(
        "DisksElsewhere",
        "The nodes' disks belong to a home at another path. If this one is a copy, delete the "
        f"NodeSet. If it was moved, run as root: mkdir -p {place} && mv {disks} {place}",
        retry_after=2,
    )


class Helper:
    def __init__(self, home: Home, account: Account) -> None:
        self._home = home
        self._account = account
        self._disks = places.disks_of(home)
        self._clusters: dict[str, ClusterRunner] = {}
        self._watchers: set[asyncio.Event] = set()
        self._done = daemon.termination()
        self._closing = False
        self._needed_at = time.monotonic()

    async def listen(self) -> None:
        for record in self._disks.glob(f"*/{cluster.RECORD}"):
            self._load(record.parent.name)
        await rpc.serve(self._home.helper_socket, {name: getattr(self, name) for name in _METHODS})
        os.chown(self._home.helper_socket, *self._account)

    async def run(self) -> None:
        socket = self._home.helper_socket
        ours = socket.stat()
        while not self._done.is_set():
            if not (socket.exists() and os.path.samestat(socket.stat(), ours)):
                await self._stop_all()  # The home is gone, and nothing else could stop them.
                return
            if not self._clusters and time.monotonic() - self._needed_at > _IDLE_SECONDS:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._done.wait(), 2)

    async def hello(self) -> str:
        if self._closing:
            await asyncio.Future()
        self._needed_at = time.monotonic()
        return __version__

    async def statuses(self) -> Any:
        """With a time, as an answer and the watch can overtake each other."""
        statuses = {name: runner.status() for name, runner in self._clusters.items()}
        return time.monotonic_ns(), msgspec.to_builtins(statuses)

    async def watch(self) -> AsyncIterator[Any]:
        self._watchers.add(wake := asyncio.Event())
        try:
            while True:
                wake.clear()
                yield await self.statuses()
                await wake.wait()
        finally:
            self._watchers.remove(wake)

    async def reserve(
        self, id: str, owner: str, subnet: str | None, former: str | None, ranges: list[str]
    ) -> Any:
        """Give a cluster a subnet, for as long as it has disks."""
        if not re.fullmatch("[-0-9a-f]{8,36}", id):
            raise HangarError(f"{id!r} cannot identify a cluster")
        if id not in self._clusters and (self._disks / id / cluster.RECORD).exists():
            self._load(id)
        if id not in self._clusters:
            with forwarding.among_homes():
                taken = subnets.routed()
                taken |= {
                    IPv4Network(r): f"its own range {r}" for r in ranges if family_of(r) == 4
                }
                for path in places.DISKS.glob(f"*/*/{cluster.RECORD}"):
                    if path.parent.name == id:
                        raise _elsewhere(path.parent, self._disks)
                    other = msgspec.json.decode(path.read_bytes(), type=cluster.Record)
                    taken[IPv4Network(other.subnet)] = f"the subnet of {other.owner}"
                if former and not subnets.clash(IPv4Network(former), taken):
                    subnet = former
                record = cluster.Record(owner, subnets.choose(subnet, taken))
                self._disks.mkdir(parents=True, exist_ok=True)
                write_private(self._disks / id / cluster.RECORD, msgspec.json.encode(record))
            self._load(id)
        return await self.statuses()

    async def apply(self, id: str, wanted: Any) -> Any:
        self._cluster(id).want(msgspec.convert(wanted, Cluster))
        return await self.statuses()

    async def enforce(self, id: str, policies: Any) -> Any:
        self._cluster(id).enforce(msgspec.convert(policies, Policies))
        return await self.statuses()

    async def route_load_balancers(self, id: str, numbers: dict[str, int]) -> Any:
        self._cluster(id).route_load_balancers(numbers)
        return await self.statuses()

    async def stop(self, id: str) -> Any:
        self._cluster(id).want(None)
        return await self.statuses()

    async def erase(self, id: str) -> Any:
        await self._erase(id)
        if not self._clusters:
            # Root is not kept for longer than it is needed. The answer goes out first.
            self._closing = True
            asyncio.get_running_loop().call_later(0.02, self._done.set)
        return await self.statuses()

    async def erase_node(self, id: str, name: str) -> Any:
        await self._cluster(id).erase_node(name)
        return await self.statuses()

    async def make_volume(self, id: str, node: str, name: str) -> Any:
        directory = self._cluster(id).nodes[node].volume(name)
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o777)  # Pods run as any user.
        return await self.statuses()

    async def erase_volume(self, id: str, node: str, name: str) -> Any:
        runner = self._cluster(id).nodes.get(node)
        if runner and runner.volume(name).exists():
            await asyncio.to_thread(shutil.rmtree, runner.volume(name))
        return await self.statuses()

    async def save_disks(self, id: str, uid: str) -> Any:
        async with self._cluster(id).undisturbed() as copies:
            await copies.save(uid)
        return await self.statuses()

    async def switch_off(self, id: str, uid: str) -> Any:
        await self._cluster(id).switch_off(uid)
        return await self.statuses()

    async def restore_disks(self, id: str, uid: str) -> Any:
        await self._cluster(id).restore(uid)
        return await self.statuses()

    async def erase_saved_disks(self, id: str, uid: str) -> Any:
        async with self._cluster(id).undisturbed() as copies:
            await copies.erase(uid)
        return await self.statuses()

    async def read_volumes(self, id: str) -> AsyncIterator[str]:
        """A tar archive in parts, and then an empty one."""
        async with self._cluster(id).undisturbed() as copies:
            copy = await copies.copy_volumes()
        async with aclosing(copies.pack(copy)) as chunks:
            async for chunk in chunks:
                yield base64.b64encode(chunk).decode()
        yield ""

    async def stage_volumes(self, id: str, offset: int, content: str) -> Any:
        self._cluster(id).copies.stage(offset, base64.b64decode(content))
        return await self.statuses()

    async def restore_volumes(self, id: str) -> Any:
        async with self._cluster(id).undisturbed() as copies:
            await copies.restore_volumes()
        return await self.statuses()

    async def leave(self) -> None:
        """The nodes run on. Like the next two, this call ends with the process."""
        self._closing = True
        self._done.set()
        await asyncio.Future()

    async def shutdown(self) -> None:
        await self._stop_all()
        await self.leave()

    async def purge(self) -> None:
        for name in list(self._clusters):
            await self._erase(name)
        shutil.rmtree(self._disks, ignore_errors=True)
        places.remove_if_empty(places.DISKS, places.DISKS.parent)
        await self.leave()

    async def _stop_all(self) -> None:
        await asyncio.gather(*(runner.stop() for runner in self._clusters.values()))

    async def _erase(self, id: str) -> None:
        if id in self._clusters:
            await self._clusters[id].erase()
            self._clusters.pop(id, None)
        with forwarding.among_homes():
            places.remove_if_empty(self._disks, places.DISKS, places.DISKS.parent)
        self._publish()

    def _cluster(self, id: str) -> ClusterRunner:
        if id not in self._clusters:
            raise HangarError(f"there is no cluster {id}")
        return self._clusters[id]

    def _load(self, id: str) -> None:
        self._clusters[id] = ClusterRunner(self._disks / id, self._account, self._publish)

    def _publish(self) -> None:
        for wake in self._watchers:
            wake.set()
