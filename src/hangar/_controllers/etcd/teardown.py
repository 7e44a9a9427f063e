"""The end of a cluster."""

from hangar._api import names
from hangar._controllers.etcd import credentials, datastore, members
from hangar._controllers.etcd.context import EtcdContext
from hangar._controllers.etcd.run import Run
from hangar._kube.objects import SECRET, controller_of, dig, is_deleting, key_of, labels_of
from hangar._plan.etcd.cluster import cluster_of_member
from hangar._support.errors import Waiting


async def _is_orphaning(run: Run) -> bool:
    """As with `kubectl delete --cascade=orphan`. The hub is asked: a cache could lag."""
    if "orphan" in dig(run.cluster.resource, "metadata.finalizers", []):
        return True
    for entry in run.roster:
        found = await run.context.hub.get(names.ETCD_MEMBER, run.cluster.beside(entry["name"]))
        if found and not controller_of(found) and not is_deleting(found):
            return True
    return False


async def may_go(run: Run) -> bool:
    if not await _is_orphaning(run):
        with run.complaining():
            await datastore.withdraw(run)
    return not run.complaints


async def finish(run: Run) -> None:
    context, cluster = run.context, run.cluster
    if not await _is_orphaning(run):
        # The leader last, or it would wait in vain to hand over to one that is stopping too.
        for leading in (False, True):
            turn = [e["name"] for e in run.roster if (e.get("role") == "Leader") == leading]
            if not all([await members.erase(context, cluster.beside(name)) for name in turn]):
                raise Waiting("Deleting", "Waiting for the members to stop.", retry_after=1)
        await context.runtime.remove(names.workload("etcd", cluster.key))
        for part in credentials.PARTS:
            secret = context.secrets.get(cluster.beside(cluster.secret_name(part)))
            if labels_of(secret).get(names.ETCD_CLUSTER_LABEL) == cluster.name:
                await context.hub.delete(SECRET, key_of(secret), secret["metadata"]["uid"])
    await context.shared.set_finalizer(
        context.clusters, cluster.resource, names.ETCD_CLUSTER_FINALIZER, present=False
    )


async def sweep(context: EtcdContext, key: str) -> None:
    """For a cluster that is gone. Orphaned members run on, until they are deleted too."""
    if observer := context.observers.pop(key, None):
        await observer.close()
    remaining = context.of_cluster(context.members, key)
    for found in remaining:
        if is_deleting(found) and members.has_our_finalizer(found):
            # One that has an owner was deleted by the garbage collector, and not by a person.
            await members.erase(context, key_of(found), with_data=not controller_of(found))
    if not remaining:
        # If finalizers were removed by hand, processes are left. Their data stays.
        for name in context.runtime.workloads():
            if name.startswith("member.") and cluster_of_member(names.key_in(name)) == key:
                await context.runtime.remove(name)
        await context.runtime.remove(names.workload("etcd", key))
