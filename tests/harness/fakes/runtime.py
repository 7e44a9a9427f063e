"""Runtimes whose replicas take a second to start, and a node helper with no nodes."""

import asyncio
import itertools
import time
from collections import defaultdict
from contextlib import asynccontextmanager

from msgspec.structs import replace

from hangar._binaries.catalog import release_of
from hangar._local_cluster import ClusterStatus
from hangar._runtime.base import ClaimStatus
from hangar._support.address import Address
from hangar._workload import (
    ComponentStatus,
    Exposure,
    Outcome,
    ReplicaStatus,
    Tool,
    WorkloadStatus,
)


class FakeFreezer:
    def __init__(self):
        self.frozen = {}
        self.used_at = defaultdict(float)
        self.clients = set()
        self.freezes = 0

    def use(self, name):
        self.used_at[name] = time.monotonic()
        self.thaw(name)

    def thaw(self, name):
        if name in self.frozen:
            self.frozen.pop(name).set()

    async def idle_seconds(self, name):
        return 0 if name in self.clients else time.monotonic() - self.used_at[name]

    async def freeze(self, name, idle, on_frozen):
        if await self.idle_seconds(name) >= idle:
            self.frozen[name], self.freezes = asyncio.Event(), self.freezes + 1
            on_frozen()
            try:
                await self.frozen[name].wait()
            finally:
                self.thaw(name)


class FakeRuntime:
    def __init__(self, on_write):
        self.listeners = []
        self.freezer = FakeFreezer()
        self.applied = {}
        self.running = {}
        """For each Workload: the one that its replicas have, and since when."""
        self.routes = {}
        self.asleep = set()
        self.starts = defaultdict(int)
        self.failure_of = lambda workload: None
        self.on_start = lambda workload: None
        self._on_write = on_write
        self._stopped = set()
        self._ports = defaultdict(itertools.count(20000).__next__)

    def name_at(self, port):
        return next(name for name, own in self._ports.items() if own == port)

    def workloads(self):
        return list(self.applied)

    def _desired(self, name):
        is_off = name not in self.applied or name in self._stopped | self.asleep
        return 0 if is_off else self.applied[name].replicas

    def status(self, name):
        wanted, replicas = self.applied.get(name), ()
        revision = wanted.template.revision if wanted else ""
        if name in self.running:
            workload, since = self.running[name]
            failure, address = self.failure_of(workload), Address("127.0.0.1", self._ports[name])
            parts = tuple(
                ComponentStatus(one.name, not failure, since, failure=failure)
                for one in workload.template.components
            )
            updated, served = workload.template.revision == revision, None if failure else address
            replicas = tuple(
                ReplicaStatus(index, updated, False, not failure, parts, served, ip=address.host)
                for index in range(workload.replicas)
            )
        route = self.routes[name].route if name in self.routes else None
        asleep = name in self.asleep
        return WorkloadStatus(
            self._desired(name), replicas, revision=revision, asleep=asleep, route=route
        )

    def _changed(self, name):
        asyncio.get_running_loop().call_later(1, self._converge, name)

    def _converge(self, name, restart=False):
        before, wanted = self.running.get(name, [None])[0], self.applied.get(name)
        if not self._desired(name):
            self.running.pop(name, None)
        elif (
            restart or not before or (wanted.strategy != "manual" and self._differs(name, before))
        ):
            self.running[name] = wanted, time.time()
            self.starts[name] += 1
            self.on_start(wanted)
        self.notify(name)

    def _differs(self, name, running):
        wanted = self.applied[name]
        return (wanted.template.revision, wanted.replicas) != (
            running.template.revision,
            running.replicas,
        )

    def notify(self, name):
        for listener in self.listeners:
            listener(name)

    def ignored(self, workload):
        return {}

    async def expose(self, name, asked):
        address = Address("127.0.0.1", self._ports[name])
        return Exposure(address, address, address, address.host)

    async def route(self, name, served):
        """Nobody calls, so one that may sleep does so at once."""
        self.routes[name] = served
        if bool(served.sleep_after) != (name in self.asleep):
            self.asleep ^= {name}
            self._changed(name)

    def would_roll(self, workload):
        return self.status(workload.name).roll_to(workload.template.revision)

    async def apply(self, workload):
        if self.applied.get(name := workload.name) != workload or name in self._stopped:
            with self._on_write(f"run {name.partition('.')[0]} {workload.replicas}"):
                running, since = self.running.get(name, (None, 0))
                if running and running.template.revision == workload.equivalent_revision:
                    self.running[name] = workload, since
                self.applied[name] = workload
                self._stopped.discard(name)
                self._changed(name)

    @asynccontextmanager
    async def reach(self, name):
        if self.freezer:
            self.freezer.thaw(name)
        yield Address("127.0.0.1", self._ports[name])

    def dial(self, name, replica, port):
        return self.reach(name)

    async def program(self, tool):
        return tool.name

    def dry_run(self):
        (twin := FakeRuntime(self._on_write))._ports = self._ports
        return twin

    async def rename(self, name, to):
        with self._on_write("rename"):
            for known in (self.applied, self._ports, self.running):
                if name in known:
                    known[to] = known.pop(name)
            self._changed(to)

    async def restart_component(self, name, component):
        self.starts[name, component] += 1

    async def stop(self, name):
        if self._desired(name):
            self._stopped.add(name)
            self._changed(name)

    async def remove(self, name):
        if self.applied.pop(name, None):
            self._changed(name)
        return name not in self.running


