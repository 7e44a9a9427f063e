"""Runs a Workload as a Deployment, with a Service and the objects around them."""

import asyncio
import copy
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from ipaddress import ip_address
from typing import Self

from msgspec.structs import replace

from hangar._api import names
from hangar._api.names import key_in
from hangar._api.tenant import Tenant, tenant_labelled_on
from hangar._gateway.listing import ROUTE_LABEL
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer, by_namespace
from hangar._kube.merge import merged
from hangar._kube.model import Resource
from hangar._kube.models import Deployment, Pod, PodDisruptionBudget, Service
from hangar._kube.objects import (
    Kind,
    Object,
    group_path,
    key_of,
)
from hangar._kube.selectors import selects
from hangar._kube.verbs import ApiError, Request
from hangar._runtime.kubernetes import deployment, status
from hangar._runtime.kubernetes.egress import Egress
from hangar._runtime.kubernetes.exposure import exposure_of
from hangar._runtime.kubernetes.gateways import Gateways
from hangar._runtime.kubernetes.keeper import Keeper
from hangar._runtime.kubernetes.tunnels import Tunnels
from hangar._support.address import Address, Network
from hangar._support.errors import Stalled, Waiting
from hangar._workload import (
    Cause,
    Exposure,
    GatewayRoute,
    Port,
    ReplicaStatus,
    ServiceSpec,
    Tool,
    Workload,
    WorkloadStatus,
)

_OURS = f"{names.PROJECT_LABEL}=kamaji"
_EXPOSING = (objects.SERVICE.name, objects.INGRESS.name, objects.TLS_ROUTE.name)
_ROUTE_VERSIONS = ("v1", "v1alpha3", "v1alpha2")


def _serves_unready(workload: WorkloadStatus) -> bool:
    """Whether the Service would lead nowhere, though every API server is ready. A pod is unready
    while a controller that has lost its lease waits to be started again."""
    replicas = workload.replicas
    return bool(replicas) and not workload.ready and all(r.address for r in replicas)


