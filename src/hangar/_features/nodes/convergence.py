"""Brings the nodes of a running tenant in line with their NodeSet."""

from msgspec.structs import replace

from hangar._binaries.catalog import CONDA_COREDNS, KONNECTIVITY
from hangar._features.nodes import drain, renewal, status, volumes
from hangar._features.nodes.addons.installer import Installer
from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.plan import (
    REGISTRY_NOTICE,
    NodePlanner,
    registry_notice,
    storage_class,
)
from hangar._features.nodes.resource import NodeSet
from hangar._features.nodes.status import Observed
from hangar._features.nodes.token import JoinToken, mark_not_ready
from hangar._features.tenant.plan import addons, konnectivity
from hangar._kube.objects import CONFIG_MAP, key_of
from hangar._local_cluster import Cluster, Node, NodeStatus
from hangar._runtime.base import NodeHost
from hangar._support.errors import Stalled, Waiting
from hangar._workload import Tool


class Convergence:
    def __init__(
        self,
        resource: NodeSet,
        planner: NodePlanner,
        host: NodeHost,
        cache: TenantCache | None,
        token: JoinToken,
    ) -> None:
        self._key = resource.key
        self._id = resource.disks
        self._status = resource.status
        self._addons = Installer(resource, host, planner.tenant.settled_version)
        self._planner = planner
        self._host = host
        self._cache = cache
        self._token = token
        self._recorded = {node.name: node for node in resource.status.nodes}
        self._programs: dict[str, str] = {}
        self._images: list[str] = []
        self._wanted = range(1, planner.spec.replicas + 1)

    @property
    def observed(self) -> list[Observed]:
        """Each node that is wanted, or of which something is left."""
        disks = self._host.clusters[self._id].nodes if self._id in self._host.clusters else {}
        registered = self._cache.numbers if self._cache else set()
        return [
            Observed(
                number,
                name,
                self._planner.address(number),
                disks.get(name),
                self._cache.nodes.get(name) if self._cache else None,
                self._recorded.get(name),
            )
            for number, name in self._planner.possible()
            if number in self._wanted or number in registered or name in disks
        ]

    async def boot(self) -> Cluster:
        """What needs no API server, so that nodes start while the control plane does."""
        tenant, asked = self._planner.tenant, self._planner.tenant.spec.addons
        tools = [Tool(name, tenant.settled_version) for name in ("kubelet", "kubeadm")]
        self._programs = self._host.programs(self._key, tools)
        tools, dns = self._addons.tools, None
        if addons.is_built_here(tenant, asked.core_dns):
            current = self._status.core_dns_version or CONDA_COREDNS
            tools.append(dns := self._host.coredns(self._key, tenant.settled_version, current))
        if addons.is_built_here(tenant, asked.kube_proxy):
            # The next version's too, so that it is there when the DaemonSet changes.
            versions = dict.fromkeys((tenant.settled_version, tenant.version))
            tools += [Tool("kube-proxy", version) for version in versions]
        if konnectivity.is_built_here(tenant):
            tools.append(Tool(konnectivity.AGENT, KONNECTIVITY.default_version))
        self._images = await self._host.images(self._key, tools)
        cluster = await self._apply()
        booted = [node.host for node in self.observed if node.host and node.host.joined]
        if dns and all(set(self._images) <= set(host.images) for host in booted):
            self._status.core_dns_version = dns.version
        running = [node for node in self.observed if node.host and node.host.boot_id]
        # Any node may get the calls, and one that an earlier release started cannot answer them.
        are_current = not any(node.is_outdated(self._plan(node)) for node in running)
        self._status.serves_metrics = bool(running) and (
            self._status.serves_metrics or are_current
        )
        return cluster

    async def _register(self, cache: TenantCache) -> None:
        planner = self._planner
        for node in (one for one in self.observed if one.number in self._wanted):
            at_first = planner.first_spec(node.number, node.pod_ranges)
            await cache.ensure_node(planner.node_object(node.number), at_first)
            await renewal.mark_if_renewed(node, planner.ca, cache)
        await self._bootstrap(cache)
        if joining := [node for node in self.observed if node.host and not node.host.joined]:
            for node in joining:
                await mark_not_ready(cache, node.name)
            await self._token.provide(cache, planner.endpoint)
        else:
            await self._token.withdraw(cache)

    async def join(self, cache: TenantCache) -> None:
        """Raises NotReady until every node is as the spec says."""
        await self._register(cache)
        cluster = await self._apply()

        staying = [node for node in self.observed if node.number in self._wanted]
        outdated = [node for node in staying if node.is_outdated(self._plan(node))]
        needs_ready = self._planner.spec.network.default_cni
        for node in staying:
            if node not in outdated and node.is_up(needs_ready):
                await drain.uncordon(cache, node.name)
        # One that is down anyway goes first: the change may be what mends it.
        broken = [node for node in outdated if not node.is_up(needs_ready) and node.failure]
        if not broken:
            current = [node for node in staying if node not in outdated]
            reported = self._host.clusters[self._id]
            if obstacle := status.obstacle(self._key, cluster, reported, current, needs_ready):
                raise obstacle
            for node in reversed(self.observed[len(staying) :]):
                await self._remove(cache, node)
        for node in (broken or outdated)[:1]:
            if len(staying) > 1 and not broken:
                await drain.drain(cache, node.name, for_good=False)
            await self._apply(restart=node.name)
            raise Waiting("Restarting", f"Restarting {node.name} with its new settings.")
        await self._install_addons(cache, cluster)
        if refusal := self._host.clusters[self._id].refusal:
            raise Stalled("PortTaken", f"{refusal}.")

    async def _install_addons(self, cache: TenantCache, cluster: Cluster) -> None:
        await self._addons.install(cache, cluster.trusted)
        await self._apply()  # With metrics-server's address.
        if self._planner.spec.network.default_cni:
            await self._addons.await_start(cache)

    def _plan(self, node: Observed) -> Node:
        return self._planner.node(node.number, self._programs, node.pod_ranges)

    async def _apply(self, restart: str | None = None) -> Cluster:
        nodes, token = [], self._token.usable
        for node in self.observed:
            if node.number in self._wanted or node.host:
                joins = token and not (node.host or NodeStatus()).joined and node.resource
                config = self._planner.join_config(node.number, token) if token and joins else None
                renewed = self._cache and renewal.renewal_for(node, self._planner.ca, self._cache)
                nodes.append(
                    replace(
                        planned := self._plan(node),
                        files=planned.files | self._addons.files,
                        join_config=config,
                        may_restart=node.name == restart,
                        renewal=renewed,
                    )
                )
        cluster = self._planner.cluster(nodes, self._images, self._host.log_directory(self._key))
        await self._host.apply(self._id, cluster)
        return cluster

    async def _bootstrap(self, cache: TenantCache) -> None:
        notice = registry_notice(self._planner.spec)
        if cache.settled.get("bootstrap") != notice:
            for kind, resource in storage_class():
                # Only if absent: the user may have made another class the default.
                if not await cache.client.get(kind, key_of(resource)):
                    await cache.client.create(kind, resource)
            for kind, resource in notice:
                await cache.client.apply(kind, resource)
            published = not notice and await cache.client.get(CONFIG_MAP, REGISTRY_NOTICE)
            if published and addons.is_ours(published):
                await cache.client.delete(CONFIG_MAP, REGISTRY_NOTICE)
            cache.settled["bootstrap"] = notice

    async def _remove(self, cache: TenantCache, node: Observed) -> None:
        if node.host:
            if held := volumes.held_by(cache, node.name):
                raise Stalled(
                    "NodeHoldsData",
                    f"Removing {node.name} would erase {', '.join(held[:5])}. Delete that first, "
                    f"or go back to {node.number} nodes.",
                )
            await drain.drain(cache, node.name, for_good=True)
            await self._host.erase_node(self._id, node.name)
        await drain.forget(cache, node.name)
        raise Waiting("Removing", f"Removing {node.name}.", retry_after=0.5)
