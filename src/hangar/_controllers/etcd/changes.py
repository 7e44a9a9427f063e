"""Carries out the planned step in a cluster's membership."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from hangar._controllers.etcd import health, quorum
from hangar._controllers.etcd.run import FOUNDING, Run
from hangar._datastores.etcd import access
from hangar._datastores.etcd.admin import Admin, hex_id
from hangar._datastores.etcd.connection import EtcdError, EtcdUnreachable
from hangar._plan.etcd.membership import Member, Step, next_step
from hangar._plan.etcd.tasks import bound_above
from hangar._support.errors import NotReady, Waiting

_DISTURBING = ("hand-over", "drain", "remove", "restart")


def _soon(message: str, seconds: float = 0.1) -> Waiting:
    return Waiting("Progressing", message, retry_after=seconds)


@contextmanager
def asking_etcd(run: Run, doing: str) -> Iterator[Admin]:
    """It refuses changes for some seconds after a member has connected, so refusals are normal."""
    try:
        yield run.observer.admin(run.survey.spokesman)
    except (EtcdError, EtcdUnreachable) as error:
        later = _soon(f"{doing} etcd says: {str(error).rpartition(': ')[2]}.", 0.2)
        raise quorum.refusal(run, error) or later from error


async def found(run: Run) -> None:
    """Takes a cluster that has quorum as the one that is meant, and secures it."""
    status, spokesman = run.status, run.survey.answers[run.survey.spokesman]
    if run.cluster.wants_auth and not status.get("authEnabled"):
        with asking_etcd(run, "Turning authentication on.") as admin:
            await access.enable(admin, admin.login.password)
        status["authEnabled"] = True
    status["clusterID"] = hex_id(spokesman.header.cluster_id)
    bound = bound_above(spokesman.header.revision)
    status["revisionBound"] = max(bound, status.get("revisionBound", 0))
    for name in run.named(*FOUNDING):
        run.entry(name)["state"] = "Member"
        raise _soon(f"{name} has founded the cluster.", 0)


async def advance(run: Run, members: Sequence[Member]) -> NotReady | None:
    """Takes the next step, if there is one, and returns what to report of it."""
    strangers = health.strangers(run)
    for stranger in strangers:
        # An addition of ours can land after we have given it up.
        if stranger.isLearner and not stranger.name:
            with asking_etcd(run, message := "Removing a learner that never started.") as admin:
                await admin.remove(stranger.ID)
            return _soon(message, 0)
    step = next_step(
        members,
        run.cluster.target.replicas,
        quorate=bool(run.survey.listing),
        strangers=sum(not stranger.isLearner for stranger in strangers),
    )
    if step is None:
        return None
    run.observer.steady = False
    if step.action in _DISTURBING and run.observer.defragmenting:
        return _soon("Waiting for a defragmentation to end.", 1)
    if step.action == "wait":
        awaited = next(member for member in members if member.name == step.member)
        if awaited.failing:
            return quorum.failing(run, awaited.name)
        if awaited.state == "Leaving":
            return _soon(step.message)
        return _soon(f"{step.message[:-1]}: {health.trouble(run, step.member)}.", 0.5)
    await _take(run, step)
    if step.action != "add":
        await run.tell("MembersChanged", step.message)
    return _soon(step.message, 0)


async def _take(run: Run, step: Step) -> None:
    name = step.member
    match step.action:
        case "add":
            run.enlist("Joining")
        case "drain":
            run.entry(name)["state"] = "Leaving"
        case "recall":
            run.entry(name)["state"] = "Member"
        case "retire":
            run.entry(name)["state"] = "Retired"
        case "restart":
            await run.context.runtime.restart(run.cluster.member_workload(name))
        case _:
            with asking_etcd(run, step.message) as admin:
                await _ask(run, admin, step)


async def _ask(run: Run, admin: Admin, step: Step) -> None:
    entry, listed = run.entry(step.member), health.listed(run, step.member)
    match step.action:
        case "enrol":
            if not listed:
                await admin.add([run.seats[step.member].url("peer")], learner=True)
            entry.update(state="Member", role="Learner")
        case "promote":
            await admin.promote(listed.ID)
        case "hand-over":
            await admin.hand_over(listed.ID)
        case "remove":
            await admin.remove(listed.ID)
            entry["state"] = "Retired"