class KubernetesRuntime:
    def __init__(
        self,
        hub: Client,
        tasks: asyncio.TaskGroup,
        tunnels: Tunnels,
        external_ranges: Sequence[Network],
        extra_egress: Sequence[Object] | None,
    ) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self.freezer = None
        self._hub = hub
        self._tasks = tasks
        self._tunnels = tunnels
        self._keeper = Keeper(hub)
        self._dry_run = False
        self._external_ranges = external_ranges
        self._egress = None if extra_egress is None else Egress(hub, extra_egress)
        self._gateways: Gateways | None = None
        self._informers: dict[str, Informer[Object]] = {}
        self._following: dict[str, asyncio.Task[None]] = {}
        self._pods = Informer(hub, Pod.KIND, status.trimmed, names.REPLICA_SELECTOR)
        self._pods.listeners.append(partial(self._on_change, Pod.KIND))
        self._limit_ranges = Informer(hub, objects.LIMIT_RANGE, Resource.parse)
        self._limit_ranges.listeners.append(self._on_limit_range)
        self._index: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        """The kinds and keys of each Workload's objects."""

    async def start(self) -> None:
        await self._follow_routes()
        for kind in (
            objects.DEPLOYMENT,
            objects.DISRUPTION_BUDGET,
            objects.SERVICE,
            objects.INGRESS,
            objects.NETWORK_POLICY,
        ):
            self._follow(kind)
        self._tasks.create_task(self._pods.run())
        self._tasks.create_task(self._limit_ranges.run())
        await self._pods.synced.wait()
        await self._limit_ranges.synced.wait()
        for informer in list(self._informers.values()):
            await informer.synced.wait()

    async def use_gateways(self, namespace: str, wakes_at_once: int, ports: range) -> None:
        self._gateways = Gateways(self._hub, namespace, wakes_at_once, ports, self._announce)
        for informer in self._gateways.informers:
            self._tasks.create_task(informer.run())
            await informer.synced.wait()

    def workloads(self) -> list[str]:
        return list(self._index.keys() | (self._gateways.listings if self._gateways else ()))

    def status(self, name: str) -> WorkloadStatus:
        keys = (key for kind, key in self._index.get(name, ()) if kind == Pod.KIND.name)
        pods = filter(None, map(self._pods.get, keys))
        found = status.status_of(self._deployment(name), pods, self._api_port(name))
        if self._gateways and (entry := self._gateways.listings.get(name)):
            return replace(found, route=entry.route, asleep=self._gateways.is_asleep(name))
        return found

    def _api_port(self, name: str) -> int:
        service = self._informers[objects.SERVICE.name].get(key_in(name))
        return Service.parse(service).spec.ports[0].port if service else 0

    async def route(self, name: str, served: GatewayRoute) -> None:
        if self._gateways:
            before = self.status(name)
            await self._gateways.route(name, served, self._api_port(name), before)
            if before.asleep and not self._gateways.is_asleep(name):
                await self._scale(name, served.replicas)

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        return {}

    async def expose(self, name: str, asked: ServiceSpec) -> Exposure:
        # It would take that address's traffic from every pod of the cluster.
        for address in Service.parse(asked.objects[0]).spec.external_ips:
            if not any(ip_address(address) in network for network in self._external_ranges):
                raise Stalled(
                    "AddressNotAllowed",
                    f"{address} may not be an external IP. An administrator can allow it, with "
                    "externalIPRanges in the chart.",
                )
        made, gateways = [], None if self._dry_run else self._gateways
        service, *others = asked.objects
        if gateways and await gateways.steer(name, asked, self.status(name)):
            # It selects nothing. Without a selector, its pods' old EndpointSlices would stay.
            service = merged(service, {"spec": {"selector": {ROUTE_LABEL: "gateway"}}})
        if _serves_unready(self.status(name)):
            service = merged(service, {"spec": {"publishNotReadyAddresses": True}})
        if asked.former and not asked.host:
            await self._ask_for_cluster_ip(service, asked.former.host)
        for wanted in (service, *others):
            if wanted["kind"] == objects.TLS_ROUTE.name and not await self._follow_routes():
                raise Stalled(
                    "NoGatewayAPI",
                    "spec.controlPlane.gateway needs the TLSRoute kind, which this cluster does "
                    "not serve. Install Gateway API's CRD for it.",
                    retry_after=5,
                )
            made.append(await self._keeper.ensure(self._informers[wanted["kind"]], wanted))
        planned = {(wanted["kind"], key_of(wanted)) for wanted in asked.objects}
        for informer, found in self._owned(name, *_EXPOSING):
            if (informer.kind.name, key_of(found)) not in planned:
                await self._keeper.discard(informer, found)
        return await exposure_of(asked, made)

    async def _ask_for_cluster_ip(self, service: Object, address: str) -> None:
        """Only a new Service can choose it, and later updates leave it as it is."""
        informer = self._informers[objects.SERVICE.name]
        if service["spec"]["type"] != "LoadBalancer" and not informer.get(key_of(service)):
            try:
                await self._keeper.ensure(
                    informer, merged(service, {"spec": {"clusterIP": address}})
                )
            except ApiError as error:
                if error.code != 422:  # It is taken, and the hub chooses another.
                    raise

    def would_roll(self, workload: Workload) -> Cause | None:
        wanted, _ = deployment.render(key_in(workload.name), workload)
        return self.status(workload.name).roll_to(deployment.revision_of(Deployment.parse(wanted)))

    async def apply(self, workload: Workload) -> None:
        if self._dry_run:
            await self._check_budgets(workload)
        if self._gateways and self._gateways.is_asleep(workload.name):
            workload = replace(workload, replicas=0)
        key, planned = key_in(workload.name), []
        if self._egress and workload.on_cluster:  # First, so that no pod ever runs without it.
            planned.append(await self._egress.policy(key, workload.on_cluster))
        for informer, found in (
            () if planned else self._owned(workload.name, objects.NETWORK_POLICY.name)
        ):
            await self._keeper.discard(informer, found)
        pods, budget = deployment.render(key, workload)
        # A LimitRange has defaults of its own, and bounds that would refuse the pods.
        if not self._limit_ranges.index_keys(by_namespace, key.partition("/")[0]):
            current = self._informers[objects.DEPLOYMENT.name].get(key)
            pods = deployment.with_requests(pods, current, workload)
        for wanted in (*planned, pods, budget):
            await self._keeper.ensure(self._informers[wanted["kind"]], wanted)

    @asynccontextmanager
    async def reach(self, name: str) -> AsyncIterator[Address]:
        serving = {
            r.host_name: r.address for r in self.status(name).replicas if r.updated and r.address
        }
        if not serving:
            raise Waiting("Starting", "Waiting for a replica to serve.")
        pod, address = next(iter(serving.items()))
        yield await self._tunnels.reach(name, f"{key_in(name).partition('/')[0]}/{pod}", address)

    def dial(
        self, name: str, replica: ReplicaStatus, port: Port
    ) -> AbstractAsyncContextManager[Address]:
        pod = f"{key_in(name).partition('/')[0]}/{replica.host_name}"
        return self._tunnels.briefly(pod, Address(str(replica.ip), port.number))

    async def program(self, tool: Tool) -> str:
        if found := shutil.which(tool.name):
            return found
        raise Stalled(
            "ProgramMissing",
            f"The manager needs {tool.name} on its PATH for this. Add it to its image.",
        )

    def dry_run(self) -> Self:
        twin = copy.copy(self)
        twin._keeper, twin._dry_run = Keeper(self._hub, dry_run=True), True
        return twin

    async def restart_component(self, name: str, component: str) -> None:
        """Kubernetes can only replace a whole pod, which would cut every watch."""

    async def stop(self, name: str) -> None:
        await self._scale(name, 0)

    async def _scale(self, name: str, replicas: int) -> None:
        for informer, found in self._owned(name, objects.DEPLOYMENT.name):
            if found["spec"]["replicas"] != replicas:
                changes = {"spec": {"replicas": replicas}}
                informer.remember(await self._hub.patch(informer.kind, key_of(found), changes))

    async def remove(self, name: str) -> bool:
        self._tunnels.close(name)
        if self._gateways:
            await self._gateways.remove(name)
        # The Deployment goes last, as its pods are known to be ours only through it.
        await self.stop(name)
        for informer, found in self._owned(name, *_EXPOSING, objects.DISRUPTION_BUDGET.name):
            await self._keeper.discard(informer, found)
        for informer, found in self._owned(name, objects.DEPLOYMENT.name):
            if self.status(name).replicas:
                return False
            await self._keeper.discard(informer, found)
        for informer, found in self._owned(name, objects.NETWORK_POLICY.name):
            await self._keeper.discard(informer, found)
        return bool(self._deployment(name)) or not self.status(name).replicas

    async def _check_budgets(self, workload: Workload) -> None:
        """A pod under two budgets cannot be evicted."""
        assert workload.on_cluster
        key, labels = key_in(workload.name), workload.on_cluster.pod_metadata["labels"]
        for budget in await self._hub.read_all(PodDisruptionBudget, key.partition("/")[0]):
            if (
                budget.key != key
                and budget.spec.selector is not None
                and selects(budget.spec.selector, labels)
            ):
                raise Stalled(
                    "NotAdoptable",
                    f"PodDisruptionBudget {budget.key} selects its pods, and Hangar makes "
                    "one too. Delete it.",
                    retry_after=5,
                )

    def _deployment(self, name: str) -> Deployment | None:
        found = self._informers[objects.DEPLOYMENT.name].get(key_in(name))
        return Deployment.parse(found) if found else None

    def _owned(self, name: str, *kinds: str) -> Iterator[tuple[Informer[Object], Object]]:
        """Not those that were orphaned on purpose, nor a user's own with our labels."""
        tenant = key_in(name).partition("/")[2]
        for kind, key in sorted(self._index.get(name, ())):
            if kind in kinds and (found := self._informers[kind].get(key)):
                owner = Resource.parse(found).controller
                named = owner and (names.is_preflight(key_in(name)) or owner.name == tenant)
                if owner and named and owner.kind == Tenant.KIND.name:
                    yield self._informers[kind], found

    def _follow(self, kind: Kind) -> None:
        informer = self._informers[kind.name] = Informer(self._hub, kind, dict, _OURS)
        informer.listeners.append(
            lambda *changed: self._on_change(
                kind, *(Resource.parse(one) if one else None for one in changed)
            )
        )
        self._following[kind.name] = self._tasks.create_task(informer.run())

    def _unfollow(self, name: str) -> None:
        if informer := self._informers.pop(name, None):
            self._following.pop(name).cancel()
            for resource in informer.objects.values():
                self._on_change(informer.kind, Resource.parse(resource), None)

    async def _follow_routes(self) -> bool:
        """Gateway API may be installed at any time, and a new release drops old versions."""
        route = objects.TLS_ROUTE
        for version in _ROUTE_VERSIONS:
            kind = route._replace(api_version=route.api_version.replace("v1", version))
            request = Request("GET", group_path(kind.api_version), missing_ok=True)
            served = [r["name"] for r in (await self._hub.send(request)).get("resources", [])]
            if kind.plural in served:
                if (known := self._informers.get(route.name)) is None or known.kind != kind:
                    self._unfollow(route.name)
                    self._follow(kind)
                return True
        self._unfollow(route.name)
        return False

    def _on_change(self, kind: Kind, before: Resource | None, after: Resource | None) -> None:
        for resource, present in ((before, False), (after, True)):
            if resource and resource.labels.get(names.NAME_LABEL):
                name = names.tenant_workload(tenant_labelled_on(resource))
                entries, entry = self._index[name], (kind.name, resource.key)
                (entries.add if present else entries.discard)(entry)
                if not entries:
                    del self._index[name]
                self._announce(name)

    def _on_limit_range(self, before: Resource | None, after: Resource | None) -> None:
        if after and not before:
            for name in [n for n in self._index if key_in(n).startswith(f"{after.namespace}/")]:
                self._announce(name)

    def _announce(self, name: str) -> None:
        for listener in self.listeners:
            listener(name)
