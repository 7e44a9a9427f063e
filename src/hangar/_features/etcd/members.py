"""Makes EtcdMembers, volumes and Workloads what status.members says."""

import re

from msgspec.structs import replace

from hangar._api import names
from hangar._api.tenant import FULLY_APPLIED
from hangar._controller.hub import hub_refusals
from hangar._features.etcd import health
from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.plan import member as plan
from hangar._features.etcd.plan import pods, tasks
from hangar._features.etcd.plan.cluster import PORTS, claim_key
from hangar._features.etcd.plan.member import Member
from hangar._features.etcd.resource.cluster import EtcdCluster, MemberEntry
from hangar._features.etcd.resource.member import MEMBER_FINALIZER, EtcdMember
from hangar._features.etcd.state import FOUNDING, RUNNING, ClusterState
from hangar._kube.model import Condition


async def erase(clusters: Clusters, key: str, *, with_data: bool = True) -> bool:
    """Says whether that is done."""
    hub, runtime = clusters.hub, clusters.runtime
    for workload in (
        tasks.restore_task(key),
        tasks.inspect_task(key),
        names.workload("member", key),
    ):
        if not await runtime.remove(workload):
            return False
    if with_data:
        await runtime.erase_claim(claim_key(key))
    if resource := hub.get(EtcdMember, key):
        await hub.delete(await hub.set_finalizer(resource, MEMBER_FINALIZER, present=False))
    return True


def awaits_us(resource: EtcdMember) -> bool:
    return resource.is_deleting and MEMBER_FINALIZER in resource.metadata.finalizers


async def adopt(state: ClusterState) -> None:
    """What is left of a cluster whose status is lost, as after a restore of the hub."""
    cluster, status, found = state.cluster, state.status, set()
    for claim in await state.runtime.claims(cluster.namespace):
        if match := re.fullmatch(f"data-({cluster.name}-[a-z0-9]{{5}})", claim):
            found.add(match[1])
    for known in state.clusters.members_of(cluster.key):
        if known.spec.initial_cluster and not known.is_deleting:
            found.add(known.name)
            status.cluster_token = known.spec.cluster_token
            status.version = known.status.version or known.spec.version
            status.quota_backend_bytes = known.spec.options.quota_backend_bytes
    status.members += [MemberEntry(name, "Member") for name in sorted(found)]


def _leader_that_will_move(state: ClusterState) -> str | None:
    """Raft drops the writes that followers forward while leadership moves, and those get no answer
    for 7 s. So in a roll, the clients of each follower that restarts are sent to the leader."""
    if any(health.failure(state, name) for name in state.named(*RUNNING)):
        return None
    for entry in state.status.members:
        workload = state.workload(entry.name)
        outdated = workload.revision and not any(r.updated for r in workload.replicas)
        if entry.is_routed and entry.role == "Leader" and workload.ready and outdated:
            return entry.name
    return None


async def locate(state: ClusterState) -> None:
    """Gives the cluster its endpoint, and each member its addresses."""
    cluster, entries = state.cluster, state.status.members
    voters = 0 if state.paused else sum(entry.is_routed for entry in entries)
    state.sole_route = _leader_that_will_move(state)
    group = pods.group(cluster, voters, state.sole_route)
    state.status.endpoint = str(await state.runtime.expose(group))
    for entry in (one for one in entries if one.state != "Retired"):
        addresses = await state.runtime.locate(group, cluster.member_workload(entry.name), PORTS)
        state.members[entry.name] = Member(cluster, entry.name, entry.state, addresses)


async def apply(state: ClusterState, *, halted: bool) -> None:
    """What is refused for one member does not hold up the others."""
    ignored: dict[str, list[str]] = {}
    for name in state.named("Retired"):
        await state.runtime.stop(state.cluster.member_workload(name))
    for member in state.members.values():
        with state.noting_problems(), hub_refusals():
            ignored |= await _ensure_claim(state, member.name)
            ignored |= await _run(state, member, halted)
    told = " ".join(f"{why}: {', '.join(paths)}." for why, paths in ignored.items() if paths)
    reason = "FieldsIgnored" if told else "Applied"
    state.conditions.append(
        Condition.of(FULLY_APPLIED, not told, reason, told or "All fields apply.")
    )


async def _ensure_claim(state: ClusterState, name: str) -> dict[str, list[str]]:
    if not (claim := pods.claim(state.cluster, name)):
        return {}
    held = await state.runtime.keep_claim(claim)
    state.doomed_claims.update([name] * held.doomed)
    state.capacities += filter(None, [held.capacity])
    return {
        f"Only for new members, as {held.shortfall}": ["spec.storage.size"] * bool(held.shortfall)
    }


async def _run(state: ClusterState, member: Member, halted: bool) -> dict[str, list[str]]:
    entry, resource = state.entry(member.name), await _ensure_resource(state, member)
    workload = plan.workload(
        member,
        resource.spec,
        state.in_use,
        runs=member.state in RUNNING and not (state.paused or halted),
        routed=entry.is_routed,
        leads=entry.role == "Leader",
    )
    if state.sole_route not in (None, member.name):
        workload = replace(workload, routed=False)
    if member.state != "Restoring":
        await state.runtime.remove(tasks.restore_task(resource.key))
    await state.runtime.apply(workload)
    return state.runtime.ignored(workload)


def _initial_cluster(state: ClusterState, member: Member) -> str:
    """A learner gets the present members, as etcd refuses one whose list is out of date.

    A voter gets none, so that it cannot rejoin from an empty disk. Having forgotten what it had
    acknowledged, it could help to elect a leader that lacks those writes.
    """
    if state.entry(member.name).role != "Learner":
        return member.alone
    others = [
        one.alone
        for one in state.members.values()
        if one.state in ("Member", "Leaving") and one is not member
    ]
    return ",".join([*others, *state.monitor.unmanaged, member.alone])


async def _is_staying(state: ClusterState) -> bool:
    """The hub is asked, as a deletion may have begun during this reconcile."""
    now = await state.hub.read(EtcdCluster, state.cluster.key)
    return bool(now and now.uid == state.cluster.resource.uid and not now.is_deleting)


async def _ensure_resource(state: ClusterState, member: Member) -> EtcdMember:
    current = state.resource_of(member.name)
    was_seed = bool(current and current.spec.bootstrap)
    wanted = plan.resource(
        member, _initial_cluster(state, member), dormant=state.paused, was_seed=was_seed
    )
    if not current:
        wanted.metadata.finalizers = [MEMBER_FINALIZER]
    elif not (current.controller or await _is_staying(state)):
        wanted.metadata.owner_references = []  # It was orphaned on purpose.
    kept = await state.hub.ensure(wanted, current, exact=True)
    return (
        kept
        if kept.is_deleting
        else await state.hub.set_finalizer(kept, MEMBER_FINALIZER, present=True)
    )


async def clear_away(state: ClusterState) -> None:
    """Data is erased only if it never ran, or once a quorum has agreed that it is not needed."""
    needless = [] if state.cluster.resource.is_recovering else state.named("Restoring")
    if state.has_quorum and not state.named(*FOUNDING):
        needless += state.named("Retired")
    for name in needless:
        if await erase(state.clusters, state.cluster.beside(name)):
            state.status.members.remove(state.entry(name))
            state.members.pop(name, None)
    known = {*needless, *(entry.name for entry in state.status.members)}
    for found in state.clusters.members_of(state.cluster.key):
        if found.name not in known and awaits_us(found):
            is_ours = state.has_quorum and found.spec.cluster_token == state.status.cluster_token
            await erase(state.clusters, found.key, with_data=is_ours)
