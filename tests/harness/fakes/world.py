"""The real manager, with all of its reconcilers, among fakes."""

import asyncio
import base64
import logging
import time
from contextlib import contextmanager
from logging.handlers import BufferingHandler

import pytest

from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._controller.manager import Manager
from hangar._controller.options import Options, Shard
from hangar._features.backup.archives import Archives
from hangar._features.etcd.plan.cluster import EtcdOptions
from hangar._features.routing.controller import Routing
from hangar._features.routing.plan import GatewayEndpoint
from hangar._kube.objects import EVENT, NAMESPACE
from hangar._manager.features import TenantFeatures, add_etcd
from hangar._pki import keys
from hangar._support.address import Address

from harness import tenant_manifest
from harness.fakes.api import Api, FakeClient
from harness.fakes.datastore import FakeDataStore
from harness.fakes.etcd import FakeEtcd
from harness.fakes.kms import FakeKms
from harness.fakes.loop import VirtualLoop
from harness.fakes.runtime import FakeNodeHost, FakeRuntime, FakeStatefulRuntime
from harness.fakes.tenant import TenantApi

_GATEWAY = GatewayEndpoint(Address("127.0.0.1", 443), b"ca", keys.private_pem(keys.generate()))


def _key(model, name):
    return f"default/{name}" if model.KIND.namespaced and "/" not in name else name


