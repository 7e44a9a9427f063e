"""Chores for a cluster that has quorum: space, and scheduled snapshots."""

from hangar._api import names
from hangar._controllers.etcd.changes import asking_etcd
from hangar._controllers.etcd.run import Run
from hangar._kube.objects import Object, annotations_of, condition_of, dig, key_of, labels_of
from hangar._plan import schedule
from hangar._plan.conditions import Finding
from hangar._plan.etcd import space
from hangar._support import clock
from hangar._support.errors import Stalled, Waiting

_FINISHED = ("Complete", "Failed")
_ROOM = 0.9
_RETRY_SECONDS = 30


def _is_defragmenting(run: Run) -> bool:
    defrags = run.context.of_cluster(run.context.defrags, run.cluster.key)
    return any(dig(defrag, "status.phase") not in _FINISHED for defrag in defrags)


async def _order_defrag(run: Run, rule: Object) -> None:
    context, cluster = run.context, run.cluster
    spec = {"clusterRef": {"name": cluster.name}, "rule": rule, "ttlSecondsAfterFinished": 3600}
    key = f"{cluster.key}-{clock.now():%Y%m%d-%H%M%S}"
    defrag = names.ETCD_DEFRAG.new(key, cluster.metadata(), spec=spec)
    context.defrags.remember(await context.hub.create(names.ETCD_DEFRAG, defrag))


async def make_room(run: Run) -> None:
    """For a steady cluster."""
    cluster, answers = run.cluster, run.survey.answers.values()
    if run.survey.alarm("NOSPACE"):
        return await _relieve(run)
    run.observer.lasted("relieving", False)
    if (rule := cluster.spec.defragmentation) and not _is_defragmenting(run):
        due = any(
            space.reason_to_defragment(rule, a.dbSize, a.dbSizeInUse, cluster.quota)
            for a in answers
        )
        if due and run.observer.may_try("defragmenting", _RETRY_SECONDS):
            await _order_defrag(run, rule.model_dump(by_alias=True, exclude_none=True))
    return None


async def _relieve(run: Run) -> None:
    """A full etcd takes no writes until its alarm is disarmed."""
    working = Waiting(
        "QuotaFull", "The quota is full. Compacting and defragmenting.", retry_after=0.5
    )
    if _is_defragmenting(run):
        raise working
    size = max(answer.dbSize for answer in run.survey.answers.values())
    with asking_etcd(run, str(working)) as admin:
        if size < _ROOM * run.cluster.quota:
            await admin.disarm("NOSPACE")
            await run.tell("QuotaRelieved", "The quota has room again, and etcd takes writes.")
            return
        free = max(a.dbSize - a.dbSizeInUse for a in run.survey.answers.values())
        has_history = run.observer.highest_revision != run.observer.relieved_at
        hopeful = has_history or free > (1 - _ROOM) * size
        if hopeful and run.observer.may_try("relieving", _RETRY_SECONDS):
            run.observer.relieved_at = await admin.compact()
            await _order_defrag(run, {"all": True})
        if hopeful:
            raise working
    raise Stalled(
        "QuotaFull",
        f"The data takes {size} of {run.cluster.quota} bytes without its history, so etcd takes "
        "no writes. Raise spec.options.quotaBackendBytes, or delete keys.",
        retry_after=2,
    )


async def keep_schedule(run: Run) -> None:
    context, cluster, asked = run.context, run.cluster, run.cluster.spec.snapshots
    if not asked:
        run.findings["BackedUp"] = None
        return
    # By UID: a new, empty cluster of this name must not push out the old one's snapshots.
    mark = {names.SCHEDULED_FOR_LABEL: cluster.resource["metadata"]["uid"]}
    taken = [
        snapshot
        for snapshot in context.of_cluster(context.snapshots, cluster.key)
        if mark.items() <= labels_of(snapshot).items()
        and names.EXPIRED_ANNOTATION not in annotations_of(snapshot)
    ]
    finished = [snapshot for snapshot in taken if dig(snapshot, "status.phase") in _FINISHED]
    if finished:
        latest = condition_of(finished[-1], names.READY)
        message = f"EtcdSnapshot {key_of(finished[-1])}: {latest['message']}"
        run.findings["BackedUp"] = Finding(latest["status"] == "True", latest["reason"], message)

    last, following = schedule.times_around(asked.schedule, now := clock.now())
    run.again_within.append((following - now).total_seconds())
    due, key = (f"{cluster.key}-{moment:%Y%m%d-%H%M%S}" for moment in (last, now))
    if len(finished) == len(taken) and all(key_of(snapshot) < due for snapshot in taken):
        destination = asked.destination.model_dump(by_alias=True, exclude_none=True)
        spec = {"clusterRef": {"name": cluster.name}, "destination": destination}
        labels = mark | {names.ETCD_CLUSTER_LABEL: cluster.name}
        # Clusters of the same name elsewhere may share the destination.
        key += f"-{mark[names.SCHEDULED_FOR_LABEL][:8]}"
        snapshot = names.ETCD_SNAPSHOT.new(key, {"labels": labels}, spec=spec)
        context.snapshots.remember(await context.hub.create(names.ETCD_SNAPSHOT, snapshot))
    for old in schedule.beyond(asked.keep, taken):
        changes = {"metadata": {"annotations": {names.EXPIRED_ANNOTATION: "true"}}}
        context.snapshots.remember(
            await context.hub.patch(names.ETCD_SNAPSHOT, key_of(old), changes)
        )
