"""The manager of a home: tenants are processes, and may have nodes."""

import asyncio
import ssl

import structlog

from hangar import __version__
from hangar._controllers.backup.context import Allowed
from hangar._controllers.context import Context, Policy
from hangar._controllers.etcd.context import EtcdContext
from hangar._controllers.nodes.controller import NodeSetController
from hangar._embedded.manifest import Manifest
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._manager import endpoints, logs
from hangar._manager.bootstrap import bootstrap
from hangar._manager.controllers import Controllers
from hangar._plan.attendance import Entrance
from hangar._plan.etcd.cluster import Site
from hangar._runtimes.local_nodes import LocalNodeHost
from hangar._runtimes.local_stateful import LocalStatefulRuntime
from hangar._runtimes.process import ProcessRuntime
from hangar._support import daemon
from hangar._support.home import Home
from hangar._support.tasks import until
from hangar._toolbox.cache import Cache

log = structlog.get_logger()


def _only_for_the_hubs_clients(home: Home) -> ssl.SSLContext:
    pki = home.pki / "hub"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    tls.load_verify_locations(pki / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    return tls


async def run(home: Home, cache: Cache, manifest: Manifest, policy: Policy) -> None:
    daemon.prepare()
    logs.as_json()
    stopping, working = daemon.termination(), asyncio.Event()
    runtime = ProcessRuntime(home, cache)
    log.info("starting", version=__version__)

    def is_ready() -> bool:
        return working.is_set() and runtime.connected.is_set()

    async def manage(hub: Client) -> None:
        ca, key = ((home.pki / "gateway" / name).read_bytes() for name in ("ca.crt", "proxy.key"))
        context = Context(hub, runtime, policy, Entrance(manifest.address("gateway"), ca, key))
        nodes = NodeSetController(context, LocalNodeHost(home, cache))
        async with Controllers() as controllers, asyncio.TaskGroup() as tasks:
            controllers.push_async_callback(nodes.close)
            controllers.informers.append(context.node_sets)
            controllers.queues.append(nodes.queue)
            tasks.create_task(runtime.run())
            await bootstrap(hub, home, manifest)
            await runtime.connected.wait()
            controllers.add_tenants(context, Allowed())
            controllers.add_etcd(EtcdContext(context, LocalStatefulRuntime(home, runtime), Site()))
            await controllers.run(working)

    serving = endpoints.serving(
        [manifest.address("manager")], is_ready, _only_for_the_hubs_clients(home)
    )
    async with serving, Client(kubeconfig.load(home.hub_kubeconfig)) as hub:
        await until(stopping.wait(), manage(hub))
