import asyncio
import copy
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from ipaddress import ip_address
from typing import Self

from msgspec.structs import replace

from hangar._api import names
from hangar._api.names import key_in
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.merge import merged
from hangar._kube.objects import (
    Kind,
    Object,
    beside,
    controller_of,
    dig,
    group_path,
    key_of,
    labels_of,
)
from hangar._kube.selectors import selects
from hangar._kube.verbs import Request
from hangar._runtimes.kubernetes import deployment, status
from hangar._runtimes.kubernetes.exposure import exposure_of
from hangar._runtimes.kubernetes.gateways import Gateways
from hangar._runtimes.kubernetes.keeper import Keeper
from hangar._runtimes.kubernetes.tunnels import Tunnels
from hangar._support.address import Address, Network
from hangar._support.errors import Stalled, Waiting
from hangar._workload import (
    Attendance,
    Cause,
    Exposure,
    Front,
    Port,
    ReplicaStatus,
    Tool,
    Workload,
    WorkloadStatus,
)

_OURS = f"{names.PROJECT_LABEL}=kamaji"
_FRONTS = (objects.SERVICE.name, objects.INGRESS.name, objects.TLS_ROUTE.name)
_ROUTE_VERSIONS = ("v1", "v1alpha3", "v1alpha2")


class KubernetesRuntime:
    def __init__(
        self,
        hub: Client,
        tasks: asyncio.TaskGroup,
        tunnels: Tunnels,
        external_ranges: Sequence[Network],
    ) -> None:
        self.listeners: list[Callable[[str], None]] = []
        self._hub = hub
        self._tasks = tasks
        self._tunnels = tunnels
        self._keeper = Keeper(hub)
        self._rehearsing = False
        self._external_ranges = external_ranges
        self._gateways: Gateways | None = None
        self._informers: dict[str, Informer] = {}
        self._index: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
        """The kinds and keys of each Workload's objects."""

    async def start(self) -> None:
        await self._follow_routes()
        for kind in (
            objects.DEPLOYMENT,
            objects.DISRUPTION_BUDGET,
            objects.SERVICE,
            objects.INGRESS,
        ):
            self._follow(Informer(self._hub, kind, _OURS))
        self._follow(Informer(self._hub, objects.POD, names.REPLICA_SELECTOR, status.trimmed))
        for informer in self._informers.values():
            await informer.synced.wait()

    async def use_gateways(self, namespace: str, wakes_at_once: int) -> None:
        self._gateways = Gateways(self._hub, namespace, wakes_at_once, self._announce)
        for informer in self._gateways.informers:
            self._tasks.create_task(informer.run())
            await informer.synced.wait()

    def workloads(self) -> list[str]:
        return list(self._index.keys() | (self._gateways.listings if self._gateways else ()))

    def status(self, name: str) -> WorkloadStatus:
        pods = [pod for _, pod in self._objects(name, objects.POD.name)]
        found = status.status_of(self._deployment(name), pods, self._api_port(name))
        if self._gateways and (entry := self._gateways.listings.get(name)):
            return replace(found, door=entry.door, asleep=self._gateways.is_asleep(name))
        return found

    def _api_port(self, name: str) -> int:
        service = self._informers[objects.SERVICE.name].get(key_in(name))
        return int(dig(service, "spec.ports", [{"port": 0}])[0]["port"])

    async def attend(self, name: str, attendance: Attendance) -> None:
        if self._gateways:
            before = self.status(name)
            await self._gateways.attend(name, attendance, self._api_port(name), before)
            if before.asleep and not self._gateways.is_asleep(name):
                await self._scale(name, attendance.replicas)

    def ignored(self, workload: Workload) -> dict[str, list[str]]:
        return {}

    async def expose(self, name: str, front: Front) -> Exposure:
        # It would take that address's traffic from every pod of the cluster.
        for address in front.objects[0]["spec"].get("externalIPs", []):
            if not any(ip_address(address) in network for network in self._external_ranges):
                raise Stalled(
                    "AddressNotAllowed",
                    f"{address} may not be an external IP. An administrator can allow it, with "
                    "externalIPRanges in the chart.",
                )
        made, gateways = [], None if self._rehearsing else self._gateways
        service, *others = front.objects
        if gateways and await gateways.steer(name, service, front.sleepy, self.status(name)):
            # It selects nothing. Without a selector, its pods' old EndpointSlices would stay.
            service = merged(service, {"spec": {"selector": {names.ROUTE_LABEL: "gateway"}}})
        for wanted in (service, *others):
            if wanted["kind"] == objects.TLS_ROUTE.name and not await self._follow_routes():
                raise Stalled(
                    "NoGatewayAPI",
                    "spec.controlPlane.gateway needs the TLSRoute kind, which this cluster does "
                    "not serve. Install Gateway API's CRD for it.",
                    retry_after=5,
                )
            made.append(await self._keeper.ensure(self._informers[wanted["kind"]], wanted))
        planned = {(wanted["kind"], key_of(wanted)) for wanted in front.objects}
        for informer, found in self._owned(name, *_FRONTS):
            if (informer.kind.name, key_of(found)) not in planned:
                await self._keeper.discard(informer, found)
        return await exposure_of(front, made[0], made[1:])

    def would_roll(self, workload: Workload) -> Cause | None:
        current, (wanted, _) = (
            self.status(workload.name),
            deployment.render(key_in(workload.name), workload),
        )
        return current.roll_to(deployment.revision_of(wanted))

    async def apply(self, workload: Workload) -> None:
        if self._rehearsing:
            await self._check_budgets(workload)
        if self._gateways and self._gateways.is_asleep(workload.name):
            workload = replace(workload, replicas=0)
        for wanted in deployment.render(key_in(workload.name), workload):
            await self._keeper.ensure(self._informers[wanted["kind"]], wanted)

    async def reach(self, name: str) -> Address:
        serving = {
            r.host_name: r.address for r in self.status(name).replicas if r.updated and r.address
        }
        if not serving:
            raise Waiting("Starting", "Waiting for a replica to serve.")
        pod, address = next(iter(serving.items()))
        return await self._tunnels.reach(name, f"{key_in(name).partition('/')[0]}/{pod}", address)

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

    def rehearsal(self) -> Self:
        twin = copy.copy(self)
        twin._keeper, twin._rehearsing = Keeper(self._hub, dry_run=True), True
        return twin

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
        for informer, found in self._owned(name, *_FRONTS, objects.DISRUPTION_BUDGET.name):
            await self._keeper.discard(informer, found)
        for informer, found in self._owned(name, objects.DEPLOYMENT.name):
            if self.status(name).replicas:
                return False
            await self._keeper.discard(informer, found)
        return bool(self._deployment(name)) or not self.status(name).replicas

    async def _check_budgets(self, workload: Workload) -> None:
        """A pod under two budgets cannot be evicted."""
        assert workload.on_cluster
        key, labels = key_in(workload.name), workload.on_cluster.pod_metadata["labels"]
        listing = await self._hub.list(objects.DISRUPTION_BUDGET, key.partition("/")[0])
        for budget in listing["items"]:
            selector = dig(budget, "spec.selector")
            if key_of(budget) != key and selector is not None and selects(selector, labels):
                raise Stalled(
                    "NotAdoptable",
                    f"PodDisruptionBudget {key_of(budget)} selects its pods, and Hangar makes "
                    "one too. Delete it.",
                    retry_after=5,
                )

    def _deployment(self, name: str) -> Object:
        return self._informers[objects.DEPLOYMENT.name].get(key_in(name))

    def _objects(self, name: str, *kinds: str) -> Iterator[tuple[Informer, Object]]:
        for kind, key in sorted(self._index.get(name, ())):
            if kind in kinds and (found := self._informers[kind].get(key)):
                yield self._informers[kind], found

    def _owned(self, name: str, *kinds: str) -> Iterator[tuple[Informer, Object]]:
        """Not those that were orphaned on purpose, nor a user's own with our labels."""
        key = key_in(name)
        for informer, found in self._objects(name, *kinds):
            owner = controller_of(found)
            named = names.is_trial(key) or owner.get("name") == key.partition("/")[2]
            if named and owner.get("kind") == names.TENANT.name:
                yield informer, found

    def _follow(self, informer: Informer) -> None:
        self._informers[informer.kind.name] = informer
        informer.listeners.append(partial(self._on_change, informer.kind))
        self._tasks.create_task(informer.run())

    async def _follow_routes(self) -> bool:
        """Gateway API may be installed at any time, in any of its versions."""
        route = objects.TLS_ROUTE
        for version in () if route.name in self._informers else _ROUTE_VERSIONS:
            kind = route._replace(api_version=route.api_version.replace("v1", version))
            request = Request("GET", group_path(kind.api_version), missing_ok=True)
            served = [r["name"] for r in (await self._hub.send(request)).get("resources", [])]
            if kind.plural in served and route.name not in self._informers:
                self._follow(Informer(self._hub, kind, _OURS))
        return route.name in self._informers

    def _on_change(self, kind: Kind, before: Object, after: Object) -> None:
        for resource, present in ((before, False), (after, True)):
            if tenant := resource and labels_of(resource).get(names.NAME_LABEL):
                name = names.tenant_workload(beside(resource, tenant))
                entries, entry = self._index[name], (kind.name, key_of(resource))
                (entries.add if present else entries.discard)(entry)
                if not entries:
                    del self._index[name]
                self._announce(name)

    def _announce(self, name: str) -> None:
        for listener in self.listeners:
            listener(name)
