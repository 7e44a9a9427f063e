"""What a reconcile makes of each member, from the runtime's word and from etcd's."""

import time
from collections.abc import Sequence
from typing import Any

from hangar._api import names
from hangar._binaries.catalog import order
from hangar._features.etcd.monitor import Contact
from hangar._features.etcd.plan import tasks
from hangar._features.etcd.plan.cluster import OPERATOR
from hangar._features.etcd.plan.membership import ObservedMember
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.state import FOUNDING, RUNNING, ClusterState
from hangar._kube.model import READY, Condition
from hangar._storage.etcd import versions
from hangar._storage.etcd.admin import hex_id
from hangar._storage.etcd.connection import Login
from hangar._support.errors import NotReady
from hangar._workload import Outcome


async def check(state: ClusterState) -> None:
    tls = state.in_use[OPERATOR].data if OPERATOR in state.in_use else {}
    contacts = {}
    for name in state.named(*RUNNING, "Leaving"):
        workload, own = state.workload(name), state.members[name].addresses["client"]
        if any(c.started_at for replica in workload.replicas for c in replica.components):
            address = await state.runtime.reach(state.cluster.member_workload(name), own.port)
            login = Login.of(tls, state.password, server_name=own.host)
            contacts[name] = Contact(str(address), login, bool(workload.ready))
    known = None if state.named(*FOUNDING) else state.status.cluster_id or None
    state.answers = await state.monitor.ask(contacts, known)
    if state.has_quorum:
        named = [found for found in unmanaged(state) if found.name]
        state.monitor.unmanaged = [f"{one.name}={url}" for one in named for url in one.peerURLs]
    for name in state.named("Member"):
        await _inspect(state, name)


async def _inspect(state: ClusterState, name: str) -> None:
    """A voter that keeps exiting may have lost its data, and then no restart will help."""
    exits = any(c.failure for replica in state.workload(name).replicas for c in replica.components)
    if not exits or name in state.answers.statuses or state.entry(name).role == "Learner":
        await state.runtime.remove(tasks.inspect_task(state.cluster.beside(name)))
        return
    try:
        outcome = await state.runtime.run(tasks.inspect(state.cluster, name))
        state.data_lost[name] = outcome == Outcome(True, tasks.EMPTY) if outcome else None
    except NotReady:  # Then it is replaced after spec.replaceAfterSeconds, like any other.
        state.data_lost[name] = False


def listed(state: ClusterState, name: str) -> Any:
    """etcd's entry for it. One that has not started has no name there."""
    url = state.members[name].url("peer")
    return next((m for m in state.answers.listing if m.name == name or url in m.peerURLs), None)


def unmanaged(state: ClusterState) -> list[Any]:
    ours = [listed(state, name) for name in state.members]
    return [found for found in state.answers.listing if found not in ours]


def failure(state: ClusterState, name: str) -> str | None:
    workload = state.workload(name)
    exits = [c.failure for replica in workload.replicas for c in replica.components]
    return workload.failure or next(filter(None, exits), None)


def trouble(state: ClusterState, name: str) -> str:
    error = state.answers.errors.get(name)
    cause = failure(state, name) or state.workload(name).delay or (error and error.cause)
    return (cause or "it is not ready").rstrip(".")


