"""The controllers that run on every runtime."""

import asyncio
from collections.abc import Sequence

import prometheus_client
import structlog

from hangar._controllers.context import Context
from hangar._controllers.datastore import DataStoreController
from hangar._controllers.kubeconfig_generator import KubeconfigGeneratorController
from hangar._controllers.tenant.controller import TenantController
from hangar._kube.informer import Informer
from hangar._kube.queue import WorkQueue
from hangar._manager.endpoints import Inventory

log = structlog.get_logger()


async def run(
    context: Context,
    working: asyncio.Event,
    more_informers: Sequence[Informer] = (),
    more_queues: Sequence[WorkQueue] = (),
) -> None:
    """Until it is cancelled. The runtime must know its Workloads by now."""
    tenants = TenantController(context)
    queues = [*more_queues, tenants.queue, DataStoreController(context, tenants.queue.add).queue]
    if not context.policy.beside_kamaji:
        queues.append(KubeconfigGeneratorController(context).queue)
    informers, inventory = (
        [*context.informers, *more_informers],
        Inventory(context, tenants.rollouts),
    )
    prometheus_client.REGISTRY.register(inventory)
    try:
        async with asyncio.TaskGroup() as tasks:
            for informer in informers:
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            for name in context.runtime.workloads():
                tenants.on_workload(name)
            for queue in queues:
                tasks.create_task(queue.run())
            working.set()
            log.info("ready")
    finally:
        working.clear()
        prometheus_client.REGISTRY.unregister(inventory)
        await context.connections.close_all()
