"""The end of a cluster."""

from hangar._api import names
from hangar._features.etcd import credentials, members
from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.plan.cluster import cluster_of_member
from hangar._features.etcd.resource.cluster import EtcdSecret
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.state import ClusterState
from hangar._support.errors import Waiting


async def is_orphaning(state: ClusterState) -> bool:
    """As with `kubectl delete --cascade=orphan`. The hub is asked: a cache could lag."""
    if "orphan" in state.cluster.resource.metadata.finalizers:
        return True
    for entry in state.status.members:
        found = await state.hub.read(EtcdMember, state.cluster.beside(entry.name))
        if found and not (found.controller or found.is_deleting):
            return True
    return False


async def erase(state: ClusterState) -> None:
    cluster = state.cluster
    # The leader last, or it would wait in vain to hand over to one that is stopping too.
    for leading in (False, True):
        group = [one.name for one in state.status.members if (one.role == "Leader") == leading]
        if not all([await members.erase(state.clusters, cluster.beside(name)) for name in group]):
            raise Waiting("Deleting", "Waiting for the members to stop.", retry_after=1)
    await state.runtime.remove(names.workload("etcd", cluster.key))
    for part in credentials.PARTS:
        secret = state.hub.get(EtcdSecret, cluster.beside(cluster.secret_name(part)))
        if secret and secret.labels.get(names.ETCD_CLUSTER_LABEL) == cluster.name:
            await state.hub.delete(secret)


async def sweep(clusters: Clusters, key: str) -> None:
    """For a cluster that is gone. Orphaned members run on, until they are deleted too."""
    if monitor := clusters.monitors.pop(key, None):
        await monitor.close()
    for found in filter(members.awaits_us, remaining := clusters.members_of(key)):
        # One that has an owner was deleted by the garbage collector, and not by a person.
        await members.erase(clusters, found.key, with_data=not found.controller)
    if not remaining:
        # If finalizers were removed by hand, processes are left. Their data stays.
        for name in clusters.runtime.workloads():
            if name.startswith("member.") and cluster_of_member(names.key_in(name)) == key:
                await clusters.runtime.remove(name)
        await clusters.runtime.remove(names.workload("etcd", key))
