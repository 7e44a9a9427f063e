"""Waiting for the manager, and giving up early when it says that waiting is in vain."""

import time
from collections.abc import Callable

from hangar._api import names
from hangar._client.session import Session
from hangar._embedded import lifecycle
from hangar._helper import launch
from hangar._kube.objects import Kind, Object, beside, condition_of, dig, is_true, key_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.errors import HangarError, TimedOut

STALL_SECONDS = 2.5
"""The manager needs a moment to notice that the cause of a stall has just been removed."""


def wanted_replicas(tenant: Object) -> int:
    return int(dig(tenant, "spec.controlPlane.deployment.replicas", 2))


def _label(kind: Kind, key: str) -> str:
    return f"{'Tenant' if kind == names.TENANT else kind.name} {names.short(key)}"


def _check_managed(label: str, tenant: Object) -> None:
    if names.is_paused(tenant):
        raise HangarError(
            f"{label} is paused. The change takes effect once the annotation "
            f"{names.PAUSE_ANNOTATION} is removed."
        )


def until(
    session: Session,
    kind: Kind,
    key: str,
    done: Callable[[Object], bool],
    *,
    heed_stalls: bool = False,
) -> Object:
    """Stalls are passed over by default, as a cure begins while the object is stalled."""
    label, stalled_since = _label(kind, key), None
    reason = "Waiting for the manager."
    with session.progress() as progress:
        while True:
            try:
                for resource in session.hub.follow(kind, key):
                    if done(resource):
                        return resource
                    if not resource:
                        raise HangarError(f"{label} was deleted meanwhile.")
                    if kind == names.TENANT:
                        _check_managed(label, resource)
                    ready = condition_of(resource, names.READY)
                    if heed_stalls and names.is_stalled(resource):
                        reason, stalled_since = ready["message"], stalled_since or time.monotonic()
                        if time.monotonic() - stalled_since > STALL_SECONDS:
                            raise HangarError(f"{label}: {reason}")
                    elif ready.get("status") == "False":
                        reason, stalled_since = ready["message"], None
                        progress(f"{label}: {reason}")
                    if time.monotonic() > session.deadline:
                        break
            except (ApiError, Unreachable) as error:
                if isinstance(error, ApiError) and error.code in (401, 403):
                    raise
                progress(reason := "Waiting for the hub to answer.")
                time.sleep(0.2)
            if time.monotonic() > session.deadline:
                raise TimedOut(
                    f"{label} is not done after {session.timeout:g} s: {reason} "
                    "The change stands; wait longer with --timeout."
                )


def until_deleted(session: Session, kind: Kind, resource: Object) -> None:
    key, uid = key_of(resource), resource["metadata"]["uid"]
    until(session, kind, key, lambda now: dig(now, "metadata.uid") != uid, heed_stalls=True)


def until_stopped(session: Session, key: str) -> Object:
    def stopped(tenant: Object) -> bool:
        phase = dig(tenant, "status.kubernetesResources.version.status")
        return phase == "Sleeping" and bool(condition_of(tenant, names.READY))

    tenant = until(session, names.TENANT, key, stopped)
    _until_nodes_follow(session, tenant)
    return tenant


def _until_nodes_follow(session: Session, tenant: Object) -> None:
    def is_current(node_set: Object) -> bool:
        return bool(
            dig(node_set, "status.tenantGeneration", 0) >= tenant["metadata"]["generation"]
        )

    def settled(node_set: Object) -> bool:
        if not node_set or condition_of(node_set, names.READY).get("reason") == names.STOPPED:
            return not node_set or is_current(node_set)
        nodes = dig(node_set, "status.nodes", [])
        return (
            is_current(node_set)
            and is_true(node_set, names.READY)
            # Just after `up`, the status can be from before `down`.
            and {node.get("bootID") for node in nodes} <= launch.running_boots(session.home)
        )

    if not session.external_hub and session.node_set(key_of(tenant)):
        until(session, names.NODE_SET, key_of(tenant), settled, heed_stalls=True)


def workloads_of(resource: Object) -> list[str]:
    if resource["kind"] == names.TENANT.name:
        return [names.tenant_workload(key_of(resource))]
    roster = (
        dig(resource, "status.members", []) if resource["kind"] == names.ETCD_CLUSTER.name else []
    )
    return [names.workload("member", beside(resource, e["name"])) for e in roster]


def runs(session: Session, resource: Object) -> bool:
    """Just after `up`, a status that says so can be from before `down`."""
    if session.external_hub or not (workloads := workloads_of(resource)):
        return True
    states = lifecycle.summary(session.home, workloads)
    return all(states.get(workload, {}).get("rolledOut") for workload in workloads)


def is_hopeless(session: Session, resource: Object) -> bool:
    """A tenant also stalls for a DataStore that an EtcdCluster is about to make."""
    if not names.is_stalled(resource):
        return False
    from hangar._client.diagnosis.causes import Tracer
    from hangar._client.diagnosis.survey import Survey

    tracer = Tracer(Survey(session.hub, session.deadline + 5), into_children=False)
    return not any(link.in_progress for link in tracer.trace(resource)[-1:])


def until_settled(session: Session, kind: Kind, key: str) -> Object:
    """Until it is Ready or, if that is what it asks for, stopped. A tenant's nodes count."""

    def settled(resource: Object) -> bool:
        if kind == names.TENANT and names.is_kamajis(resource):
            raise HangarError(f"{_label(kind, key)} is Kamaji's. See `hangar adopt --help`.")
        if condition_of(resource, names.READY).get("reason") == names.STOPPED:
            return True
        if dig(resource, "status.phase") == "Failed":
            raise HangarError(
                f"{_label(kind, key)}: {condition_of(resource, names.READY)['message']}"
            )
        return is_true(resource, names.READY) and runs(session, resource)

    resource = until(session, kind, key, settled, heed_stalls=True)
    applied = condition_of(resource, names.FULLY_APPLIED)
    if applied.get("status") == "False":
        session.say(f"Warning: {_label(kind, key)}: {applied['message']}")
    if kind == names.TENANT:
        _until_nodes_follow(session, resource)
    return resource
