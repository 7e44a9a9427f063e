"""The manager of a home: tenants are processes, and may have nodes."""

import asyncio
import logging
import os
import ssl
from functools import partial

from hangar import __version__
from hangar._binaries import defaults
from hangar._binaries.cache import Cache
from hangar._binaries.catalog import CONTROL_PLANE
from hangar._client.temporary import layout
from hangar._controller.hub import HubClient
from hangar._controller.manager import Manager
from hangar._controller.options import Options
from hangar._embedded.manifest import Manifest
from hangar._features.backup.archives import Archives
from hangar._features.etcd.plan.cluster import EtcdOptions
from hangar._features.routing.controller import Routing
from hangar._features.routing.plan import GatewayEndpoint
from hangar._features.spare.controller import SpareHost
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._manager import endpoints
from hangar._manager.bootstrap import bootstrap
from hangar._manager.features import TenantFeatures, add_etcd
from hangar._runtime.local_nodes import LocalNodeHost
from hangar._runtime.local_stateful import LocalStatefulRuntime
from hangar._runtime.process import ProcessRuntime
from hangar._support import daemon, logs
from hangar._support.home import Home
from hangar._support.tasks import until

log = logging.getLogger(__name__)


def _only_for_the_hubs_clients(home: Home) -> ssl.SSLContext:
    pki = home.pki / "hub"
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pki / "server.crt", pki / "server.key")
    tls.load_verify_locations(pki / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    return tls


def _version_of_spare(home: Home, cache: Cache) -> str | None:
    """Tests' homes have Pools instead. Nothing is downloaded for a spare."""
    is_temporary = home.root.parent.name.startswith(layout.PREFIX)
    if is_temporary or os.environ.get("HANGAR_SPARE", "").lower() in ("off", "false", "0"):
        return None
    version = defaults.kubernetes(cache)
    return version if all(cache.has(tool, version) for tool in CONTROL_PLANE) else None


async def run(home: Home, cache: Cache, manifest: Manifest, options: Options) -> None:
    daemon.prepare()
    logs.as_json()
    stopping, working = daemon.termination(), asyncio.Event()
    options = options._replace(embedded_etcd_version=manifest.etcd_version)
    runtime = ProcessRuntime(home, cache)
    log.info("starting", extra={"version": __version__})

    def is_ready() -> bool:
        return working.is_set() and runtime.connected.is_set()

    async def manage(client: Client) -> None:
        ca, key = ((home.pki / "gateway" / name).read_bytes() for name in ("ca.crt", "proxy.key"))
        hub, routing = (
            HubClient(client, options),
            Routing(GatewayEndpoint(manifest.address("gateway"), ca, key)),
        )
        async with Manager(hub) as manager, asyncio.TaskGroup() as tasks:
            tasks.create_task(runtime.run())
            await bootstrap(client, home, manifest)
            await runtime.connected.wait()
            version = partial(_version_of_spare, home, cache)
            spare_host = SpareHost(str(manifest.address("datastore")), version, runtime.rename)
            features = TenantFeatures(hub, runtime, Archives(hub), routing, spare_host)
            features.add_to(manager, LocalNodeHost(home, cache))
            add_etcd(manager, LocalStatefulRuntime(home, runtime), EtcdOptions())
            await manager.run(working)

    serving = endpoints.serving(
        [manifest.address("manager")], is_ready, _only_for_the_hubs_clients(home)
    )
    async with serving, Client(kubeconfig.load(home.hub_kubeconfig)) as hub:
        await until(stopping.wait(), manage(hub))
