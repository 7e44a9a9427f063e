"""The manager of a Kubernetes cluster, in one of its pods or beside it."""

import asyncio
import logging
import socket
import tempfile
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from prometheus_client import Gauge

from hangar import __version__
from hangar._controller.hub import HubClient
from hangar._controller.manager import Manager
from hangar._controller.options import Options, Shard
from hangar._features.adoption import kamaji
from hangar._features.backup.archives import RELAY_PORT, Archives
from hangar._features.etcd import default_cluster
from hangar._features.etcd.plan.cluster import EtcdOptions
from hangar._features.routing import gateway_keys
from hangar._features.routing.controller import Routing
from hangar._gateway.listing import OWN_PORTS
from hangar._kube import readiness
from hangar._kube.client import Client
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import CRD, Object, key_of
from hangar._kube.verbs import ApiError
from hangar._manager import endpoints, manifests, shards
from hangar._manager.bootstrap import insist
from hangar._manager.features import TenantFeatures, add_etcd
from hangar._runtime.kubernetes import gateways
from hangar._runtime.kubernetes.runtime import KubernetesRuntime
from hangar._runtime.kubernetes.stateful import KubernetesStatefulRuntime
from hangar._runtime.kubernetes.tunnels import Tunnels
from hangar._storage.relay import Relay
from hangar._support import daemon, logs
from hangar._support.address import LOOPBACK, Address, Network
from hangar._support.errors import HangarError
from hangar._support.tasks import until

log = logging.getLogger(__name__)

LEADING = Gauge("hangar_leader", "1 in a manager that holds a Lease.")
SHARDS = Gauge("hangar_shards", "How many managers are to hold a Lease.")

_KAMAJI_SECONDS = 5


class Setup(NamedTuple):
    access: Access
    in_pod: bool
    namespace: str
    shards: int | None
    """Without a number, it takes no Lease."""
    installs_crds: bool
    addresses: Sequence[Address]
    external_ranges: Sequence[Network]
    backup_endpoints: Sequence[str]
    runs_tenants: bool
    etcd: EtcdOptions | None
    """Without one, the etcd operator is off."""
    datastore_spec: Object | None
    """Of the EtcdCluster to keep as the default DataStore."""
    gateway: Address | None
    wakes_at_once: int
    extra_egress: Sequence[Object] | None
    """Without these rules, even none, control planes get no NetworkPolicy."""


async def _prepare_hub(client: Client, setup: Setup) -> None:
    """Here and not in the chart: Helm neither upgrades CRDs nor takes over Kamaji's."""
    crds = manifests.crds(tenants=setup.runs_tenants, etcd=bool(setup.etcd))
    try:
        found = [
            await (client.apply(CRD, crd) if setup.installs_crds else client.get(CRD, key_of(crd)))
            for crd in crds
        ]
    except ApiError as error:
        raise HangarError(f"{error}; see `hangar manifests`") from error
    for crd, stored in zip(crds, found, strict=True):
        if not (stored and readiness.state(stored).met):
            raise HangarError(f"the CRD {key_of(crd)} is not established")


async def _add_tenants(
    manager: Manager, tasks: asyncio.TaskGroup, tunnels: Tunnels, setup: Setup
) -> None:
    hub, routing = manager.hub, Routing()
    runtime = KubernetesRuntime(
        hub.client, tasks, tunnels, setup.external_ranges, setup.extra_egress
    )
    await insist("watch the hub", runtime.start)
    if address := setup.gateway:

        async def make_keys() -> None:
            routing.gateway = await gateway_keys.ensure(hub, address)

        await insist("make the gateway's keys", make_keys)
        ports = OWN_PORTS[hub.options.shard.number :: hub.options.shard.total]
        await runtime.use_gateways(setup.namespace, setup.wakes_at_once, ports)
        tasks.create_task(gateway_keys.follow(hub, routing))
    else:
        await insist(
            "clear away routes", partial(gateways.clear_away, hub.client, setup.namespace)
        )
    archives = Archives(hub, allows_files=False, endpoints=setup.backup_endpoints)
    if setup.in_pod:
        archives.relay = Relay(Path(tempfile.gettempdir(), "uploads"))
        archives.pod = f"{setup.namespace}/{socket.gethostname()}"
        listening = endpoints.listening([Address(LOOPBACK, RELAY_PORT)], archives.relay.answer)
        await manager.enter_async_context(listening)
    (features := TenantFeatures(hub, runtime, archives, routing)).add_to(manager)
    manager.add(features.sizing)


async def _manage(setup: Setup, options: Options, shard: Shard) -> None:
    log.info("leading", extra={"shard": shard.number})
    async with (
        Client(setup.access, 48) as client,
        Client(setup.access, 0) as far,
        Manager(HubClient(client, options._replace(shard=shard))) as manager,
        asyncio.TaskGroup() as tasks,
    ):
        manager.enter_context(LEADING.track_inprogress())
        tunnels = Tunnels(None if setup.in_pod else far)
        manager.callback(tunnels.close_all)
        if setup.runs_tenants:
            await _add_tenants(manager, tasks, tunnels, setup)
        if setup.etcd:
            await (stateful := KubernetesStatefulRuntime(client, tasks, tunnels)).start()
            add_etcd(manager, stateful, setup.etcd)
        if (spec := setup.datastore_spec) and shard.is_first:
            offer = partial(
                default_cluster.offer, client, setup.namespace, options.default_datastore, spec
            )
            tasks.create_task(insist("make the default datastore", offer))
        await manager.run(asyncio.Event())


async def _unless_kamaji_runs(hub: Client, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Two managers would fight over the tenants, so this one writes nothing meanwhile."""
    operators: list[kamaji.Operator] = []

    async def look() -> None:
        operators[:] = await kamaji.find(hub)

    async def wait(*, running: bool) -> None:
        while bool(operators) != running:
            await asyncio.sleep(_KAMAJI_SECONDS)
            await insist("look for Kamaji", look)

    await insist("look for Kamaji", look)
    while True:
        if not operators:
            await until(wait(running=True), work())
        message = (
            f"Kamaji runs in pod {operators[0].pod}, so Hangar manages nothing. Set the chart's "
            "besideKamaji=true (--beside-kamaji) to adopt its tenants one by one, or stop Kamaji."
        )
        log.error(message, extra={"reason": "KamajiRunning"})
        await wait(running=False)


async def run(setup: Setup, options: Options) -> None:
    daemon.prepare()
    logs.as_json()
    SHARDS.set(setup.shards or 1)
    stopping, prepared = daemon.termination(), asyncio.Event()
    log.info("starting", extra={"version": __version__, "hub": setup.access.server})

    async def work(hub: Client) -> None:
        try:
            await insist("prepare the hub", lambda: _prepare_hub(hub, setup))
            prepared.set()
            if setup.shards:
                manage = partial(_manage, setup, options)
                await shards.lead_one(hub, setup.namespace, setup.shards, manage)
            else:
                await _manage(setup, options, Shard())
        finally:
            prepared.clear()

    # The election has connections of its own, so that a busy manager keeps its lease.
    async with endpoints.serving(setup.addresses, prepared.is_set), Client(setup.access) as hub:
        alone = setup.runs_tenants and not options.beside_kamaji
        working = _unless_kamaji_runs(hub, partial(work, hub)) if alone else work(hub)
        await until(stopping.wait(), working)
