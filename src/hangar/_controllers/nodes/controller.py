"""One pass over a NodeSet, from its spec and its tenant's to its status."""

from collections import defaultdict
from contextlib import suppress
from urllib.parse import urlsplit

from hangar._api import names
from hangar._api.node_set import NodeSetSpec
from hangar._controllers.context import Context, intent_of
from hangar._controllers.nodes import drain, volumes
from hangar._controllers.nodes.convergence import Convergence
from hangar._controllers.nodes.token import JoinToken
from hangar._controllers.nodes.view import View
from hangar._kube import kubeconfig
from hangar._kube.objects import (
    SECRET,
    Object,
    dig,
    is_deleting,
    is_true,
    key_of,
    secret_data,
)
from hangar._kube.queue import WorkQueue
from hangar._kube.verbs import ApiError, Unreachable
from hangar._local_cluster import Subnet
from hangar._pki.certificates import public_key_hash
from hangar._plan import credentials, node_status
from hangar._plan.nodes import NodePlanner
from hangar._plan.tenant import Tenant
from hangar._runtimes.base import NodeHost
from hangar._support.address import Address
from hangar._support.errors import NotReady, Stalled, Waiting

RESYNC_SECONDS = 60


class NodeSetController:
    def __init__(self, context: Context, host: NodeHost) -> None:
        self.queue = WorkQueue("nodeset", self.reconcile)
        self._context = context
        self._host = host
        self._views: dict[str, View] = {}
        self._tokens: defaultdict[str, JoinToken] = defaultdict(JoinToken)
        context.node_sets.listeners.append(self._on_node_set)
        context.tenants.listeners.append(self._on_tenant)
        host.listeners.append(self.queue.add)

    async def close(self) -> None:
        for key in list(self._views):
            await self._look_away(key)

    def _on_node_set(self, before: Object, after: Object) -> None:
        if intent_of(before) != intent_of(after):
            self.queue.add(key_of(before or after))

    def _on_tenant(self, before: Object, after: Object) -> None:
        if self._context.node_sets.get(key := key_of(before or after)):
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        resource, tenant = context.node_sets.get(key), context.tenants.get(key)
        if names.is_paused(tenant):
            return None
        for cluster_id, cluster in list(self._host.clusters.items()):
            # Somebody removed a finalizer by hand. The disks stay until the home is purged.
            if cluster.owner == key and cluster_id != dig(resource, "metadata.uid"):
                await self._host.stop(cluster_id)
        if not resource or (
            is_deleting(resource)
            and names.NODE_SET_FINALIZER not in dig(resource, "metadata.finalizers", [])
        ):
            await self._look_away(key)
            return None
        if not is_deleting(resource):
            resource = await context.set_finalizer(
                context.node_sets, resource, names.NODE_SET_FINALIZER, present=True
            )

        status, obstacle = dict(resource.get("status", {})), None
        try:
            if is_deleting(resource):
                await self._finalize(resource, tenant)
                return None
            await self._converge(resource, tenant, status)
        except NotReady as error:
            obstacle = error
        await context.report(
            context.node_sets, resource, node_status.finish(resource, tenant, status, obstacle)
        )
        return (
            RESYNC_SECONDS
            if not obstacle or obstacle.retry_after is None
            else obstacle.retry_after
        )

    async def _converge(self, resource: Object, tenant_resource: Object, status: Object) -> None:
        key, cluster_id = key_of(resource), resource["metadata"]["uid"]
        spec = NodeSetSpec.model_validate(resource["spec"])
        if not tenant_resource or is_deleting(tenant_resource):
            await self._stop(resource, status)
            raise Waiting("NoTenant", f"Waiting for the TenantControlPlane {key}.")
        if names.is_stopped(tenant_resource):
            await self._stop(resource, status)
            raise Waiting(names.STOPPED, "Stopped with the tenant; the disks are kept.")
        if not (spec.replicas or status.get("nodes")):
            await self._stop(resource, status)
            return

        tenant = Tenant.of(tenant_resource, resource)
        self._host.check()
        await self._host.connect()
        ranges = [str(network) for network in (*tenant.pod_networks, *tenant.service_networks)]
        subnets = spec.network.subnet, status.get("subnet")
        status["subnet"] = await self._host.reserve(cluster_id, key, *subnets, ranges)
        admin = secret_data(self._context.secrets.get(f"{key}-{credentials.ADMIN}"))
        if not (
            tenant.local_nodes
            and dig(tenant_resource, "status.kubeconfig")
            and "super-admin.svc" in admin
        ):
            raise Waiting("Starting", "Waiting for the tenant's certificates.", retry_after=0.2)

        planner = await self._planner(tenant, spec, status["subnet"], admin["admin.conf"])
        view = await self._view(key, tenant_resource, admin["super-admin.svc"])
        convergence = Convergence(resource, planner, self._host, view, self._tokens[key])
        try:
            await convergence.boot()
            if view:
                await volumes.tend(view, self._host, cluster_id)
            if not (view and is_true(tenant_resource, names.READY)):
                raise node_status.for_tenant(tenant_resource)
            await convergence.enlist(view)
        except (ApiError, Unreachable) as error:
            if isinstance(error, ApiError) and error.code in (400, 422):
                raise Stalled(
                    "TenantRefused",
                    f"The tenant refuses: {error.causes}. Correct the spec.",
                    retry_after=5,
                ) from error
            raise Waiting(
                "Starting", f"Waiting for the tenant's API: {error}.", retry_after=0.5
            ) from error
        finally:
            status["nodes"] = [node.summary() for node in convergence.observed]

    async def _planner(
        self, tenant: Tenant, spec: NodeSetSpec, subnet: str, admin: bytes
    ) -> NodePlanner:
        access = kubeconfig.parse(admin, credentials.ADMIN)
        url = urlsplit(access.server)
        endpoint = tenant.for_nodes(Address(str(url.hostname), url.port or 443))
        proxies = {}
        if spec.proxy_secret_name:
            key = f"{tenant.namespace}/{spec.proxy_secret_name}"
            if not (secret := await self._context.hub.get(SECRET, key)):
                raise Stalled(
                    "SecretMissing",
                    f"spec.proxySecretName names Secret {key}, which does not exist. Create it.",
                    retry_after=1,
                )
            proxies = {
                name: value.decode(errors="replace").strip()
                for name, value in secret_data(secret).items()
            }
        ca = self._context.ca_of(tenant.key)
        planner = NodePlanner(
            tenant, spec, Subnet(subnet), endpoint, public_key_hash(ca["ca.crt"]), proxies, ca
        )
        planner.check()
        return planner

    async def _view(self, key: str, tenant: Object, admin: bytes) -> View | None:
        access = kubeconfig.parse(admin, credentials.ADMIN)
        if key in self._views and self._views[key].access != access:
            await self._look_away(key)
        if key not in self._views and names.serves(tenant):
            self._views[key] = View(access, lambda: self.queue.add(key))
        view = self._views.get(key)
        return view if view and view.filled else None

    async def _look_away(self, key: str) -> None:
        self._tokens.pop(key, None)
        if view := self._views.pop(key, None):
            await view.close()

    async def _stop(self, resource: Object, status: Object) -> None:
        await self._look_away(key_of(resource))
        # Nodes that are known to be at rest are no reason to ask for root.
        at_rest = "subnet" not in status or node_status.was_at_rest(resource)
        await self._host.connect(start=not at_rest)
        if not await self._host.stop(resource["metadata"]["uid"]):
            raise Waiting("Stopping", "Waiting for the nodes to stop.")
        status["nodes"] = [node_status.at_rest(node) for node in status.get("nodes", [])]

    async def _finalize(self, resource: Object, tenant: Object) -> None:
        key = key_of(resource)
        await self._host.connect(start=bool(dig(resource, "status.subnet")))
        await self._host.erase(resource["metadata"]["uid"], key)
        if (view := self._views.get(key)) and tenant and not is_deleting(tenant):
            with suppress(ApiError, Unreachable):
                for name in list(view.nodes.objects):
                    await drain.forget(view, name)
        await self._look_away(key)
        await self._context.set_finalizer(
            self._context.node_sets, resource, names.NODE_SET_FINALIZER, present=False
        )
