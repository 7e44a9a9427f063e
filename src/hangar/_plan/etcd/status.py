"""An EtcdCluster's conditions."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from hangar._api import names
from hangar._kube.objects import Object, dig, pruned
from hangar._plan import conditions
from hangar._plan.conditions import Finding
from hangar._plan.etcd.cluster import Cluster
from hangar._plan.etcd.membership import Member
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled

Findings = dict[str, Finding | None]


def _reason(obstacle: NotReady) -> str:
    return "Paused" if obstacle.reason == names.STOPPED else obstacle.reason


def availability(members: Sequence[Member], absence: NotReady | None) -> Findings:
    """`absence` says why there is no quorum, if there is none."""
    if absence:
        finding = Finding(False, _reason(absence), str(absence))
        return {
            "Available": finding,
            "Degraded": finding._replace(holds=isinstance(absence, Stalled)),
        }
    voters = [member for member in members if member.listed and not member.learner]
    if not any(voter.state == "Member" and voter.ready for voter in voters):
        return {"Available": Finding(False, "WaitingForSeed", "No member takes clients yet.")}
    if unwell := [m.name for m in voters if m.state == "Member" and not m.healthy]:
        message = f"It has quorum without {', '.join(unwell)}."
        return {
            "Available": Finding(True, "QuorumAvailable", message),
            "Degraded": Finding(True, "MembersUnhealthy", message),
        }
    healthy = Finding(True, "QuorumHealthy", "Every member is healthy.")
    return {"Available": healthy, "Degraded": healthy._replace(holds=False)}


def _within_deadline(
    cluster: Cluster, status: Object, obstacle: NotReady | None
) -> NotReady | None:
    """Past it, the wait becomes a stall. The work goes on all the same."""
    deadline = status.pop("progressDeadline", None)
    if obstacle is None or obstacle.reason == names.STOPPED:
        return obstacle
    seconds = cluster.spec.progress_deadline_seconds
    if (
        not deadline
        or status.get("observedGeneration") != cluster.resource["metadata"]["generation"]
    ):
        deadline = clock.timestamp(clock.now() + timedelta(seconds=seconds))
    status["progressDeadline"] = deadline
    if isinstance(obstacle, Stalled) or clock.now() <= datetime.fromisoformat(deadline):
        return obstacle
    return Stalled("DeadlineExceeded", f"Not done within {seconds} s. {obstacle}")


def _progress(status: Object, obstacle: NotReady | None) -> Finding:
    if obstacle is None:
        return Finding(False, "Reconciled", "The members are as the spec says.")
    if isinstance(obstacle, Stalled) or obstacle.reason == names.STOPPED:
        return Finding(False, _reason(obstacle), str(obstacle))
    return Finding(
        True, "SpecChanged" if "clusterID" in status else "WaitingForSeed", str(obstacle)
    )


def finish(
    cluster: Cluster,
    draft: Object,
    findings: Findings,
    obstacle: NotReady | None,
    complaints: Sequence[NotReady],
) -> Object:
    status = dict(draft)
    # The gravest first: what stalls the members, then the rest of the spec, then mere waits.
    problems = sorted(
        filter(None, [*complaints, obstacle]),
        key=lambda p: (not isinstance(p, Stalled), isinstance(p, Stalled) and p is not obstacle),
    )
    worst = _within_deadline(cluster, status, next(iter(problems), None))
    findings = findings | conditions.readiness(worst, f"It serves at {status.get('endpoint')}.")
    findings["Progressing"] = _progress(status, worst)
    if worst and not dig(status, "clusterID"):
        findings["Available"] = Finding(False, _reason(worst), str(worst))
    return pruned(
        status
        | {
            "observedGeneration": cluster.resource["metadata"]["generation"],
            "selector": ",".join(f"{name}={value}" for name, value in cluster.selector.items()),
            "readyMembers": status.get("readyMembers", 0),
            "conditions": conditions.updated(cluster.resource, findings),
        }
    )
