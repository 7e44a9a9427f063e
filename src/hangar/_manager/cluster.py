"""The manager of a Kubernetes cluster, in one of its pods or beside it."""

import asyncio
import socket
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog
from prometheus_client import Gauge

from hangar import __version__
from hangar._api import manifests, names
from hangar._controllers.backup.context import Allowed
from hangar._controllers.context import Context, Policy
from hangar._controllers.etcd.context import EtcdContext
from hangar._data.relay import Relay
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.election import Election
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Object, is_true, key_of
from hangar._kube.verbs import ApiError
from hangar._manager import endpoints, gateway_keys, logs
from hangar._manager.bootstrap import insist
from hangar._manager.controllers import Controllers
from hangar._plan.etcd.cluster import Site
from hangar._runtimes.kubernetes import gateways
from hangar._runtimes.kubernetes.runtime import KubernetesRuntime
from hangar._runtimes.kubernetes.stateful import KubernetesStatefulRuntime
from hangar._runtimes.kubernetes.tunnels import Tunnels
from hangar._support import daemon
from hangar._support.address import LOOPBACK, Address, Network
from hangar._support.errors import HangarError
from hangar._support.tasks import until

log = structlog.get_logger()

LEADING = Gauge("hangar_leader", "1 in the manager that does the work.")


class Setup(NamedTuple):
    access: Access
    in_pod: bool
    namespace: str
    elects: bool
    installs_crds: bool
    addresses: Sequence[Address]
    external_ranges: Sequence[Network]
    backup_endpoints: Sequence[str]
    runs_tenants: bool
    etcd: Site | None
    """Without one, the etcd operator is off."""
    datastore_spec: Object | None
    """Of the EtcdCluster to keep as the default DataStore."""
    gateway: Address | None
    wakes_at_once: int


async def _prepare_hub(hub: Client, setup: Setup) -> None:
    """Here and not in the chart: Helm neither upgrades CRDs nor takes over Kamaji's."""
    tenants = manifests.tenant_crds() if setup.runs_tenants else []
    for crd in tenants + (manifests.etcd_crds() if setup.etcd else []):
        try:
            writing = (
                hub.apply(objects.CRD, crd)
                if setup.installs_crds
                else hub.get(objects.CRD, key_of(crd))
            )
            if not is_true(await writing, "Established"):
                raise HangarError(f"the CRD {key_of(crd)} is not established")
        except ApiError as error:
            raise HangarError(f"{error}; see `hangar manifests`") from error


async def _offer_datastore(hub: Client, namespace: str, name: str, spec: Object) -> None:
    """Unless somebody has brought their own. Helm cannot, as the CRD comes after the chart."""
    key = f"{namespace}/{manifests.DEFAULT_ETCD}"
    if await hub.get(names.ETCD_CLUSTER, key) or not await hub.get(names.DATASTORE, name):
        secured: Object = {"tls": {"client": {"builtIn": {}}, "peer": {"builtIn": {}}}}
        spec = secured | spec | {"dataStore": spec.get("dataStore", {}) | {"name": name}}
        await hub.apply(names.ETCD_CLUSTER, names.ETCD_CLUSTER.new(key, spec=spec))


async def _manage(setup: Setup, policy: Policy) -> None:
    log.info("leading")
    async with (
        Client(setup.access, 48) as hub,
        Client(setup.access, 0) as far,
        Controllers() as controllers,
        asyncio.TaskGroup() as tasks,
    ):
        controllers.enter_context(LEADING.track_inprogress())
        tunnels = Tunnels(None if setup.in_pod else far)
        controllers.callback(tunnels.close_all)
        runtime = KubernetesRuntime(hub, tasks, tunnels, setup.external_ranges)
        context = Context(hub, runtime, policy)
        if setup.runs_tenants:
            await insist("watch the hub", runtime.start)
            if address := setup.gateway:

                async def prepare_gateways() -> None:
                    context.entrance = await gateway_keys.ensure(hub, setup.namespace, address)

                await insist("make the gateway's keys", prepare_gateways)
                await runtime.use_gateways(setup.namespace, setup.wakes_at_once)
            else:
                await insist(
                    "clear away routes", partial(gateways.clear_away, hub, setup.namespace)
                )
            allowed = Allowed(files=False, endpoints=setup.backup_endpoints)
            if setup.in_pod:
                relay = Relay(Path(tempfile.gettempdir(), "uploads"))
                listening = endpoints.listening(
                    [Address(LOOPBACK, names.RELAY_PORT)], relay.answer
                )
                await controllers.enter_async_context(listening)
                allowed = allowed._replace(
                    relay=relay, pod=f"{setup.namespace}/{socket.gethostname()}"
                )
            controllers.add_tenants(context, allowed)
        if setup.etcd:
            await (stateful := KubernetesStatefulRuntime(hub, tasks, tunnels)).start()
            controllers.add_etcd(EtcdContext(context, stateful, setup.etcd))
        if spec := setup.datastore_spec:
            offer = partial(_offer_datastore, hub, setup.namespace, policy.default_datastore, spec)
            tasks.create_task(insist("make the default datastore", offer))
        await controllers.run(asyncio.Event())


async def _take_turns(hub: Client, setup: Setup, policy: Policy) -> None:
    election = Election(hub, f"{setup.namespace}/{manifests.MANAGER}")
    try:
        while True:
            log.info("standing by", identity=election.identity)
            await election.win()
            await until(election.hold(), _manage(setup, policy))
    finally:
        await election.resign()


async def run(setup: Setup, policy: Policy) -> None:
    daemon.prepare()
    logs.as_json()
    stopping, prepared = daemon.termination(), asyncio.Event()
    log.info("starting", version=__version__, hub=setup.access.server)

    async def work(hub: Client) -> None:
        await insist("prepare the hub", lambda: _prepare_hub(hub, setup))
        prepared.set()
        await (_take_turns(hub, setup, policy) if setup.elects else _manage(setup, policy))

    # The election has connections of its own, so that a busy manager keeps its lease.
    async with endpoints.serving(setup.addresses, prepared.is_set), Client(setup.access) as hub:
        await until(stopping.wait(), work(hub))
