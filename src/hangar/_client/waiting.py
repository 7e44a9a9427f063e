"""Waiting for the manager, and giving up early when it says that waiting is in vain."""

import time
from collections.abc import Callable

from hangar._api import names
from hangar._api.job import FAILED, Job
from hangar._api.tenant import FULLY_APPLIED, PAUSE_ANNOTATION, STOPPED, Tenant, is_paused
from hangar._client.session import Session
from hangar._embedded import lifecycle
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.nodes.resource import NodeSet
from hangar._features.tenant.config import workload_annotations
from hangar._helper import launch
from hangar._kube.model import READY, C, CustomResource, R, Resource, title_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.errors import HangarError, TimedOut

STALL_SECONDS = 2.5
"""The manager needs a moment to notice that the cause of a stall has just been removed."""


class _Status:
    """Follows what an object says of itself."""

    def __init__(self, title: str, progress: Callable[[str], None], heed_stalls: bool) -> None:
        self.reason = "Waiting for the manager."
        self._title, self._progress, self._heed_stalls = title, progress, heed_stalls
        self._stalled_since: float | None = None

    def note(self, resource: Resource | None) -> None:
        if not resource:
            raise HangarError(f"{self._title} was deleted meanwhile.")
        if (
            isinstance(resource, Tenant)
            and is_paused(resource)
            and not (resource.is_handing_back or resource.is_kamajis)
        ):
            raise HangarError(
                f"{self._title} is paused. The change takes effect once the annotation "
                f"{PAUSE_ANNOTATION} is removed."
            )
        if not isinstance(resource, CustomResource):
            return
        if self._heed_stalls and resource.stall:
            self.reason = resource.message
            self._stalled_since = self._stalled_since or time.monotonic()
            if time.monotonic() - self._stalled_since > STALL_SECONDS:
                raise HangarError(f"{self._title}: {self.reason}")
        elif resource.condition(READY) and not resource.is_ready:
            self.reason, self._stalled_since = resource.message, None
            self._progress(f"{self._title}: {self.reason}")


def _follow(
    session: Session, model: type[R], key: str, done: Callable[[R | None], object], heed: bool
) -> R | None:
    title = title_of(model.KIND.name, key)
    with session.progress() as progress:
        status = _Status(title, progress, heed)
        while True:
            try:
                for resource in session.hub.follow(model, key):
                    if done(resource):
                        return resource
                    status.note(resource)
                    if time.monotonic() > session.deadline:
                        break
            except (ApiError, Unreachable) as error:
                if isinstance(error, ApiError) and error.code in (401, 403):
                    raise
                status.reason = "Waiting for the hub to answer."
                progress(status.reason)
                time.sleep(0.2)
            if time.monotonic() > session.deadline:
                raise TimedOut(
                    f"{title} is not done after {session.timeout:g} s: {status.reason} "
                    "The change stands; wait longer with --timeout."
                )


def until(
    session: Session,
    model: type[R],
    key: str,
    done: Callable[[R], object],
    *,
    heed_stalls: bool = False,
) -> R:
    """Stalls are passed over by default, as a cure begins while the object is stalled."""
    found = _follow(session, model, key, lambda now: now and done(now), heed_stalls)
    assert found
    return found


def until_deleted(session: Session, resource: Resource) -> None:
    def is_gone(now: Resource | None) -> bool:
        return not now or now.uid != resource.uid

    _follow(session, type(resource), resource.key, is_gone, True)


def until_annotations_apply(session: Session, tenant: Tenant) -> None:
    """Until its conditions speak of the annotations that it has now."""

    def is_observed(now: Tenant) -> bool:
        return now.status.observed_annotations == workload_annotations(now)

    until(session, Tenant, tenant.key, is_observed)


def until_stopped(session: Session, key: str) -> Tenant:
    def is_stopped(tenant: Tenant) -> object:
        phase = tenant.status.kubernetes_resources.version.status
        return phase == "Sleeping" and tenant.condition(READY)

    _until_nodes_follow(session, tenant := until(session, Tenant, key, is_stopped))
    return tenant


def _has_stopped(resource: CustomResource) -> bool:
    return bool(resource.condition(READY)) and resource.reason == STOPPED


def _until_nodes_follow(session: Session, tenant: Tenant) -> None:
    def is_settled(node_set: NodeSet | None) -> bool:
        if not node_set:
            return True
        if (node_set.status.tenant_generation or 0) < tenant.metadata.generation:
            return False
        # Just after `up`, the status can be from before `down`.
        boots = {node.boot_id for node in node_set.status.nodes}
        return _has_stopped(node_set) or (
            node_set.is_ready and boots <= launch.running_boots(session.home)
        )

    if session.node_set(tenant.key):
        _follow(session, NodeSet, tenant.key, is_settled, True)


def workloads_of(resource: Resource | None) -> list[str]:
    if isinstance(resource, EtcdCluster):
        return [names.workload("member", resource.beside(e.name)) for e in resource.status.members]
    return [resource.workload_name] if isinstance(resource, Tenant) else []


def runs(session: Session, resource: Resource | None) -> bool:
    """Just after `up`, a status that says so can be from before `down`."""
    if session.external_hub or not (workloads := workloads_of(resource)):
        return True
    states = lifecycle.summary(session.home, workloads)
    return all(states.get(workload, {}).get("rolledOut") for workload in workloads)


def until_settled(session: Session, model: type[C], key: str) -> C:
    """Until it is Ready or, if that is what it asks for, stopped. A tenant's nodes count."""

    def is_settled(resource: C) -> bool:
        if isinstance(resource, Tenant) and resource.is_kamajis:
            raise HangarError(f"{resource.title} is Kamaji's. See `hangar adopt --help`.")
        if isinstance(resource, Job) and resource.phase == FAILED:
            raise HangarError(f"{resource.title}: {resource.message}")
        return _has_stopped(resource) or (resource.is_ready and runs(session, resource))

    resource = until(session, model, key, is_settled, heed_stalls=True)
    if (applied := resource.condition(FULLY_APPLIED)) and not applied.holds:
        session.say(f"Warning: {resource.title}: {applied.message}")
    if isinstance(resource, Tenant):
        _until_nodes_follow(session, resource)
    return resource
