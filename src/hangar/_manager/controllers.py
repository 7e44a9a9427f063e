"""The controllers that run on every runtime."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack

import prometheus_client
import structlog
from prometheus_client.registry import Collector

from hangar._controllers.backup.backup import BackupController
from hangar._controllers.backup.context import Allowed, BackupContext
from hangar._controllers.backup.restore import RestoreController
from hangar._controllers.backup.schedule import BackupScheduleController
from hangar._controllers.catalog.controller import CatalogController
from hangar._controllers.catalog.entries import Entries
from hangar._controllers.catalog.tenants import ProjectionController
from hangar._controllers.context import Context
from hangar._controllers.datastore import DataStoreController
from hangar._controllers.encryption.controller import EncryptionController
from hangar._controllers.etcd.context import EtcdContext
from hangar._controllers.etcd.controller import EtcdClusterController
from hangar._controllers.etcd.defrag import EtcdDefragController
from hangar._controllers.etcd.snapshot import EtcdSnapshotController
from hangar._controllers.expiry import ExpiryController
from hangar._controllers.kubeconfig_generator import KubeconfigGeneratorController
from hangar._controllers.pool import PoolController
from hangar._controllers.tenant.controller import TenantController
from hangar._kube.informer import Informer
from hangar._kube.queue import WorkQueue
from hangar._manager.inventories import EncryptionInventory, EtcdInventory, Inventory

log = structlog.get_logger()


class Controllers(AsyncExitStack):
    """A runtime must know its Workloads by the time that its controllers are added."""

    def __init__(self) -> None:
        super().__init__()
        self.informers: list[Informer] = []
        self.queues: list[WorkQueue] = []

    def add_tenants(self, context: Context, allowed: Allowed) -> None:
        tenants = TenantController(context)
        self.informers += context.informers
        self.queues += [tenants.queue, DataStoreController(context, tenants.queue.add).queue]
        if not context.policy.beside_kamaji:
            self.queues.append(KubeconfigGeneratorController(context).queue)
        self._finish(
            Inventory(context, tenants.rollouts), tenants.on_workload, context.runtime.workloads()
        )
        self.push_async_callback(context.connections.close_all)
        self.push_async_callback(tenants.migrations.close)
        entries = Entries(context)
        projections = ProjectionController(context, entries, tenants.queue.add)
        self.informers.append(projections.credentials.secrets)
        self.queues += [projections.queue, CatalogController(context, entries).queue]
        encryption = EncryptionController(context)
        self.queues += [encryption.queue, encryption.health.queue, context.trials.queue]
        for name in context.runtime.workloads():
            context.trials.on_workload(name)
        self._register(EncryptionInventory(context))
        backups = BackupContext(context, allowed)
        self.informers += backups.informers
        self.queues += [
            made(backups).queue
            for made in (BackupController, BackupScheduleController, RestoreController)
        ]
        if not context.policy.beside_kamaji:
            pools = PoolController(context, backups.restores)
            self.informers.append(pools.pools)
            self.queues.append(pools.queue)
            self.queues += [
                ExpiryController(context, of).queue for of in (context.tenants, pools.pools)
            ]

    def add_etcd(self, context: EtcdContext) -> None:
        clusters = EtcdClusterController(context)
        others = EtcdSnapshotController(context), EtcdDefragController(context)
        self.informers += context.informers
        self.queues += [clusters.queue, *(controller.queue for controller in others)]
        self._finish(EtcdInventory(context), clusters.on_workload, context.runtime.workloads())
        self.push_async_callback(context.close)

    def _register(self, inventory: Collector) -> None:
        prometheus_client.REGISTRY.register(inventory)
        self.callback(prometheus_client.REGISTRY.unregister, inventory)

    def _finish(
        self,
        inventory: Collector,
        wake: Callable[[str], None],
        workloads: Iterable[str],
    ) -> None:
        self._register(inventory)
        for name in workloads:
            wake(name)

    async def run(self, working: asyncio.Event) -> None:
        """Until it is cancelled."""
        self.callback(working.clear)
        async with asyncio.TaskGroup() as tasks:
            for informer in self.informers:
                tasks.create_task(informer.run())
            for queue in self.queues:
                tasks.create_task(
                    queue.run(after=[informer.synced for informer in self.informers])
                )
            for informer in self.informers:
                await informer.synced.wait()
            working.set()
            log.info("ready")
