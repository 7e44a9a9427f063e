"""Gives a tenant's LoadBalancers addresses in the nodes' subnet. It never writes to the hub."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, source
from hangar._features.load_balancer import plan
from hangar._features.nodes.cache import TenantCache, TenantCaches
from hangar._features.nodes.resource import NUMBER_LABEL, NodeSet
from hangar._kube import events
from hangar._kube.models import EndpointSlice, Service
from hangar._kube.objects import EVENT
from hangar._kube.verbs import ApiError, Unreachable
from hangar._local_cluster import ClusterStatus, Subnet
from hangar._runtime.base import NodeHost


def _usable_nodes(cache: TenantCache, cluster: ClusterStatus) -> dict[str, int]:
    """With their numbers, and the best first. One that resolves names has a working kube-proxy."""
    ranked = sorted(
        (not status.resolves, node.spec.unschedulable, int(node.labels[NUMBER_LABEL]), name)
        for name, status in cluster.nodes.items()
        if status.boot_id and (node := cache.nodes.get(name))
        if node.labels[NUMBER_LABEL].isdecimal()
    )
    return {name: number for *_, number, name in ranked}


async def _publish(cache: TenantCache, assignment: plan.Assignment) -> None:
    service, addresses, objection = assignment
    given = ",".join(addresses)
    is_noted = service.annotations.get(plan.GIVEN_ANNOTATION, "") == given
    if addresses != plan.addresses_of(service) or not is_noted:
        metadata = {
            "resourceVersion": service.metadata.resource_version,
            "annotations": {plan.GIVEN_ANNOTATION: given or None},
        }
        status = {"loadBalancer": {"ingress": [{"ip": address} for address in addresses]}}
        changes = {"metadata": metadata, "status": status}
        cache.remember(
            Service, await cache.client.patch(Service.KIND, service.key, changes, part="/status")
        )
    if objection and cache.settled.get(service.uid) != objection:
        event = events.about(service, "SyncLoadBalancerFailed", objection, warning=True)
        await cache.client.create(EVENT, event)
        cache.settled[service.uid] = objection


@dataclass(eq=False)
class LoadBalancerReconciler(Reconciler[NodeSet]):
    kind = NodeSet
    name = "loadbalancer"

    host: NodeHost
    caches: TenantCaches

    def watches(self) -> Iterable[Watch]:
        yield source(self.host.listeners)
        yield source(self.caches.listeners)

    async def reconcile(self, node_set: NodeSet) -> Result:
        cache, cluster = self.caches.get(node_set.key), self.host.clusters.get(node_set.disks)
        wake = partial(self.requeue, node_set.key)
        if not (cache and cluster) or (services := cache.follow(Service, wake)) is None:
            return Result()
        assignments = plan.assign(services, Subnet(cluster.subnet))
        if not node_set.spec.network.load_balancer:
            assignments = plan.withdraw(assignments)
        has_local = any(plan.is_local(one.service) for one in assignments)
        if (slices := cache.follow(EndpointSlice, wake, needed=has_local)) is None:
            return Result()
        # First, so that an address answers as soon as somebody can know it.
        nodes = _usable_nodes(cache, cluster)
        routes = {
            address: nodes[plan.node_for(one.service, slices, list(nodes))]
            for one in assignments
            for address in one.addresses
            if nodes
        }
        await self.host.route_load_balancers(node_set.disks, routes)
        again = None
        for assignment in assignments:
            try:
                await _publish(cache, assignment)
            except (ApiError, Unreachable):
                again = 1
        return Result(requeue_after=again)
