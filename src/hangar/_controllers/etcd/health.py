"""What a pass makes of each member, from the runtime's word and from etcd's."""

import time
from typing import Any

from hangar._api import names
from hangar._controllers.etcd.observer import Contact
from hangar._controllers.etcd.run import FOUNDING, RUNNING, Run
from hangar._datastores.etcd.admin import hex_id
from hangar._datastores.etcd.connection import Login
from hangar._kube.objects import Object, dig, pruned
from hangar._plan import conditions
from hangar._plan.conditions import Finding
from hangar._plan.etcd.cluster import OPERATOR
from hangar._plan.etcd.membership import Member
from hangar._plan.etcd.versions import same_minor
from hangar._toolbox.catalog import order

_LOG_LOST = "raft log corrupted, truncated, or lost"
# What a voter says on an empty disk. A newcomer can say it for a moment.
_NOBODY_TO_JOIN = "cannot fetch cluster info"


async def survey(run: Run) -> None:
    tls = run.in_use[OPERATOR].data if OPERATOR in run.in_use else {}
    contacts = {}
    for name in run.named(*RUNNING, "Leaving"):
        workload, own = run.workload(name), run.seats[name].addresses["client"]
        if any(c.started_at for replica in workload.replicas for c in replica.components):
            address = await run.context.runtime.reach(run.cluster.member_workload(name), own.port)
            login = Login.of(tls, run.password, server_name=own.host)
            contacts[name] = Contact(str(address), login, bool(workload.ready))
    known = None if run.named(*FOUNDING) else run.status.get("clusterID")
    run.survey = await run.observer.survey(contacts, known)
    if run.survey.listing:
        run.observer.strangers = [
            f"{found.name}={url}"
            for found in strangers(run)
            if found.name
            for url in found.peerURLs
        ]


def listed(run: Run, name: str) -> Any:
    """etcd's entry for it. One that has not started has no name there."""
    url = run.seats[name].url("peer")
    return next((m for m in run.survey.listing if m.name == name or url in m.peerURLs), None)


def strangers(run: Run) -> list[Any]:
    ours = [listed(run, name) for name in run.seats]
    return [found for found in run.survey.listing if found not in ours]


def failure(run: Run, name: str) -> str | None:
    workload = run.workload(name)
    exits = [c.failure for replica in workload.replicas for c in replica.components]
    return workload.failure or next(filter(None, exits), None)


def trouble(run: Run, name: str) -> str:
    error = str(run.survey.errors.get(name, "")).rpartition(": ")[2]
    return (failure(run, name) or run.workload(name).delay or error or "it is not ready").rstrip(
        "."
    )


def _has_lost_data(run: Run, name: str, *, learner: bool) -> bool:
    words = failure(run, name) or ""
    return _LOG_LOST in words or (_NOBODY_TO_JOIN in words and not learner)


def assess(run: Run, name: str) -> Member:
    entry, workload, found = run.entry(name), run.workload(name), listed(run, name)
    quorate, answer = bool(run.survey.listing), run.survey.answers.get(name)
    learner = found.isLearner if found else entry.get("role") == "Learner"
    replicas = [replica for replica in workload.replicas if not replica.retiring]
    updated = any(replica.updated for replica in replicas)
    proven = dig(run.member(name), "status.provenRevision", "" if learner else workload.revision)
    # Its replacement would have the same settings, and fare no better.
    untried = not proven or (updated and proven != workload.revision)
    lost = not answer and _has_lost_data(run, name, learner=learner)
    outdated = bool(replicas) and not updated
    volatile = run.cluster.target.storage.medium and entry["state"] == "Member" and not learner
    member = Member(
        name,
        entry["state"],
        listed=bool(found),
        learner=learner,
        leader=run.survey.leads(name),
        answers=bool(answer) or run.survey.learns(name),
        ready=bool(workload.ready),
        outdated=outdated and not volatile,
        failing=untried and updated and not lost and bool(failure(run, name)),
        # A restart would empty its memory.
        unwanted=run.unwanted(name) or bool(outdated and volatile),
        unplaced=bool(workload.delay),
        data_lost=lost,
    )
    counts = quorate and not (member.healthy or untried or run.observer.defragmenting)
    patience = run.cluster.spec.replace_after_seconds
    if run.observer.lasted(f"{name} unwell", counts) > patience:
        return member._replace(
            broken=f"it has been unwell for {patience} s ({trouble(run, name)})"
        )
    return member._replace(broken="it has lost its data" if lost else None)


def note_in_roster(run: Run, member: Member) -> None:
    entry, answer = run.entry(member.name), run.survey.answers.get(member.name)
    if member.listed or entry.get("role") == "Leader":
        # It refuses clients until it has heard of its own promotion.
        learner = member.learner or (
            entry.get("role") == "Learner" and run.survey.learns(member.name)
        )
        entry["role"] = "Learner" if learner else "Leader" if member.leader else "Follower"
    # It is remembered, as a member that restarts without quorum does not answer any more.
    revision = answer.header.revision if answer else entry.get("revision")
    known = {
        "revision": None if run.survey.listing else revision,
        "dataLost": member.data_lost or None,
    }
    for field, value in known.items():
        entry.pop(field, None)
        entry.update(pruned({field: value}))


def _readiness(run: Run, member: Member) -> Finding:
    if run.paused:
        return Finding(False, "Paused", "The cluster has no replicas. The data is kept.")
    if member.healthy:
        return Finding(True, "PodReady", "It serves.")
    return Finding(False, "PodNotReady", f"It does not serve: {trouble(run, member.name)}.")


def _status(run: Run, member: Member) -> Object:
    name, resource, workload = member.name, run.member(member.name), run.workload(member.name)
    found, answer, cluster = listed(run, name), run.survey.answers.get(name), run.cluster
    before = {
        k: v for k, v in resource.get("status", {}).items() if k not in ("podName", "podUID")
    }
    status = before | workload.details
    runs_them = member.healthy and any(replica.updated for replica in workload.replicas)
    was_down_before = member.outdated and not member.healthy and "provenRevision" in before
    status |= pruned(
        {
            "memberID": found and hex_id(found.ID),
            "isVoter": found and not found.isLearner,
            "version": answer and answer.version,
            "provenRevision": workload.revision if runs_them or was_down_before else None,
            "pvcName": None if cluster.target.storage.medium else f"data-{name}",
            "clientURL": run.seats[name].url("client"),
            "replicas": int(member.healthy),
            "selector": f"{names.ETCD_CLUSTER_LABEL},app.kubernetes.io/component={name}",
        }
    )
    findings: dict[str, Finding | None] = {names.READY: _readiness(run, member)}
    if running := status.get("version"):
        drifted = running != cluster.target.version
        reason = "VersionMismatch" if drifted else "VersionMatched"
        findings["VersionDrifted"] = Finding(drifted, reason, f"It runs {running}.")
    return status | {"conditions": conditions.updated(resource, findings)}


async def report(run: Run, members: list[Member]) -> None:
    context, versions = run.context, []
    for member in members:
        note_in_roster(run, member)
        if resource := run.member(member.name):
            status = _status(run, member)
            await context.shared.report(context.members, resource, status)
            versions += [status["version"]] if "version" in status else []
    if versions:
        oldest = min(versions, key=order)
        if not same_minor(oldest, run.status.get("version", oldest)):
            run.observer.minor_reached_at = time.monotonic()
        run.status["version"] = oldest
    run.status["readyMembers"] = sum(m.healthy and not m.learner for m in members)
    run.status["brokenMembers"] = sum(bool(member.broken) for member in members)
