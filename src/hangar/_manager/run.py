import asyncio
import logging
import sys
from contextlib import AsyncExitStack

import prometheus_client
import structlog

from hangar import __version__
from hangar._controllers.context import Context
from hangar._controllers.datastore import DataStoreController
from hangar._controllers.kubeconfig_generator import KubeconfigGeneratorController
from hangar._controllers.nodes.controller import NodeSetController
from hangar._controllers.tenant.controller import TenantController
from hangar._embedded.manifest import Manifest
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._manager import endpoints
from hangar._manager.bootstrap import bootstrap
from hangar._runtimes.local_nodes import LocalNodeHost
from hangar._runtimes.process import ProcessRuntime
from hangar._support import daemon
from hangar._support.home import Home
from hangar._toolbox.cache import Cache

log = structlog.get_logger()


def _log_as_json() -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure([*shared, render], logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    formatter = structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=shared)
    logging.getLogger().handlers[0].setFormatter(formatter)


async def run(home: Home, cache: Cache, manifest: Manifest) -> None:
    daemon.prepare()
    _log_as_json()
    stopping, working = daemon.termination(), asyncio.Event()
    runtime = ProcessRuntime(home, cache)
    server = await endpoints.serve(
        home, manifest.address("manager"), lambda: working.is_set() and runtime.connected.is_set()
    )
    log.info("starting", version=__version__)
    async with Client(kubeconfig.load(home.hub_kubeconfig)) as hub, AsyncExitStack() as stack:

        async def manage() -> None:
            context = Context(hub, runtime)
            tenants = TenantController(context)
            nodes = NodeSetController(context, LocalNodeHost(home, cache))
            stack.push_async_callback(nodes.close)
            queues = [
                nodes.queue,
                tenants.queue,
                DataStoreController(context, tenants.queue.add).queue,
                KubeconfigGeneratorController(context).queue,
            ]
            prometheus_client.REGISTRY.register(endpoints.Inventory(context))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(runtime.run())
                await bootstrap(hub, home, manifest)
                for informer in context.informers:
                    tasks.create_task(informer.run())
                for event in (runtime.connected, *(i.synced for i in context.informers)):
                    await event.wait()
                for queue in queues:
                    tasks.create_task(queue.run())
                working.set()
                log.info("ready")

        async with asyncio.TaskGroup() as group:
            managing = group.create_task(manage())
            await stopping.wait()
            managing.cancel()
    await server.cleanup()
