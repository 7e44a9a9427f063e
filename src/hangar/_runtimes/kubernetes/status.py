"""From pods, and any Deployment, to a WorkloadStatus. Pure."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec.structs import replace

from hangar._kube.objects import Object, annotations_of, dig, is_deleting, key_of
from hangar._runtimes.kubernetes.deployment import REVISION, SERVING, revision_of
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


def trimmed(pod: Object) -> Object:
    first = dig(pod, "spec.containers", [{}])[0]
    return pod | {"spec": {"containers": [{"name": first.get("name")}]}}


def has_ended(pod: Object) -> bool:
    return dig(pod, "status.phase") in ("Failed", "Succeeded")


def _counts(pod: Object) -> bool:
    """Not one that has ended, nor one whose node will never say so."""
    deadline = dig(pod, "metadata.deletionTimestamp")
    abandoned = deadline and datetime.fromisoformat(deadline) + _ABANDONED_AFTER < clock.now()
    return not (abandoned or has_ended(pod))


def _was_brief(run: Object) -> bool:
    began, ended = run.get("startedAt"), run.get("finishedAt")
    if not (began and ended) or began.startswith("1970"):
        return True  # It never began.
    return datetime.fromisoformat(ended) - datetime.fromisoformat(began) < _BRIEF


def _component(container: Object) -> ComponentStatus:
    started = dig(container, "state.running.startedAt")
    ended = dig(container, "state.terminated") or dig(container, "lastState.terminated", {})
    exits = container.get("restartCount", 0) + ("terminated" in container.get("state", {}))
    # The count is for the pod's whole life, so it matters how long the last run was.
    recovered = container.get("ready") or (
        started and clock.now() - datetime.fromisoformat(started) > _BRIEF
    )
    failing = exits >= 2 and ended.get("exitCode") and _was_brief(ended) and not recovered
    words = cause_in(ended.get("message", "")) if ended.get("reason") == "Error" else ""
    return ComponentStatus(
        name=container["name"],
        ready=bool(container.get("ready")),
        started_at=datetime.fromisoformat(started).timestamp() if started else None,
        failure=(words or ended.get("reason", "it was killed")) if failing else None,
    )


def _replica(index: int, pod: Object, revision: str, port: int) -> ReplicaStatus:
    first = annotations_of(pod).get(SERVING) or pod["spec"]["containers"][0]["name"]
    reported = {c["name"]: _component(c) for c in dig(pod, "status.containerStatuses", [])}
    components = {first: ComponentStatus(first, ready=False)} | reported
    if not components[first].ready:  # The others give up if they wait long for it.
        components = {
            n: c if n == first else replace(c, failure=None) for n, c in components.items()
        }
    serving = components[first].ready and not is_deleting(pod) and dig(pod, "status.podIP")
    preparing = [_component(c) for c in dig(pod, "status.initContainerStatuses", [])]
    return ReplicaStatus(
        index=index,
        updated=annotations_of(pod).get(REVISION, "") == revision,
        retiring=is_deleting(pod),
        has_served=bool(serving),
        components=(*(c for c in preparing if not c.ready), *components.values()),
        address=Address(serving, port) if serving else None,
        host_name=pod["metadata"]["name"],
        ip=dig(pod, "status.podIP"),
    )


def _containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def _unstartable(pods: list[Object]) -> str | None:
    for pod in pods:
        for container in _containers(pod):
            if (waiting := dig(container, "state.waiting", {})).get("reason") in _UNSTARTABLE:
                cause = waiting.get("message", waiting["reason"]).rstrip(".")
                return f"{container['name']} cannot start in {key_of(pod)}: {cause}. Mend that."
    return None


def _stuck(deployment: Object) -> str | None:
    if dig(deployment, "status.observedGeneration") == deployment["metadata"]["generation"]:
        for condition in dig(deployment, "status.conditions", []):
            if condition.get("reason") in ("FailedCreate", "ProgressDeadlineExceeded"):
                return (
                    f"Deployment {key_of(deployment)} is stuck: "
                    f"{condition['message'].rstrip('.')}. See its events, and those of its pods."
                )
    return None


def _delay(pods: list[Object]) -> str | None:
    for pod in pods:
        for condition in dig(pod, "status.conditions", []):
            if condition.get("reason") == "Unschedulable":
                return f"Waiting for a node for pod {key_of(pod)}: {condition.get('message')}"
    return None


def status_of(deployment: Object, pods: Iterable[Object], port: int) -> WorkloadStatus:
    revision, present = revision_of(deployment), sorted(filter(_counts, pods), key=key_of)
    replicas = [_replica(index, pod, revision, port) for index, pod in enumerate(present)]
    current = [p for p, r in zip(present, replicas, strict=True) if r.updated and not r.retiring]
    desired, reported = dig(deployment, "spec.replicas", 0), deployment.get("status", {})
    complete = sum(replica.updated and replica.ready for replica in replicas) >= desired
    return WorkloadStatus(
        desired=desired,
        replicas=tuple(replicas),
        revision=revision,
        failure=None if complete else _unstartable(current) or _stuck(deployment),
        delay=_delay(current),
        details={n: reported[n] for n in ("conditions", "observedGeneration") if n in reported},
    )


def lone_status_of(pod: Object, revision: str) -> WorkloadStatus:
    present = [pod] if pod and _counts(pod) else []
    return WorkloadStatus(
        desired=len(present),
        replicas=tuple(_replica(0, one, revision, 0) for one in present),
        revision=revision,
        failure=_unstartable(present),
        delay=_delay(present),
        details={"podName": pod["metadata"]["name"], "podUID": pod["metadata"]["uid"]}
        if pod
        else {},
    )


def outcome_of(pod: Object) -> Outcome | None:
    if not has_ended(pod):
        return None
    endings = [end for c in _containers(pod) if (end := dig(c, "state.terminated"))]
    if dig(pod, "status.phase") == "Succeeded":
        return Outcome(True, endings[-1].get("message", "") if endings else "")
    causes = [cause_in(e.get("message", "")) or e.get("reason") for e in endings if e["exitCode"]]
    return Outcome(False, dig(pod, "status.message") or next(filter(None, causes), "it was ended"))
