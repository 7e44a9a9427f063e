"""Why a cluster shows no quorum, and what can be done about it."""

from collections.abc import Sequence

from hangar._features.etcd import health
from hangar._features.etcd.plan.membership import ObservedMember, quorum_of
from hangar._features.etcd.state import FOUNDING, ClusterState
from hangar._storage.etcd.errors import NotLoggedIn, WrongPassword
from hangar._support.errors import NotReady, Stalled, Waiting

LOST = "QuorumLost"

_GRACE_SECONDS = 30


def refusal(state: ClusterState, error: Exception) -> Stalled | None:
    if not isinstance(error, NotLoggedIn | WrongPassword):
        return None
    for problem in state.problems:
        if isinstance(problem, Stalled) and problem.reason == "SecretMissing":
            return problem
    back = ""
    if state.named("Restored") and state.named("Retired"):
        back = f" `hangar etcd recover {_short(state)}` goes back to the former data."
    if isinstance(error, WrongPassword):
        return Stalled(
            "AuthCredentialsRejected",
            "etcd refuses the password in spec.auth.rootCredentialsSecretRef. Put root's present "
            "one there. After a restore that is the snapshot's; if that had none, restore it "
            f"into a cluster with mutual TLS.{back}",
            retry_after=2,
        )
    return Stalled(
        "AuthRequiredNotConfigured",
        "Authentication is on in this etcd, and the operator is not root there. Restore it into "
        f"a cluster that has spec.auth.{back}",
        retry_after=2,
    )


def _short(state: ClusterState) -> str:
    return state.cluster.key.removeprefix("default/")


def _way_out(state: ClusterState, members: Sequence[ObservedMember]) -> str:
    key = _short(state)
    if not (survivors := [m for m in members if not m.data_lost]):
        return f"No member has its data. Use a snapshot, with `hangar etcd restore {key}`."
    revisions = {m.name: state.entry(m.name).revision for m in survivors}
    best = max(revisions, key=revisions.__getitem__)
    option, origin, lost = " --from MEMBER", "one", "that it lacks"
    if revisions[best]:
        option, origin, lost = "", best, f"after its revision {revisions[best]}"
    highest = state.monitor.highest_revision
    seen = f" The cluster was last seen at revision {highest}." if highest else ""
    return (
        f"If the others come back, so does quorum. Otherwise `hangar etcd recover {key}{option}` "
        f"rebuilds the cluster from {origin}, and loses any write {lost}.{seen}"
    )


def obstacle(state: ClusterState, members: Sequence[ObservedMember]) -> NotReady:
    for error in state.answers.errors.values():
        if refused := refusal(state, error):
            return refused
    # One may have failed since they were assessed, and the advice must fit the cause.
    members = [health.assess(state, member.name) for member in members]
    if (
        len(members) == 1
        and health.failure(state, name := members[0].name)
        and (members[0].failing or state.named(*FOUNDING))
    ):
        return failing(state, name)
    if founders := state.named(*FOUNDING):
        cause = health.trouble(state, founders[0])
        return Waiting("WaitingForSeed", f"Waiting for {founders[0]}: {cause}.", retry_after=0.5)
    voters = [m for m in members if not m.learner and m.state != "Joining"]
    able = [m for m in voters if not health.failure(state, m.name)]
    patient = state.monitor.lasted("no quorum") < _GRACE_SECONDS
    if patient and len(able) >= quorum_of(len(voters)):
        return Waiting("Electing", "Waiting for the members to have a leader.", retry_after=0.5)
    # The advice depends on what is left of their data.
    inspecting = any(
        health.failure(state, m.name) and state.data_lost.get(m.name) is None
        for m in voters
        if m.state == "Member"
    )
    if inspecting and state.monitor.lasted("no quorum") < 2 * _GRACE_SECONDS:
        return Waiting(
            "Electing", "Looking at the volumes of the members that exit.", retry_after=0.5
        )
    if ready := [m for m in voters if m.ready and not m.answers]:
        advice = "Let the manager through to the client port."
        if not state.status.cluster_id:
            advice += (
                " If it is left from an earlier EtcdCluster, delete this one with "
                "--cascade=orphan, and create it with the spec.tls of that one."
            )
        return Stalled(
            "ClusterUnreachable",
            f"{ready[0].name} is ready, but the manager cannot reach it: "
            f"{health.trouble(state, ready[0].name)}. {advice}",
            retry_after=2,
        )
    absent = "; ".join(
        f"{m.name}: "
        + ("it has lost its data" if m.data_lost else health.trouble(state, m.name)[:150])
        for m in voters
        if not m.answers
    )
    absent = absent or "no leader; see `hangar etcd members` for voters that were added by hand"
    return Stalled(LOST, f"Quorum is lost ({absent}). {_way_out(state, members)}", retry_after=2)


def failing(state: ClusterState, name: str) -> Stalled:
    return Stalled(
        "BootstrapFailed" if state.named(*FOUNDING) else "MemberFailing",
        f"{name} does not start: {health.trouble(state, name)}. Correct the spec; no other member "
        "is restarted meanwhile.",
        retry_after=2,
    )
