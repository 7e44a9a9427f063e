"""The NodeSet reconciler. It has the node helper run the nodes, and joins them to the tenant."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from hangar._api import names
from hangar._api.tenant import STOPPED, UNDELETING_ANNOTATION, Tenant, is_paused
from hangar._binaries import catalog
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._controller.watches import Watch, source, watches
from hangar._features.datastore.connections import DataStores
from hangar._features.nodes import drain, serving, status, volumes
from hangar._features.nodes.cache import TenantCache, TenantCaches
from hangar._features.nodes.convergence import Convergence
from hangar._features.nodes.plan import NodePlanner
from hangar._features.nodes.resource import NodeSet
from hangar._features.nodes.steps import local_nodes
from hangar._features.nodes.token import JoinToken
from hangar._features.retention import plan as retention
from hangar._features.retention.resource import RetainedTenant
from hangar._features.tenant import credentials
from hangar._features.tenant.client import ca_of, data_of
from hangar._features.tenant.config import TenantConfig
from hangar._kube import kubeconfig
from hangar._kube.models import Secret
from hangar._kube.verbs import ApiError, Unreachable
from hangar._local_cluster import Subnet
from hangar._pki.certificates import public_key_hash
from hangar._runtime.base import NodeHost
from hangar._support.address import Address
from hangar._support.errors import NotReady, Stalled, Waiting

RESYNC_SECONDS = 60


@dataclass(eq=False)
class NodeSetReconciler(StatusReconciler[NodeSet]):
    kind = NodeSet
    finalizer = f"{names.HANGAR}/nodes"

    host: NodeHost
    caches: TenantCaches
    datastores: DataStores

    def __post_init__(self) -> None:
        self._tokens: defaultdict[str, JoinToken] = defaultdict(JoinToken)

    def watches(self) -> Iterable[Watch]:
        yield watches(
            Tenant, lambda tenant: [tenant.key] if self.hub.get(NodeSet, tenant.key) else []
        )
        yield source(self.host.listeners)
        yield source(self.caches.listeners)

    def manages(self, node_set: NodeSet) -> bool:
        return not ((tenant := self.hub.get(Tenant, node_set.key)) and is_paused(tenant))

    async def process(self, key: str) -> float | None:
        """Nodes run on through a pause or a fault in the spec, so their policies must hold."""
        node_set, tenant = self.hub.get(NodeSet, key), self.hub.get(Tenant, key)
        runs = node_set and any(node.boot_id for node in node_set.status.nodes)
        admin = data_of(self.hub, key, credentials.ADMIN).get("super-admin.svc")
        if runs and admin and tenant and not (tenant.is_stopped or tenant.is_deleting):
            await self.host.connect(start=False)
            await self._cache(tenant, admin)
        return await super().process(key)

    async def forget(self, key: str) -> None:
        await self._stop_others(key, "")
        await self._close_cache(key)

    async def reconcile(self, node_set: NodeSet) -> Result:
        await self._stop_others(key := node_set.key, node_set.disks)
        tenant = self.hub.get(Tenant, key)
        node_set.status.tenant_generation = tenant.metadata.generation if tenant else 0
        if not tenant or tenant.is_deleting or UNDELETING_ANNOTATION in tenant.annotations:
            await self._stop(node_set)
            raise Waiting("NoTenant", f"Waiting for the TenantControlPlane {key}.")
        if tenant.is_stopped:
            await self._stop(node_set)
            raise Waiting(STOPPED, "Stopped with the tenant; the disks are kept.")
        await (self._run(node_set, tenant) if node_set.has_nodes else self._stop(node_set))
        count = len(node_set.status.nodes)
        return Result(f"{count} node{' is' if count == 1 else 's are'} running.")

    async def report(self, node_set: NodeSet, outcome: Result | NotReady) -> None:
        own = node_set.status
        own.observed_generation = node_set.metadata.generation
        own.replicas, own.ready_replicas = len(own.nodes), sum(node.ready for node in own.nodes)
        self.requeue(node_set.key, RESYNC_SECONDS)
        await super().report(node_set, outcome)

    async def finalize(self, node_set: NodeSet) -> None:
        hub, key = self.hub, node_set.key
        # First, as the tenant can be retained during the call.
        if (tenant := hub.get(Tenant, key)) and await self._is_to_be_retained(tenant):
            raise Waiting("Deleting", "Waiting for the tenant to be retained.", retry_after=0.2)
        if any(one.spec.disks == node_set.disks for one in hub.list(RetainedTenant)):
            await self._stop(node_set)
        else:
            await self.host.connect(start=bool(node_set.status.subnet))
            await self.host.erase(node_set.disks)
        self.host.erase_images(key)
        if (cache := self.caches.get(key)) and tenant and not tenant.is_deleting:
            with suppress(ApiError, Unreachable):
                for name in list(cache.nodes.objects):
                    await drain.forget(cache, name)
        await self._close_cache(key)

    async def _is_to_be_retained(self, tenant: Tenant) -> bool:
        if not retention.outlives_deletion(tenant, self.datastores.home_of(tenant)):
            return False
        going = await self.hub.is_going(tenant.key)
        return going and not self.hub.get(RetainedTenant, retention.name_for(tenant))

    async def _run(self, node_set: NodeSet, tenant: Tenant) -> None:
        key, disks, own = node_set.key, node_set.disks, node_set.status
        config = TenantConfig.of(tenant, local_nodes(node_set))
        self.host.check(ipvs=node_set.spec.network.kube_proxy_mode == "ipvs")
        await self.host.connect()
        ranges = [str(network) for network in (*config.pod_networks, *config.service_networks)]
        own.subnet = await self.host.reserve(
            disks, key, node_set.spec.network.subnet, own.subnet or None, ranges
        )
        if not own.nodes:  # Now, so that the tenant's first CoreDNS is the right one.
            own.core_dns_version = catalog.release_of(config.version).coredns
        admin = data_of(self.hub, key, credentials.ADMIN)
        if not (config.local_nodes and tenant.has_certificates and "super-admin.svc" in admin):
            raise Waiting("Starting", "Waiting for the tenant's certificates.", retry_after=0.2)
        planner = await self._planner(config, node_set, admin["admin.conf"])
        cache = await self._cache(tenant, admin["super-admin.svc"])
        convergence = Convergence(node_set, planner, self.host, cache, self._tokens[key])
        try:
            await convergence.boot()
            if cache:
                await serving.approve(cache, planner)
                await volumes.provision(cache, self.host, disks)
            if not (cache and tenant.is_ready):
                raise status.for_tenant(tenant)
            await convergence.join(cache)
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.code in (400, 422):
                message = f"The tenant refuses: {error.causes}. Correct the spec."
                raise Stalled("TenantRefused", message, retry_after=5) from error
            raise Waiting(
                "Starting", f"Waiting for the tenant's API: {error}.", retry_after=0.5
            ) from error
        finally:
            own.nodes = [node.summary() for node in convergence.observed]
            own.failed_image = next(
                filter(None, (n.failed_image for n in convergence.observed)), None
            )

    async def _planner(self, tenant: TenantConfig, node_set: NodeSet, admin: bytes) -> NodePlanner:
        url = urlsplit(kubeconfig.parse(admin, credentials.ADMIN).server)
        endpoint = tenant.for_nodes(Address(str(url.hostname), url.port or 443))
        proxies = {}
        if name := node_set.spec.proxy_secret_name:
            if not (secret := await self.hub.read(Secret, key := node_set.beside(name))):
                message = (
                    f"spec.proxySecretName names Secret {key}, which does not exist. Create it."
                )
                raise Stalled("SecretMissing", message, retry_after=1)
            proxies = {
                n: value.decode(errors="replace").strip() for n, value in secret.data.items()
            }
        ca, subnet = ca_of(self.hub, tenant.key), Subnet(node_set.status.subnet)
        planner = NodePlanner(
            tenant,
            node_set.spec,
            subnet,
            endpoint,
            public_key_hash(ca["ca.crt"]),
            proxies,
            ca,
            self.host.image_cache,
        )
        planner.check()
        return planner

    async def _cache(self, tenant: Tenant, admin: bytes) -> TenantCache | None:
        key, access = tenant.key, kubeconfig.parse(admin, credentials.ADMIN)
        if self.caches.access(key) not in (None, access):
            await self._close_cache(key)
        if not self.caches.access(key) and tenant.serves:
            self.caches.open(key, access)
        return self.caches.get(key)

    async def _close_cache(self, key: str) -> None:
        self._tokens.pop(key, None)
        await self.caches.close(key)

    async def _stop_others(self, key: str, disks: str) -> None:
        """Somebody has removed a finalizer by hand. The disks stay until the home is purged."""
        for cluster_id, cluster in list(self.host.clusters.items()):
            if cluster.owner == key and cluster_id != disks:
                await self.host.stop(cluster_id)

    async def _stop(self, node_set: NodeSet) -> None:
        await self._close_cache(node_set.key)
        # Nodes that are known to be at rest are no reason to ask for root.
        await self.host.connect(
            start=bool(node_set.status.subnet) and not status.was_at_rest(node_set)
        )
        if not await self.host.stop(node_set.disks):
            raise Waiting("Stopping", "Waiting for the nodes to stop.")
        for node in node_set.status.nodes:
            node.ready, node.boot_id = False, ""
