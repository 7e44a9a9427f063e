"""Carries out the planned step in a cluster's membership."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hangar._features.etcd import health, quorum
from hangar._features.etcd.plan.membership import Action, Change, ObservedMember, next_change
from hangar._features.etcd.plan.tasks import bound_above
from hangar._features.etcd.resource.cluster import MemberState
from hangar._features.etcd.state import FOUNDING, ClusterState
from hangar._storage.etcd import access
from hangar._storage.etcd.admin import Admin, hex_id
from hangar._storage.etcd.errors import EtcdError, EtcdUnreachable
from hangar._support.errors import NotReady, Waiting

_DISTURBING = ("move-leader", "drain", "remove", "restart")
_NEW_STATES: dict[Action, MemberState] = {
    "drain": "Leaving",
    "recall": "Member",
    "retire": "Retired",
}


def _soon(message: str, seconds: float = 0.1) -> Waiting:
    return Waiting("Progressing", message, retry_after=seconds)


@contextmanager
def asking_etcd(state: ClusterState, doing: str) -> Iterator[Admin]:
    """It refuses changes for some seconds after a member has connected, so refusals are normal."""
    try:
        yield state.monitor.admin(state.answers.leader)
    except (EtcdError, EtcdUnreachable) as error:
        later = _soon(f"{doing} etcd says: {error.cause}.", 0.2)
        raise quorum.refusal(state, error) or later from error


async def establish(state: ClusterState) -> None:
    """Takes a cluster that has quorum as the one that is meant, and secures it."""
    status, header = state.status, state.answers.statuses[state.answers.leader].header
    if state.cluster.wants_auth and not status.auth_enabled:
        with asking_etcd(state, "Turning authentication on.") as admin:
            await access.enable(admin, admin.login.password)
        status.auth_enabled = True
    status.cluster_id = hex_id(header.cluster_id)
    status.revision_bound = max(bound_above(header.revision), status.revision_bound)
    for name in state.named(*FOUNDING):
        state.entry(name).state = "Member"
        raise _soon(f"{name} has founded the cluster.", 0)


async def advance(state: ClusterState, members: Sequence[ObservedMember]) -> NotReady | None:
    """Makes the next change, if there is one, and returns what to report of it."""
    unmanaged = health.unmanaged(state)
    for found in unmanaged:
        # An addition of ours can land after we have given it up.
        if found.isLearner and not found.name:
            with asking_etcd(state, message := "Removing a learner that never started.") as admin:
                await admin.remove(found.ID)
            return _soon(message, 0)
    voters = sum(not found.isLearner for found in unmanaged)
    change = next_change(
        members, state.cluster.target.replicas, quorate=state.has_quorum, unmanaged=voters
    )
    if change is None:
        return None
    state.monitor.steady = False
    if change.action in _DISTURBING and state.monitor.defragmenting:
        return _soon("Waiting for a defragmentation to end.", 1)
    if change.action == "wait":
        awaited = next(member for member in members if member.name == change.member)
        if awaited.failing:
            return quorum.failing(state, awaited.name)
        if awaited.state == "Leaving":
            return _soon(change.message)
        return _soon(f"{change.message[:-1]}: {health.trouble(state, change.member)}.", 0.5)
    await _make(state, change)
    return _soon(change.message, 0)


async def _make(state: ClusterState, change: Change) -> None:
    if change.action == "add":
        state.add_entry("Joining")
        return
    if change.action in _NEW_STATES:
        state.entry(change.member).state = _NEW_STATES[change.action]
    elif change.action == "restart":
        await state.runtime.restart(state.cluster.member_workload(change.member))
    else:
        with asking_etcd(state, change.message) as admin:
            await _ask(state, admin, change)
    await state.event("MembersChanged", change.message)


async def _ask(state: ClusterState, admin: Admin, change: Change) -> None:
    entry, listed = state.entry(change.member), health.listed(state, change.member)
    match change.action:
        case "add-learner":
            if not listed:
                await admin.add([state.members[change.member].url("peer")], learner=True)
            entry.state, entry.role = "Member", "Learner"
        case "promote":
            await admin.promote(listed.ID)
        case "move-leader":
            await admin.move_leader(listed.ID)
            # Now, so that all members are routed to before the former leader stops.
            for former in (other for other in state.status.members if other.role == "Leader"):
                former.role = "Follower"
            entry.role = "Leader"
        case "remove":
            await admin.remove(listed.ID)
            entry.state = "Retired"
