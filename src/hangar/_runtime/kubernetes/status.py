"""From pods, and any Deployment, to a WorkloadStatus. Pure."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from hangar._kube.model import READY
from hangar._kube.models import (
    Container,
    ContainerStateTerminated,
    ContainerStatus,
    Deployment,
    Pod,
)
from hangar._kube.objects import Object
from hangar._runtime.kubernetes.deployment import REVISION, SERVING, revision_of
from hangar._supervisor.logs import cause_in
from hangar._support import clock
from hangar._support.address import Address
from hangar._workload import ComponentStatus, Outcome, ReplicaStatus, WorkloadStatus

_UNSTARTABLE = (
    *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
    *("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName"),
)
_BRIEF = timedelta(minutes=1)
_ABANDONED_AFTER = timedelta(seconds=30)


def trimmed(fields: Object) -> Pod:
    """A cache needs only the name of its first container."""
    pod = Pod.parse(fields)
    pod.spec.containers = [Container(first.name) for first in pod.spec.containers[:1]]
    return pod


def has_ended(pod: Pod) -> bool:
    return pod.status.phase in ("Failed", "Succeeded")


def is_ready(pod: Pod) -> bool:
    ready = any((one.type, one.status) == (READY, "True") for one in pod.status.conditions)
    return ready and not pod.is_deleting


def _counts(pod: Pod) -> bool:
    """Not one that has ended, nor one whose node will never say so."""
    deadline = pod.metadata.deletion_timestamp
    abandoned = deadline and datetime.fromisoformat(deadline) + _ABANDONED_AFTER < clock.now()
    return not (abandoned or has_ended(pod))


def _was_brief(run: ContainerStateTerminated) -> bool:
    if not (run.started_at and run.finished_at) or run.started_at.startswith("1970"):
        return True  # It never began.
    return (
        datetime.fromisoformat(run.finished_at) - datetime.fromisoformat(run.started_at) < _BRIEF
    )


def _component(container: ContainerStatus) -> ComponentStatus:
    running, failure = container.state.running, None
    started = (
        datetime.fromisoformat(running.started_at) if running and running.started_at else None
    )
    ended = container.state.terminated or container.last_state.terminated
    exits = container.restart_count + bool(container.state.terminated)
    # The count is for the pod's whole life, so it matters how long the last run was.
    recovered = container.ready or (started and clock.now() - started > _BRIEF)
    if exits >= 2 and ended and ended.exit_code and _was_brief(ended) and not recovered:
        words = cause_in(ended.message) if ended.reason == "Error" else ""
        failure = words or ended.reason or "it was killed"
    return ComponentStatus(
        container.name, container.ready, started.timestamp() if started else None, failure=failure
    )


def _replica(index: int, pod: Pod, revision: str, port: int) -> ReplicaStatus:
    first, ip = pod.annotations.get(SERVING) or pod.spec.containers[0].name, pod.status.pod_ip
    reported = {one.name: _component(one) for one in pod.status.container_statuses}
    components = {first: ComponentStatus(first, ready=False)} | reported
    if not components[first].ready:  # The others give up if they wait long for it.
        components = {
            n: c if n == first else replace(c, failure=None) for n, c in components.items()
        }
    serves = components[first].ready and not pod.is_deleting and bool(ip)
    preparing = map(_component, pod.status.init_container_statuses)
    return ReplicaStatus(
        index=index,
        updated=pod.annotations.get(REVISION, "") == revision,
        retiring=pod.is_deleting,
        has_served=serves,
        components=(*(c for c in preparing if not c.ready), *components.values()),
        address=Address(ip, port) if serves else None,
        host_name=pod.name,
        ip=ip or None,
    )


def _containers(pod: Pod) -> list[ContainerStatus]:
    return [*pod.status.init_container_statuses, *pod.status.container_statuses]


def _unstartable(pods: list[Pod]) -> str | None:
    for pod in pods:
        for container in _containers(pod):
            if (waiting := container.state.waiting) and waiting.reason in _UNSTARTABLE:
                cause = (waiting.message or waiting.reason).rstrip(".")
                return f"{container.name} cannot start in {pod.key}: {cause}. Mend that."
    return None


def _stuck(deployment: Deployment | None) -> str | None:
    if deployment and deployment.status.observed_generation == deployment.metadata.generation:
        for condition in deployment.status.conditions:
            if condition.reason in ("FailedCreate", "ProgressDeadlineExceeded"):
                return (
                    f"Deployment {deployment.key} is stuck: {condition.message.rstrip('.')}. "
                    "See its events, and those of its pods."
                )
    return None


def _delay(pods: list[Pod]) -> str | None:
    for pod in pods:
        for condition in pod.status.conditions:
            if condition.reason == "Unschedulable":
                return f"Waiting for a node for pod {pod.key}: {condition.message}"
    return None


def status_of(deployment: Deployment | None, pods: Iterable[Pod], port: int) -> WorkloadStatus:
    revision, present = (
        revision_of(deployment),
        sorted(filter(_counts, pods), key=lambda pod: pod.key),
    )
    replicas = [_replica(index, pod, revision, port) for index, pod in enumerate(present)]
    current = [p for p, r in zip(present, replicas, strict=True) if r.updated and not r.retiring]
    desired = deployment.spec.replicas if deployment else 0
    complete = sum(replica.updated and replica.ready for replica in replicas) >= desired
    return WorkloadStatus(
        desired=desired,
        replicas=tuple(replicas),
        revision=revision,
        failure=None if complete else _unstartable(current) or _stuck(deployment),
        delay=_delay(current),
        details=deployment.status.to_dict() if deployment else {},
    )


def lone_status_of(pod: Pod | None, revision: str) -> WorkloadStatus:
    present = [pod] if pod and _counts(pod) else []
    return WorkloadStatus(
        desired=len(present),
        replicas=tuple(_replica(0, one, revision, 0) for one in present),
        revision=revision,
        failure=_unstartable(present),
        delay=_delay(present),
        details={"podName": pod.name, "podUID": pod.uid} if pod else {},
    )


def outcome_of(pod: Pod) -> Outcome | None:
    if not has_ended(pod):
        return None
    endings = [end for container in _containers(pod) if (end := container.state.terminated)]
    if pod.status.phase == "Succeeded":
        return Outcome(True, endings[-1].message if endings else "")
    causes = [cause_in(end.message) or end.reason for end in endings if end.exit_code]
    return Outcome(False, pod.status.message or next(filter(None, causes), "it was ended"))
