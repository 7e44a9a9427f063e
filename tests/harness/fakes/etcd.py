"""etcd's members as its administrator sees them. A cluster is known by its token."""

import asyncio
import zlib
from contextlib import AbstractAsyncContextManager
from types import SimpleNamespace

from hangar._storage.etcd.errors import EtcdError, EtcdUnreachable


def _id(text):
    return zlib.crc32(text.encode())


def _member(url, learner):
    return SimpleNamespace(ID=_id(url), name="", peerURLs=[url], isLearner=learner, size=2**20)


class FakeEtcd:
    def __init__(self, runtime, on_write):
        self.runtime, self.on_write = runtime, on_write
        self.clusters = {}
        self.defragmented = []
        self.defragmenting_fails = False
        self._started = {}
        """For each Workload, its cluster and its member."""
        runtime.on_start = self._start

    def _start(self, workload):
        (etcd,) = workload.template.components
        flags = dict(argument[2:].split("=", 1) for argument in etcd.args)
        token, url = (
            etcd.live_env["ETCD_INITIAL_CLUSTER_TOKEN"],
            flags["initial-advertise-peer-urls"],
        )
        founded = SimpleNamespace(id=_id(token), members=[_member(url, False)], leader=_id(url))
        cluster = self.clusters.setdefault(token, founded)
        for member in cluster.members:
            if member.peerURLs == [url]:
                member.name, member.version = flags["name"], etcd.tool.version
                self._started[workload.name] = cluster, member

    def running(self):
        return {
            name: self._started[name]
            for name, (workload, _) in self.runtime.running.items()
            if name in self._started and not self.runtime.failure_of(workload)
        }

    def elect(self, cluster):
        """The leader's ID, or 0 without quorum."""
        voters = [member.ID for member in cluster.members if not member.isLearner]
        present = [member.ID for _, member in self.running().values() if member.ID in voters]
        if 2 * len(present) <= len(voters):
            return 0
        cluster.leader = cluster.leader if cluster.leader in present else present[0]
        return cluster.leader

    def admin(self, endpoint, login):
        return _Admin(self, endpoint, login)


class _Admin(AbstractAsyncContextManager):
    def __init__(self, etcd, endpoint, login):
        self.endpoint, self.login, self._etcd = endpoint, login, etcd

    async def __aexit__(self, *_):
        pass

    async def close(self):
        pass

    async def _reach(self):
        await asyncio.sleep(0.001)
        name = self._etcd.runtime.name_at(int(self.endpoint.rpartition(":")[2]))
        if not (found := self._etcd.running().get(name)):
            raise EtcdUnreachable(self.endpoint, "it refuses the connection")
        return found

    async def status(self, seconds=None):
        cluster, member = await self._reach()
        return SimpleNamespace(
            header=SimpleNamespace(member_id=member.ID, cluster_id=cluster.id, revision=5),
            leader=self._etcd.elect(cluster),
            isLearner=member.isLearner,
            version=member.version,
            dbSize=member.size,
            dbSizeInUse=2**19,
            errors=[],
        )

    async def members(self, **_):
        return [SimpleNamespace(**vars(member)) for member in (await self._reach())[0].members]

    async def add(self, peer_urls, *, learner):
        cluster, _ = await self._reach()
        with self._etcd.on_write("member add"):
            cluster.members.append(_member(peer_urls[0], learner))

    async def promote(self, member_id):
        cluster, _ = await self._reach()
        with self._etcd.on_write("member promote"):
            next(one for one in cluster.members if member_id == one.ID).isLearner = False

    async def remove(self, member_id):
        cluster, _ = await self._reach()
        with self._etcd.on_write("member remove"):
            cluster.members = [one for one in cluster.members if member_id != one.ID]

    async def move_leader(self, member_id):
        (await self._reach())[0].leader = member_id

    async def defragment(self):
        _, member = await self._reach()
        if self._etcd.defragmenting_fails:
            raise EtcdError("no space left on device")
        with self._etcd.on_write("defragment"):
            member.size = 2**19
            self._etcd.defragmented.append(member.name)
