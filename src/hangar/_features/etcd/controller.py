"""The EtcdCluster reconciler. It makes one change to the members at a time."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hangar._api import names
from hangar._api.tenant import STOPPED
from hangar._controller.hub import hub_refusals
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._controller.watches import Watch, owns, source, spec_changed, watches
from hangar._features.etcd import changes, datastore, health, members, quorum, teardown, upkeep
from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.credentials import Credentials
from hangar._features.etcd.plan import space, status
from hangar._features.etcd.plan.cluster import DEFAULT_QUOTA, OPERATOR, cluster_of_member
from hangar._features.etcd.plan.datastore import isolation
from hangar._features.etcd.plan.membership import ObservedMember
from hangar._features.etcd.recovery import Recover
from hangar._features.etcd.resource.cluster import AcceptedSpec, EtcdCluster, EtcdSecret
from hangar._features.etcd.resource.defrag import EtcdDefrag
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._features.etcd.state import ClusterState
from hangar._storage.etcd import versions
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._support.quantity import bytes_in
from hangar._workload import Tool

CHECK_SECONDS = 10
_SETTLE_SECONDS = 10


def _cluster_of(workload: str) -> str | None:
    kind, key = workload.partition(".")[0], names.key_in(workload)
    if kind == "task" and key.endswith(("-restore", "-inspect")):
        return cluster_of_member(key.rpartition("-")[0])
    return {"etcd": key, "member": cluster_of_member(key)}.get(kind)


@dataclass(eq=False)
class EtcdClusterReconciler(StatusReconciler[EtcdCluster]):
    kind = EtcdCluster
    finalizer = f"{names.HANGAR}/etcd-members"

    clusters: Clusters

    def watches(self) -> Iterable[Watch]:
        yield watches(EtcdMember, lambda one: [one.cluster_key], spec_changed)
        yield watches(EtcdSnapshot, lambda one: [one.cluster_key], lambda one: one.phase)
        yield watches(EtcdDefrag, lambda one: [one.cluster_key], lambda one: one.phase)
        yield owns(EtcdSecret, names.ETCD_CLUSTER_LABEL)
        yield source(self.clusters.runtime.listeners, _cluster_of)

    def leftovers(self) -> Iterable[str | None]:
        return map(_cluster_of, self.clusters.runtime.workloads())

    async def reconcile(self, resource: EtcdCluster) -> Result:
        await _run(ClusterState(self.clusters, resource))
        return Result(f"It serves at {resource.status.endpoint}.")

    async def finalize(self, resource: EtcdCluster) -> None:
        """It goes on serving, and healing, for as long as tenants have data in it."""
        if not await teardown.is_orphaning(state := ClusterState(self.clusters, resource)):
            with state.noting_problems():
                await datastore.withdraw(state)
            if state.problems:
                await _run(state)
            elif not await teardown.is_orphaning(state):
                await teardown.erase(state)

    async def forget(self, key: str) -> None:
        await teardown.sweep(self.clusters, key)


async def _run(state: ClusterState) -> None:
    """Raises the gravest of what stands in the way."""
    obstacle = None
    state.requeue(CHECK_SECONDS)
    try:
        with hub_refusals():
            await _prepare(state)
            await _converge(state)
    except NotReady as error:
        obstacle = error
    if state.entries_changed:
        obstacle = obstacle or Waiting("Progressing", "Noting a change among the members.")
        state.requeue(0)
    for problem in filter(None, [obstacle, *state.problems]):
        state.requeue(CHECK_SECONDS if problem.retry_after is None else problem.retry_after)
    if worst := status.finish(state.cluster, state.conditions, obstacle, state.problems):
        raise worst


def _accept(state: ClusterState) -> None:
    """The spec becomes the target, except for a version that members cannot go to."""
    cluster, running, before = state.cluster, state.status.version, state.status.observed
    wanted = cluster.spec.version
    try:
        if objection := running and versions.objection(running, wanted):
            raise Stalled("VersionRefused", objection)
        # etcd takes some seconds to agree on the minor version that all members have reached.
        rising = running and not versions.same_minor(running, wanted)
        if rising and state.monitor.minor_reached_at + _SETTLE_SECONDS > time.monotonic():
            raise Waiting("Progressing", "Waiting for the last upgrade to settle.", retry_after=1)
        state.runtime.prepare(names.workload("etcd", cluster.key), [Tool("etcd", wanted)])
    except NotReady as problem:
        if not (wanted := before.version if before else running):
            raise
        state.problems.append(problem)
    state.status.observed = AcceptedSpec.parse(cluster.spec.to_dict() | {"version": wanted})
    state.status.quota_backend_bytes = _first_quota(state, before)


def _first_quota(state: ClusterState, before: AcceptedSpec | None) -> int:
    """Never lower than members have unless that is asked for: the size of the data is unknown."""
    target = state.cluster.target
    fitting = space.quota_for(bytes_in(target.storage.size))
    if target.options.quota_backend_bytes or not state.status.members:
        return target.options.quota_backend_bytes or fitting
    former = state.status.quota_backend_bytes or (
        before.options.quota_backend_bytes if before else 0
    )
    return former or (fitting if fitting > DEFAULT_QUOTA else 0)


async def _prepare(state: ClusterState) -> None:
    """Everything up to running the members that the status lists."""
    cluster, own, recover = state.cluster, state.status, Recover(state.hub, state)
    if not own.members:
        await members.adopt(state)
    _accept(state)
    own.cluster_token = own.cluster_token or f"{cluster.key}-{cluster.resource.uid}".replace(
        "/", "-"
    )
    if not own.members and cluster.target.replicas:
        if cluster.spec.bootstrap.restore:
            await recover.begin()
        else:
            state.add_entry("Seed")
    if state.entries_changed:
        raise Waiting("WaitingForSeed", "Making the first member.")
    await members.locate(state)
    await Credentials(state).ensure()
    if OPERATOR in state.in_use:
        own.client_secret_name = cluster.secret_name(OPERATOR)
    with state.noting_problems():
        password = await state.clusters.password(cluster)
        state.password = password.data["password"] if password else None
    await members.apply(state, halted=recover.halts_members)


async def _converge(state: ClusterState) -> None:
    await health.check(state)
    seen = [
        health.assess(state, one.name)
        for one in state.members.values()
        if one.state != "Restoring"
    ]
    await health.report(state, seen)
    await members.clear_away(state)
    absence = _absence(state, seen)
    state.conditions += status.availability(seen, absence)
    if (recover := Recover(state.hub, state)).phase == "Running":
        state.monitor.steady = False
        await recover.run()
        raise Waiting("Restoring", recover.record.message, retry_after=0)
    await recover.begin(absence)
    if state.has_quorum:
        await changes.establish(state)
    try:
        pending = await changes.advance(state, seen) or absence
    except NotReady as refusal:
        pending = refusal
    state.monitor.steady = pending is None
    if (pending is None or state.paused) and state.monitor.settled_with != state.in_use:
        state.monitor.settled_with = state.in_use
        raise Waiting("Progressing", "Checking the certificates.", retry_after=0)
    if state.has_quorum:
        await _maintain(state)
    if pending := pending or _unrouted(state):
        raise pending


def _absence(state: ClusterState, seen: Sequence[ObservedMember]) -> NotReady | None:
    """Why there is no quorum, if there is none."""
    state.monitor.lasted("no quorum", not (state.has_quorum or state.paused))
    if state.has_quorum:
        return None
    if not state.paused:
        return quorum.obstacle(state, seen)
    if any(state.workload(name).replicas for name in state.members):
        return Waiting("Stopping", "Waiting for the last member to stop.", retry_after=1)
    return Waiting(STOPPED, "It has no replicas. The data is kept.")


def _unrouted(state: ClusterState) -> Waiting | None:
    for entry in (one for one in state.status.members if not one.is_routed):
        doing = "be erased" if entry.state == "Retired" else "take clients"
        return Waiting("Progressing", f"Waiting for {entry.name} to {doing}.", retry_after=0.2)
    return None


async def _maintain(state: ClusterState) -> None:
    state.conditions.append(isolation(state.cluster, state.in_use))
    if not state.cluster.resource.is_deleting:
        with state.noting_problems():
            await datastore.ensure(state)
    with state.noting_problems():
        await upkeep.keep_schedule(state)
    if state.answers.alarm("CORRUPT"):
        raise Stalled("Corrupt", "etcd has raised a CORRUPT alarm. See `hangar etcd alarm list`.")
    if state.monitor.steady:
        await upkeep.make_room(state)
