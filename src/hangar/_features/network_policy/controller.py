"""Keeps the nodes' rules in line with a tenant's NetworkPolicies. It never writes to the hub."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from hangar._controller.reconciler import Reconciler, Result
from hangar._controller.watches import Watch, source
from hangar._features.network_policy.plan import plan_policies
from hangar._features.nodes.cache import TenantCaches
from hangar._features.nodes.resource import NodeSet
from hangar._kube.models import Namespace, NetworkPolicy, Pod
from hangar._local_cluster import Policies
from hangar._runtime.base import NodeHost


@dataclass(eq=False)
class NetworkPolicyReconciler(Reconciler[NodeSet]):
    kind = NodeSet
    name = "networkpolicy"

    host: NodeHost
    caches: TenantCaches

    def watches(self) -> Iterable[Watch]:
        yield source(self.host.listeners)
        yield source(self.caches.listeners)

    async def reconcile(self, node_set: NodeSet) -> Result:
        cache, cluster = self.caches.get(node_set.key), self.host.clusters.get(node_set.disks)
        if not (cache and cluster):
            return Result()
        if not node_set.spec.network.default_cni:  # Policies are the business of the other CNI.
            await self.host.enforce(node_set.disks, Policies())
            return Result()
        wake = partial(self.requeue, node_set.key)
        if (policies := cache.follow(NetworkPolicy, wake)) is None:
            return Result()
        pods = cache.follow(Pod, wake, needed=bool(policies))
        namespaces = cache.follow(Namespace, wake, needed=bool(policies))
        if pods is not None and namespaces is not None:
            labels = {namespace.name: namespace.labels for namespace in namespaces}
            sandboxes = {name: node.sandboxes for name, node in cluster.nodes.items()}
            planned = plan_policies(policies, pods, labels, sandboxes)
            await self.host.enforce(node_set.disks, planned)
        return Result()