class World:
    """A test calls it like a blocking client. Time passes only in `until` and `wait`."""

    def __init__(self, monkeypatch):
        self.loop = VirtualLoop(monkeypatch)
        self.options, self.shards = Options(), 1
        self.hub = Api(self.writing)
        self.runtime, self.members = FakeRuntime(self.writing), FakeStatefulRuntime(self.writing)
        self.etcd, self.kms = FakeEtcd(self.members, self.writing), FakeKms()
        self.host, self.spare_host = FakeNodeHost(), None
        self.datastores = {}
        """By endpoint."""
        self.writes = []
        """All that the manager has written anywhere."""
        self.kills_after = lambda write: False
        self.each_moment = lambda: None
        self._tenants, self._manager, self._is_killed = {}, None, False
        for target, fake in {
            "datastore.connections.open_driver": self._open_driver,
            "tenant.client.Client": self._connect,
            "nodes.cache.Client": self._connect,
            "etcd.monitor.Admin": self.etcd.admin,
            "etcd.defrag.Admin": self.etcd.admin,
            "encryption.plugins.Plugin.relayed": lambda *_: self.kms,
        }.items():
            monkeypatch.setattr(f"hangar._features.{target}", fake)
        for name in ("default", "hangar-system"):
            self.hub.create(NAMESPACE, NAMESPACE.new(name))
        self.datastore = self.add_datastore("default")

    def _open_driver(self, settings):
        (driver := self.datastores[settings.endpoints[0]]).settings = settings
        return driver

    def _connect(self, access, *_, **__):
        name = self.runtime.name_at(int(access.server.rpartition(":")[2]))
        return FakeClient(self._tenants.get(name) or self._new_tenant_api(name))

    def _new_tenant_api(self, name):
        self._tenants[name] = TenantApi(self, name)
        return self._tenants[name]

    @contextmanager
    def writing(self, what):
        """Around each of the manager's writes. One that has been killed makes no more."""
        if self._is_killed:
            raise asyncio.CancelledError
        yield
        self.writes.append(what)
        if self.kills_after(what):
            self.kill()
            raise asyncio.CancelledError

    def kill(self):
        """Another manager starts as soon as time passes."""
        self._is_killed = True
        self._manager.cancel()

    async def _manage(self):
        for emitter in (self.runtime, self.members, self.host):
            emitter.listeners.clear()
        async with asyncio.TaskGroup() as managers:
            for number in range(self.shards):
                managers.create_task(self._manage_shard(Shard(number, self.shards)))

    async def _manage_shard(self, shard):
        hub = HubClient(FakeClient(self.hub), self.options._replace(shard=shard))
        async with Manager(hub) as manager:
            if not shard.is_first:  # A process has one registry.
                manager.expose = lambda *_: None
            routing = Routing(_GATEWAY)
            features = TenantFeatures(hub, self.runtime, Archives(hub), routing, self.spare_host)
            features.add_to(manager, self.host)
            if not self.runtime.freezer:  # As on a cluster.
                manager.add(features.sizing)
            add_etcd(manager, self.members, EtcdOptions())
            await manager.run(asyncio.Event())

    def _end_tasks(self):
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(tasks))

    @contextmanager
    def without_manager(self):
        self.kill()
        self._end_tasks()
        yield

    def _tick(self, seconds):
        if self._is_killed:
            self._end_tasks()
        if self._is_killed or not self._manager:
            self._manager, self._is_killed = self.loop.create_task(self._manage()), False
        self.loop.run_until_complete(asyncio.wait([self._manager], timeout=seconds))
        if self._manager.done() and not self._is_killed:
            self._manager.result()
        self.each_moment()

    def close(self):
        self._is_killed = True
        self._end_tasks()
        self.loop.close()

    def wait(self, seconds):
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._tick(left)

    def until(self, check, seconds=300, describe=lambda: ""):
        began = time.monotonic()
        while not (result := check()):
            waited = time.monotonic() - began
            assert waited < seconds, f"still false after {seconds} s: {describe() or check}"
            self._tick(max(waited / 20, 0.1))
        return result

    def get(self, model, name):
        found = self.hub.get(model.KIND, _key(model, name))
        return found and model.parse(found)

    def all(self, model):
        return [model.parse(found) for found in self.hub.all(model.KIND)]

    def create(self, model, name, metadata=None, **spec):
        self.hub.create(model.KIND, model.KIND.new(_key(model, name), metadata, spec=spec))

    def change(self, model, name, **spec):
        self.hub.patch(model.KIND, _key(model, name), {"spec": spec})

    def annotate(self, model, name, annotations):
        self.hub.patch(model.KIND, _key(model, name), {"metadata": {"annotations": annotations}})

    def delete(self, model, name, *, wait=True):
        self.hub.delete(model.KIND, _key(model, name))
        self.until(
            lambda: not (wait and self.get(model, name)), 300, lambda: self.get(model, name)
        )

    def reaches(self, model, name, reason="Ready", seconds=300):
        """The object, once Ready has that reason for its present spec."""

        def reached():
            found = self.get(model, name)
            return found if found and found.condition("Ready") and found.reason == reason else None

        return self.until(
            reached, seconds, lambda: getattr(self.get(model, name), "conditions", 0)
        )

    def events(self):
        return [event["reason"] for event in self.hub.all(EVENT)]

    def add_datastore(self, name, metadata=None):
        endpoint = f"127.0.0.1:{2379 + len(self.datastores)}"
        self.datastores[endpoint] = FakeDataStore(self.writing)
        text = {"content": base64.b64encode(b"root").decode()}
        login = {"username": text, "password": text}
        self.create(
            DataStore, name, metadata, driver="etcd", endpoints=[endpoint], basicAuth=login
        )
        return self.datastores[endpoint]

    def add_tenant(self, name, reason="Ready", replicas=1, **fields):
        """Returns its API."""
        self.hub.create(Tenant.KIND, tenant_manifest(name, replicas, **fields))
        self.reaches(Tenant, name, reason)
        return self.api_of(name)

    def api_of(self, name):
        workload = self.get(Tenant, name).workload_name
        return self._tenants.get(workload) or self._new_tenant_api(workload)


@contextmanager
def temporary_world():
    """No reconcile may crash in it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger(), "handlers", [logged := BufferingHandler(10**6)])
        try:
            yield (world := World(patch))
        finally:
            world.close()
            for record in logged.buffer:
                assert not record.exc_info, logged.format(record)
