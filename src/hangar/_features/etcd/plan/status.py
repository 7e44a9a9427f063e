"""An EtcdCluster's conditions."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from hangar._api.tenant import STOPPED
from hangar._features.etcd.plan.cluster import Cluster
from hangar._features.etcd.plan.membership import ObservedMember
from hangar._features.etcd.resource.cluster import AVAILABLE, DEGRADED, EtcdCluster
from hangar._kube.model import Condition
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled


def _reason(obstacle: NotReady) -> str:
    return "Paused" if obstacle.reason == STOPPED else obstacle.reason


def availability(members: Sequence[ObservedMember], absence: NotReady | None) -> list[Condition]:
    """`absence` says why there is no quorum, if there is none."""
    if absence:
        why = _reason(absence), str(absence)
        return [
            Condition.of(AVAILABLE, False, *why),
            Condition.of(DEGRADED, isinstance(absence, Stalled), *why),
        ]
    voters = [one for one in members if one.listed and not one.learner and one.state == "Member"]
    if not any(voter.ready for voter in voters):
        return [Condition.of(AVAILABLE, False, "WaitingForSeed", "No member takes clients yet.")]
    if unhealthy := [voter.name for voter in voters if not voter.healthy]:
        message = f"It has quorum without {', '.join(unhealthy)}."
        return [
            Condition.of(AVAILABLE, True, "QuorumAvailable", message),
            Condition.of(DEGRADED, True, "MembersUnhealthy", message),
        ]
    why = "QuorumHealthy", "Every member is healthy."
    return [Condition.of(AVAILABLE, True, *why), Condition.of(DEGRADED, False, *why)]


def _within_deadline(cluster: EtcdCluster, obstacle: NotReady | None) -> NotReady | None:
    """Past it, the wait becomes a stall. The work goes on all the same."""
    status, seconds = cluster.status, cluster.spec.progress_deadline_seconds
    if obstacle is None or obstacle.reason == STOPPED:
        status.progress_deadline = ""
        return obstacle
    if not status.progress_deadline or status.observed_generation != cluster.metadata.generation:
        status.progress_deadline = clock.timestamp(clock.now() + timedelta(seconds=seconds))
    if isinstance(obstacle, Stalled) or clock.now() <= datetime.fromisoformat(
        status.progress_deadline
    ):
        return obstacle
    return Stalled("DeadlineExceeded", f"Not done within {seconds} s. {obstacle}")


def _progress(cluster: EtcdCluster, obstacle: NotReady | None) -> tuple[bool, str, str]:
    if obstacle is None:
        return False, "Reconciled", "The members are as the spec says."
    if isinstance(obstacle, Stalled) or obstacle.reason == STOPPED:
        return False, _reason(obstacle), str(obstacle)
    return True, "SpecChanged" if cluster.status.cluster_id else "WaitingForSeed", str(obstacle)


def finish(
    cluster: Cluster,
    found: Sequence[Condition],
    obstacle: NotReady | None,
    problems: Sequence[NotReady],
) -> NotReady | None:
    """Completes the status, and returns the gravest of what stands in the way: first what stalls
    the members, then the rest of the spec, then mere waits."""
    resource, status = cluster.resource, cluster.resource.status
    gravest = min(
        filter(None, [*problems, obstacle]),
        key=lambda p: (not isinstance(p, Stalled), isinstance(p, Stalled) and p is not obstacle),
        default=None,
    )
    worst = _within_deadline(resource, gravest)
    found = [*found, Condition.of("Progressing", *_progress(resource, worst))]
    if worst and not status.cluster_id:
        found.append(Condition.of(AVAILABLE, False, _reason(worst), str(worst)))
    for condition in {one.type: one for one in found}.values():
        resource.set_condition(condition)
    status.observed_generation = resource.metadata.generation
    status.selector = ",".join(f"{name}={value}" for name, value in cluster.selector.items())
    status.ready_members = status.ready_members or 0
    return worst
