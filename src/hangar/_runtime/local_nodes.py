"""Runs nodes on this machine, by handing them to the root helper."""

import asyncio
import base64
import shutil
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import Any

import msgspec

from hangar._api import names
from hangar._binaries import defaults, images
from hangar._binaries.cache import Cache
from hangar._helper import launch, needs
from hangar._local_cluster import Cluster, ClusterStatus, Policies
from hangar._runtime import node_images
from hangar._runtime.binaries import Binaries
from hangar._support import rpc
from hangar._support.errors import HangarError, NotReady, Stalled, Waiting
from hangar._support.home import Home
from hangar._workload import Tool

# Each refusal by sudo is a line in the machine's security log.
_SUDO_SECONDS = 300
_ANSWER_SECONDS = 600


class LocalNodeHost:
    def __init__(self, home: Home, cache: Cache) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self.clusters: dict[str, ClusterStatus] = {}
        self.image_cache = str(home.image_cache)
        self._home = home
        self._cache = cache
        self._binaries = Binaries(cache)
        self._turn = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None
        self._refusal: tuple[float, Stalled] | None = None
        self._heard_at = 0
        self._sent: defaultdict[str, dict[str, object]] = defaultdict(dict)
        """By cluster and method, what this helper has been told."""

    def check(self, *, ipvs: bool) -> None:
        needs.check(ipvs=ipvs)

    async def connect(self, *, start: bool = True) -> bool:
        async with self._turn:
            if not await self._follow() and start:
                await self._launch()
                if not await self._follow():
                    raise _away()
            return self._following is not None

    def log_directory(self, owner: str) -> str:
        return str(self._home.logs / names.tenant_workload(owner))

    def programs(self, owner: str, tools: Sequence[Tool]) -> dict[str, str]:
        self._binaries.require(tools, lambda: self._announce(owner))
        return {tool.name: self._binaries.path(tool) for tool in tools}

    def coredns(self, owner: str, kubernetes_version: str, current: str) -> Tool:
        wanted = Tool("coredns", defaults.coredns(self._cache, kubernetes_version))
        try:
            self.programs(owner, [wanted])
        except NotReady as obstacle:
            if isinstance(obstacle, Stalled):
                defaults.note_missing_coredns(self._cache, wanted.version)
            if current and self._cache.has(wanted.name, current):
                return Tool(wanted.name, current)
            if defaults.coredns(self._cache, kubernetes_version) == wanted.version:
                raise
            return self.coredns(owner, kubernetes_version, current)
        return wanted

    async def images(self, owner: str, tools: Sequence[Tool]) -> list[str]:
        def build() -> list[str]:
            recipes = [node_images.pause(), *(node_images.of(tool, self._cache) for tool in tools)]
            return [str(images.build(self._cache, recipe)) for recipe in recipes]

        self.programs(owner, tools)
        try:
            return await asyncio.to_thread(build)
        except OSError as error:
            message = (
                f"Cannot build the nodes' images in {self._cache.root}: {error}. Correct that."
            )
            raise Stalled("ImageBuildFailed", message, retry_after=5) from error

    async def reserve(
        self,
        cluster_id: str,
        owner: str,
        subnet: str | None,
        former: str | None,
        ranges: list[str],
    ) -> str:
        if cluster_id not in self.clusters:
            await self._call(
                "reserve", id=cluster_id, owner=owner, subnet=subnet, former=former, ranges=ranges
            )
        return self.clusters[cluster_id].subnet

    async def apply(self, cluster_id: str, cluster: Cluster) -> None:
        await self._tell("apply", cluster_id, wanted=cluster)

    async def enforce(self, cluster_id: str, policies: Policies) -> None:
        await self._tell("enforce", cluster_id, policies=policies)

    async def route_load_balancers(self, cluster_id: str, numbers: dict[str, int]) -> None:
        await self._tell("route_load_balancers", cluster_id, numbers=numbers)

    async def stop(self, cluster_id: str) -> bool:
        if cluster_id in self.clusters and not self.clusters[cluster_id].stopped:
            self._sent.pop(cluster_id, None)
            await self._call("stop", id=cluster_id)
        return cluster_id not in self.clusters or self.clusters[cluster_id].stopped

    async def erase(self, cluster_id: str) -> None:
        self._sent.pop(cluster_id, None)
        if self._following:
            await self._call("erase", id=cluster_id)

    def erase_images(self, owner: str, paths: Sequence[str] | None = None) -> None:
        directory = self._home.images / names.tenant_workload(owner)
        if paths is None:
            shutil.rmtree(directory, ignore_errors=True)
        for path in map(Path, paths or ()):
            if path.parent == directory:
                path.unlink(missing_ok=True)

    async def erase_node(self, cluster_id: str, node: str) -> None:
        self._sent.pop(cluster_id, None)
        await self._call("erase_node", id=cluster_id, name=node)

    async def make_volume(self, cluster_id: str, node: str, name: str) -> None:
        await self._call("make_volume", id=cluster_id, node=node, name=name)

    async def erase_volume(self, cluster_id: str, node: str, name: str) -> None:
        await self._call("erase_volume", id=cluster_id, node=node, name=name)

    async def save_disks(self, cluster_id: str, uid: str) -> None:
        await self._call("save_disks", id=cluster_id, uid=uid)

    async def switch_off(self, cluster_id: str, uid: str) -> None:
        await self._call("switch_off", id=cluster_id, uid=uid)

    async def restore_disks(self, cluster_id: str, uid: str) -> None:
        await self._call("restore_disks", id=cluster_id, uid=uid)

    async def erase_saved_disks(self, cluster_id: str, uid: str) -> None:
        await self._call("erase_saved_disks", id=cluster_id, uid=uid)

    async def read_volumes(self, cluster_id: str) -> AsyncIterator[bytes]:
        async with aclosing(self._stream("read_volumes", id=cluster_id)) as parts:
            while part := await anext(parts):
                yield base64.b64decode(part)

    async def stage_volumes(self, cluster_id: str, offset: int, content: bytes) -> None:
        encoded = base64.b64encode(content).decode()
        await self._call("stage_volumes", id=cluster_id, offset=offset, content=encoded)

    async def restore_volumes(self, cluster_id: str) -> None:
        await self._call("restore_volumes", id=cluster_id)

    async def _launch(self) -> None:
        if self._refusal and time.monotonic() < self._refusal[0]:
            raise self._refusal[1].with_traceback(None)
        try:
            await asyncio.to_thread(launch.ensure, self._home, may_ask=False)
        except Stalled as refusal:
            self._refusal = (time.monotonic() + _SUDO_SECONDS, refusal)
            raise

    async def _follow(self) -> bool:
        if self._following:
            return True
        reports = rpc.stream(self._home.helper_socket, "watch")
        try:
            self._hear(await asyncio.wait_for(anext(reports), 30))
        except OSError:
            return False

        async def follow() -> None:
            with suppress(OSError):
                async with aclosing(reports):
                    async for report in reports:
                        self._hear(report)
            self._following = None
            self._sent.clear()
            self._hear((time.monotonic_ns(), {}))

        self._following = asyncio.create_task(follow())
        return True

    async def _tell(self, method: str, cluster_id: str, **state: object) -> None:
        if (sent := self._sent[cluster_id]).get(method) != state:
            sent.pop(method, None)
            await self._call(method, id=cluster_id, **msgspec.to_builtins(state))
            sent[method] = state

    async def _call(self, method: str, **arguments: object) -> None:
        async with aclosing(self._stream(method, **arguments)) as replies:
            self._hear(await anext(replies))

    async def _stream(self, method: str, **arguments: object) -> AsyncGenerator[Any, None]:
        try:
            async with aclosing(
                rpc.stream(self._home.helper_socket, method, **arguments)
            ) as replies:
                while True:
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        reply = await anext(replies)
                    yield reply
        except OSError as error:
            raise _away() from error
        except Stalled:
            raise
        except HangarError as error:
            message = f"The node helper failed: {error}. See `hangar logs --system nodes`."
            raise Stalled("HelperFailed", message, retry_after=2) from error

    def _hear(self, report: Any) -> None:
        moment, encoded = report
        if moment >= self._heard_at:
            self._heard_at, before = moment, self.clusters
            self.clusters = msgspec.convert(encoded, dict[str, ClusterStatus])
            for name, status in (before | self.clusters).items():
                if before.get(name) != self.clusters.get(name):
                    self._announce(status.owner)

    def _announce(self, owner: str) -> None:
        for listener in self.listeners:
            listener(owner)


def _away() -> Waiting:
    return Waiting("HelperAway", "Waiting for the node helper.", retry_after=0.2)
