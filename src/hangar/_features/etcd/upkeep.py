"""Chores for a cluster that has quorum: space, and scheduled snapshots."""

from functools import partial

from hangar._api import names
from hangar._api.common import Reference
from hangar._controller.schedule import Schedule
from hangar._features.etcd.changes import asking_etcd
from hangar._features.etcd.plan import space
from hangar._features.etcd.resource.cluster import BACKED_UP
from hangar._features.etcd.resource.defrag import DefragRule, EtcdDefrag, EtcdDefragSpec
from hangar._features.etcd.resource.snapshot import EtcdSnapshot, EtcdSnapshotSpec
from hangar._features.etcd.state import ClusterState
from hangar._kube.model import Condition
from hangar._support import clock
from hangar._support.errors import Stalled, Waiting
from hangar._support.quantity import bytes_in

_ROOM = 0.9
_RETRY_SECONDS = 30


async def _order_defrag(state: ClusterState, rule: DefragRule) -> None:
    cluster = state.cluster
    metadata = cluster.owned(f"{cluster.key}-{clock.now():%Y%m%d-%H%M%S}")
    await state.hub.create(
        EtcdDefrag(metadata, EtcdDefragSpec(Reference(cluster.name), rule, 3600))
    )


def _fit_quota(state: ClusterState) -> None:
    """To the smallest volume, which can lag behind the spec."""
    cluster, storage = state.cluster, state.cluster.target.storage
    quota = space.next_quota(
        cluster.quota,
        min([bytes_in(storage.size), *state.capacities]),
        max(answer.dbSize for answer in state.answers.statuses.values()),
        limited=bool(state.capacities or storage.medium),
    )
    if quota != cluster.quota and not cluster.target.options.quota_backend_bytes:
        state.status.quota_backend_bytes = quota
        raise Waiting("Progressing", f"Setting the quota to {quota} bytes.", retry_after=0)


async def make_room(state: ClusterState) -> None:
    """For a steady cluster."""
    cluster, answers = state.cluster, state.answers.statuses.values()
    _fit_quota(state)
    if state.answers.alarm("NOSPACE"):
        await _relieve(state)
        return
    state.monitor.lasted("relieving", False)
    if (rule := cluster.spec.defragmentation) and not state.clusters.unfinished_defrags(
        cluster.key
    ):
        due = any(
            space.reason_to_defragment(rule, a.dbSize, a.dbSizeInUse, cluster.quota)
            for a in answers
        )
        if due and state.monitor.may_try("defragmenting", _RETRY_SECONDS):
            await _order_defrag(state, rule)


async def _relieve(state: ClusterState) -> None:
    """A full etcd takes no writes until its alarm is disarmed."""
    working = Waiting(
        "QuotaFull", "The quota is full. Compacting and defragmenting.", retry_after=0.5
    )
    if state.clusters.unfinished_defrags(state.cluster.key):
        raise working
    monitor, answers = state.monitor, state.answers.statuses.values()
    size = max(answer.dbSize for answer in answers)
    with asking_etcd(state, str(working)) as admin:
        if size < _ROOM * state.cluster.quota:
            await admin.disarm("NOSPACE")
            await state.event("QuotaRelieved", "The quota has room again, and etcd takes writes.")
            return
        free = max(answer.dbSize - answer.dbSizeInUse for answer in answers)
        if monitor.highest_revision != monitor.relieved_at or free > (1 - _ROOM) * size:
            if monitor.may_try("relieving", _RETRY_SECONDS):
                monitor.relieved_at = await admin.compact()
                await _order_defrag(state, DefragRule(all=True))
            raise working
    raise Stalled(
        "QuotaFull",
        f"The data takes {size} of {state.cluster.quota} bytes without its history, so etcd takes "
        "no writes. Raise spec.storage.size or spec.options.quotaBackendBytes, or delete keys.",
        retry_after=2,
    )


async def keep_schedule(state: ClusterState) -> None:
    resource = state.cluster.resource
    if not (asked := resource.spec.snapshots):
        resource.remove_condition(BACKED_UP)
        return
    schedule = Schedule(
        state.hub, EtcdSnapshot, resource, {names.ETCD_CLUSTER_LABEL: resource.name}
    )
    if latest := schedule.latest:
        message = f"EtcdSnapshot {latest.key}: {latest.message}"
        resource.set_condition(Condition.of(BACKED_UP, latest.is_ready, latest.reason, message))
    spec = EtcdSnapshotSpec(Reference(resource.name), asked.destination)
    state.requeue(
        await schedule.keep(asked.schedule, asked.keep, partial(EtcdSnapshot, spec=spec))
    )
