"""Why a cluster shows no quorum, and what can be done about it."""

from collections.abc import Sequence

from hangar._controllers.etcd import health
from hangar._controllers.etcd.run import FOUNDING, Run
from hangar._datastores.etcd.connection import EtcdError
from hangar._plan.etcd.membership import Member, quorum_of
from hangar._support.errors import NotReady, Stalled, Waiting

LOST = "QuorumLost"

_GRACE_SECONDS = 30


def refusal(run: Run, error: Exception) -> Stalled | None:
    if not (isinstance(error, EtcdError) and (error.wants_login or error.refuses_login)):
        return None
    for complaint in run.complaints:
        if isinstance(complaint, Stalled) and complaint.reason == "SecretMissing":
            return complaint
    back = ""
    if run.named("Restored") and run.named("Retired"):
        back = f" `hangar etcd recover {_short(run)}` goes back to the former data."
    if error.refuses_login:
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


def _short(run: Run) -> str:
    return run.cluster.key.removeprefix("default/")


def _way_out(run: Run, members: Sequence[Member]) -> str:
    key = _short(run)
    if not (survivors := [m for m in members if not m.data_lost]):
        return f"No member has its data. Use a snapshot, with `hangar etcd restore {key}`."
    revisions = {m.name: run.entry(m.name).get("revision", 0) for m in survivors}
    best = max(revisions, key=revisions.__getitem__)
    option, origin, lost = " --from MEMBER", "one", "that it lacks"
    if revisions[best]:
        option, origin, lost = "", best, f"after its revision {revisions[best]}"
    highest = run.observer.highest_revision
    seen = f" The cluster was last seen at revision {highest}." if highest else ""
    return (
        f"If the others come back, so does quorum. Otherwise `hangar etcd recover {key}{option}` "
        f"rebuilds the cluster from {origin}, and loses any write {lost}.{seen}"
    )


def obstacle(run: Run, members: Sequence[Member]) -> NotReady:
    for error in run.survey.errors.values():
        if refused := refusal(run, error):
            return refused
    # One may have failed since they were assessed, and the advice must fit the cause.
    members = [health.assess(run, member.name) for member in members]
    if (
        len(members) == 1
        and health.failure(run, name := members[0].name)
        and (members[0].failing or run.named(*FOUNDING))
    ):
        return failing(run, name)
    if founders := run.named(*FOUNDING):
        cause = health.trouble(run, founders[0])
        return Waiting("WaitingForSeed", f"Waiting for {founders[0]}: {cause}.", retry_after=0.5)
    voters = [m for m in members if not m.learner and m.state != "Joining"]
    able = [m for m in voters if not health.failure(run, m.name)]
    patient = run.observer.lasted("no quorum") < _GRACE_SECONDS
    if patient and len(able) >= quorum_of(len(voters)):
        return Waiting("Electing", "Waiting for the members to have a leader.", retry_after=0.5)
    if ready := [m for m in voters if m.ready and not m.answers]:
        advice = "Let the manager through to the client port."
        if "clusterID" not in run.status:
            advice += (
                " If it is left from an earlier EtcdCluster, delete this one with "
                "--cascade=orphan, and create it with the spec.tls of that one."
            )
        return Stalled(
            "ClusterUnreachable",
            f"{ready[0].name} is ready, but the manager cannot reach it: "
            f"{health.trouble(run, ready[0].name)}. {advice}",
            retry_after=2,
        )
    absent = "; ".join(
        f"{m.name}: {'it has lost its data' if m.data_lost else health.trouble(run, m.name)[:150]}"
        for m in voters
        if not m.answers
    )
    absent = absent or "no leader; see `hangar etcd members` for voters that were added by hand"
    return Stalled(LOST, f"Quorum is lost ({absent}). {_way_out(run, members)}", retry_after=2)


def failing(run: Run, name: str) -> Stalled:
    return Stalled(
        "BootstrapFailed" if run.named(*FOUNDING) else "MemberFailing",
        f"{name} does not start: {health.trouble(run, name)}. Correct the spec; no other member "
        "is restarted meanwhile.",
        retry_after=2,
    )