class FakeStatefulRuntime(FakeRuntime):
    def __init__(self, on_write):
        super().__init__(on_write)
        self.volumes = set()
        self.outcome_of = lambda task: Outcome(True, '{"revision": 7, "checksum": "sha256:0"}')
        self._tasks = {}

    def prepare(self, name, tools):
        pass

    async def reach(self, name, port=None):
        return Address("127.0.0.1", self._ports[name])

    async def expose(self, group):
        return await self.reach(group.name)

    async def locate(self, group, name, ports):
        return {port: await self.reach(f"{name}:{port}") for port in ports}

    async def keep_claim(self, claim):
        self.volumes.add("{namespace}/{name}".format_map(claim["metadata"]))
        return ClaimStatus()

    async def claims(self, namespace):
        return [key.partition("/")[2] for key in self.volumes if key.startswith(f"{namespace}/")]

    async def erase_claim(self, key):
        with self._on_write("erase claim"):
            self.volumes.discard(key)

    async def restart(self, name):
        self._converge(name, restart=True)

    async def run(self, task):
        if task.name not in self._tasks:
            with self._on_write("run task"):
                self._tasks[task.name] = time.time() + 1
                asyncio.get_running_loop().call_later(1.1, self.notify, task.name)
        return self.outcome_of(task) if time.time() > self._tasks[task.name] else None

    async def remove(self, name):
        self._tasks.pop(name, None)
        return await super().remove(name)


class FakeNodeHost:
    def __init__(self):
        self.listeners, self.clusters, self.planned, self.restored = [], {}, {}, []
        self.on_switching_off = lambda: None
        self.image_cache, self.policies, self.load_balancers = "/image-cache", None, None

    def check(self, *, ipvs):
        pass

    def coredns(self, owner, kubernetes_version, current):
        return Tool("coredns", release_of(kubernetes_version).coredns)

    async def enforce(self, cluster_id, policies):
        self.policies = policies

    async def route_load_balancers(self, cluster_id, numbers):
        self.load_balancers = numbers

    async def connect(self, *, start=True):
        return True

    def log_directory(self, owner):
        return "/logs"

    def programs(self, owner, tools):
        return {tool.name: f"/{tool.name}" for tool in tools}

    async def images(self, owner, tools):
        return []

    async def reserve(self, cluster_id, owner, subnet, former, ranges):
        return self.clusters.setdefault(cluster_id, ClusterStatus(owner, "10.213.0.0/24")).subnet

    async def apply(self, cluster_id, cluster):
        self.planned[cluster_id] = cluster

    async def stop(self, cluster_id):
        self.planned.pop(cluster_id, None)
        return True

    async def erase(self, cluster_id):
        await self.stop(cluster_id)
        self.clusters.pop(cluster_id, None)

    def erase_images(self, owner, paths=None):
        pass

    async def save_disks(self, cluster_id, uid):
        cluster = self.clusters[cluster_id]
        self.clusters[cluster_id] = replace(cluster, saved=(*cluster.saved, uid))

    async def switch_off(self, cluster_id, uid):
        self.on_switching_off()

    async def restore_disks(self, cluster_id, uid):
        self.restored.append(uid)

    async def erase_saved_disks(self, cluster_id, uid):
        cluster = self.clusters[cluster_id]
        self.clusters[cluster_id] = replace(cluster, saved=tuple({*cluster.saved} - {uid}))