def assess(state: ClusterState, name: str) -> ObservedMember:
    entry, workload, found = state.entry(name), state.workload(name), listed(state, name)
    learner = found.isLearner if found else entry.role == "Learner"
    replicas = [replica for replica in workload.replicas if not replica.retiring]
    updated = any(replica.updated for replica in replicas)
    proven = (resource := state.resource_of(name)) and resource.status.proven_revision
    proven = proven or ("" if learner else workload.revision)
    # Its replacement would have the same settings, and fare no better.
    untried = not proven or (updated and proven != workload.revision)
    lost, outdated = state.data_lost.get(name, False), bool(replicas) and not updated
    volatile = state.cluster.target.storage.medium and entry.state == "Member" and not learner
    member = ObservedMember(
        name,
        entry.state,
        listed=bool(found),
        learner=learner,
        leader=state.answers.leads(name),
        answers=name in state.answers.statuses or state.answers.learns(name),
        ready=bool(workload.ready),
        outdated=outdated and not volatile,
        failing=untried and updated and not lost and bool(failure(state, name)),
        # A restart would empty its memory.
        unwanted=state.unwanted(name) or bool(outdated and volatile),
        unplaced=bool(workload.delay),
        data_lost=bool(lost),
    )
    counts = state.has_quorum and not (member.healthy or untried or state.monitor.defragmenting)
    patience = state.cluster.spec.replace_after_seconds
    if state.monitor.lasted(f"{name} unhealthy", counts) > patience:
        return member._replace(
            broken=f"it has been unwell for {patience} s ({trouble(state, name)})"
        )
    return member._replace(broken="it has lost its data" if lost else None)


def _note_in_entry(state: ClusterState, member: ObservedMember) -> None:
    entry, answer = state.entry(member.name), state.answers.statuses.get(member.name)
    if member.listed or entry.role == "Leader":
        # It refuses clients until it has heard of its own promotion.
        learner = member.learner or (entry.role == "Learner" and state.answers.learns(member.name))
        entry.role = "Learner" if learner else "Leader" if member.leader else "Follower"
    # It is remembered, as a member that restarts without quorum does not answer any more.
    revision = answer.header.revision if answer else entry.revision
    entry.revision, entry.data_lost = 0 if state.has_quorum else revision, member.data_lost


def _readiness(state: ClusterState, member: ObservedMember) -> tuple[bool, str, str]:
    if state.paused:
        return False, "Paused", "The cluster has no replicas. The data is kept."
    if member.healthy:
        return True, "PodReady", "It serves."
    return False, "PodNotReady", f"It does not serve: {trouble(state, member.name)}."


def _note_in_resource(state: ClusterState, member: ObservedMember, resource: EtcdMember) -> None:
    name, status, target = member.name, resource.status, state.cluster.target
    workload, answer = state.workload(name), state.answers.statuses.get(name)
    status.pod_name, status.pod_uid = (workload.details.get(f, "") for f in ("podName", "podUID"))
    if found := listed(state, name):
        status.member_id, status.is_voter = hex_id(found.ID), not found.isLearner
    runs_them = member.healthy and any(replica.updated for replica in workload.replicas)
    was_down_before = member.outdated and not member.healthy and status.proven_revision
    if runs_them or was_down_before:
        status.proven_revision = workload.revision or status.proven_revision
    status.version = answer.version if answer else status.version
    status.pvc_name = "" if target.storage.medium else f"data-{name}"
    status.client_url, status.replicas = state.members[name].url("client"), int(member.healthy)
    status.selector = f"{names.ETCD_CLUSTER_LABEL},app.kubernetes.io/component={name}"
    resource.set_condition(Condition.of(READY, *_readiness(state, member)))
    if status.version:
        drifted = status.version != target.version
        reason = "VersionMismatch" if drifted else "VersionMatched"
        resource.set_condition(
            Condition.of("VersionDrifted", drifted, reason, f"It runs {status.version}.")
        )


async def report(state: ClusterState, members: Sequence[ObservedMember]) -> None:
    status, running = state.status, []
    for member in members:
        _note_in_entry(state, member)
        if stored := state.resource_of(member.name):
            _note_in_resource(state, member, resource := stored.copy())
            await state.hub.update_status(resource)
            running.append(resource.status.version)
    if oldest := min(filter(None, running), key=order, default=""):
        if not versions.same_minor(oldest, status.version or oldest):
            state.monitor.minor_reached_at = time.monotonic()
        status.version = oldest
    status.ready_members = sum(member.healthy and not member.learner for member in members)
    status.broken_members = sum(bool(member.broken) for member in members)
