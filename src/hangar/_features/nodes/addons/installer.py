"""Installs a NodeSet's add-ons once its nodes have their images, and removes those that go."""

import asyncio
import functools
import json
import time
from pathlib import Path

from hangar._binaries.catalog import minor_of
from hangar._features.nodes.addons import ingress, metrics
from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.resource import NodeSet
from hangar._features.tenant.installing import ensure_addon
from hangar._kube import discovery
from hangar._kube.models import CustomResourceDefinition, Deployment, Service
from hangar._kube.objects import CRD, GATEWAY_CLASS, Object, group_path, key_of
from hangar._kube.planned import Planned
from hangar._kube.verbs import Request
from hangar._local_cluster import METRICS_FILE
from hangar._runtime.base import NodeHost
from hangar._support.digest import digest
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._workload import Tool

_REPAIR_SECONDS = 55


class Installer:
    """For one reconcile. Until it is installed, an add-on holds up nothing else."""

    def __init__(self, node_set: NodeSet, host: NodeHost, version: str) -> None:
        self._node_set, self._host = node_set, host
        self._has_gateway_api = minor_of(version) >= ingress.FIRST_MINOR_WITH_GATEWAY_API
        asked, nodes = node_set.spec.addons, host.clusters[node_set.disks].nodes.values()
        is_used = metrics.ADDON in node_set.status.addons or any(n.wants_metrics for n in nodes)
        self._awaited = {
            metrics.ADDON: asked.metrics_server == "Always",
            ingress.ADDON: asked.ingress,
        }
        has_metrics = {"Always": True, "OnDemand": is_used, "Never": False}[asked.metrics_server]
        wanted = {
            metrics.ADDON: [metrics.TOOL] * has_metrics,
            ingress.ADDON: [ingress.TOOL, ingress.CRDS] * asked.ingress,
        }
        self._programs: dict[str, dict[str, str]] = {}
        self._obstacles: dict[str, NotReady] = {}
        for name, tools in ((name, tools) for name, tools in wanted.items() if tools):
            try:
                self._programs[name] = host.programs(node_set.key, tools)
            except NotReady as obstacle:
                self._obstacles[name] = obstacle

    @property
    def tools(self) -> list[Tool]:
        """Those of which the nodes need an image."""
        return [one.TOOL for one in (metrics, ingress) if one.ADDON in self._programs]

    @property
    def files(self) -> dict[str, str]:
        """For each node."""
        message = "metrics-server is starting. Try again in a moment."
        if obstacle := self._obstacles.get(metrics.ADDON):
            message = str(obstacle)
            if not isinstance(obstacle, Stalled):
                message = "Hangar is building metrics-server, once. Try again in a few minutes."
        address = self._node_set.status.metrics_server_ip
        return {METRICS_FILE: json.dumps({"address": address, "message": message})}

    async def install(self, cache: TenantCache, trusted: str) -> None:
        planned = {
            metrics.ADDON: metrics.server(digest(trusted)),
            ingress.ADDON: ingress.controller(self._has_gateway_api),
        }
        # A reset restarts the nodes, and may have taken the objects away.
        boots = [node.boot_id for node in self._host.clusters[self._node_set.disks].nodes.values()]
        for name in planned.keys() - self._obstacles.keys():
            is_wanted = name in self._programs
            period = time.monotonic() // _REPAIR_SECONDS if is_wanted else None
            if cache.settled.get(name) != (
                state := (planned[name], boots, period, self._node_set.status.metrics_server_ip)
            ):
                await self._ensure(cache, name, planned[name], is_wanted)
                cache.settled[name] = state
        kept = self._obstacles.keys() & self._node_set.status.addons
        self._node_set.status.addons = sorted({*self._programs, *kept})

    async def _ensure(self, cache: TenantCache, name: str, planned: Planned, wanted: bool) -> None:
        if wanted and name == ingress.ADDON and self._has_gateway_api:
            await _add_gateway_api(cache, Path(self._programs[name][ingress.CRDS.name]))
        places = [(kind, key_of(resource)) for kind, resource in planned]
        await ensure_addon(cache.client, name, planned * wanted, places)
        if name == metrics.ADDON:
            service = await cache.client.read(Service, metrics.KEY) if wanted else None
            self._node_set.status.metrics_server_ip = service.spec.cluster_ip if service else ""

    async def await_start(self, cache: TenantCache) -> None:
        """Of those that the spec names. It is no fault of the nodes if one goes down later."""
        for addon in (one for one in (metrics, ingress) if self._awaited[one.ADDON]):
            if obstacle := self._obstacles.get(addon.ADDON):
                raise obstacle
            generation = self._node_set.metadata.generation
            if cache.settled.get(memo := f"{addon.ADDON} runs") != generation:
                found = await cache.client.read(Deployment, addon.KEY)
                if not (found and found.status.available_replicas):
                    message = f"Waiting for Deployment {addon.KEY}."
                    raise Waiting("Starting", message, retry_after=0.3)
                cache.settled[memo] = generation


def _crds_by_kind(listing: Path) -> dict[str, Object]:
    return {crd["spec"]["names"]["kind"]: crd for crd in json.loads(listing.read_bytes())}


@functools.cache
def _kinds_in(listing: Path) -> list[str]:
    """Every repair asks, and the file is large."""
    return list(_crds_by_kind(listing))


async def _add_gateway_api(cache: TenantCache, listing: Path) -> None:
    """Its CRDs are neither changed nor removed, as that could take users' routes along."""
    version = GATEWAY_CLASS.api_version
    answer = await cache.client.send(Request("GET", group_path(version), missing_ok=True))
    served = discovery.kinds_listed(version, answer)
    if missing := [k for k in await asyncio.to_thread(_kinds_in, listing) if k not in served]:
        crds = await asyncio.to_thread(_crds_by_kind, listing)
        for crd in (crds[kind] for kind in missing):
            if not (present := await cache.client.read(CustomResourceDefinition, key_of(crd))):
                await cache.client.apply(CRD, crd)
            elif "v1" not in [one.name for one in present.spec.versions]:
                raise Stalled(
                    "OldGatewayAPI",
                    f"The ingress add-on needs version v1 of the CRD {present.name}. Upgrade the "
                    f"tenant's Gateway API to {ingress.CRDS.version}, or leave out the add-on.",
                    retry_after=2,
                )
        raise Waiting("Starting", "Waiting for the CRDs of Gateway API.", retry_after=0.3)
