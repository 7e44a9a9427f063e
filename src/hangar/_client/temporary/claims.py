"""Taking a tenant out of a Pool."""

import json
import time

from hangar._api import names
from hangar._client import waiting
from hangar._client.session import FIELD_MANAGER, Session
from hangar._kube.objects import Object, condition_of, is_deleting, is_true, key_of, owners_of
from hangar._kube.verbs import ApiError, Request, target
from hangar._support.errors import BadInput, HangarError, TimedOut


def _label(name: str) -> str:
    return "/metadata/labels/" + name.replace("/", "~1")


def _take(session: Session, tenant: Object, labels: dict[str, str]) -> Object:
    """Empty if another was quicker: only one request can remove the owner."""
    labels = labels | {names.POOL_STATE_LABEL: names.CLAIMED}
    steps = [
        {"op": "test", "path": _label(names.POOL_STATE_LABEL), "value": names.pool_state(tenant)},
        {"op": "remove", "path": "/metadata/ownerReferences"},
        *({"op": "add", "path": _label(name), "value": value} for name, value in labels.items()),
    ]
    path = target(names.TENANT.path(key_of(tenant)), fieldManager=FIELD_MANAGER)
    request = Request("PATCH", path, json.dumps(steps).encode(), "application/json-patch+json")
    try:
        taken = session.hub.send(request)
    except ApiError as error:
        if error.code not in (404, 409, 422):
            raise
        return {}
    return {} if is_deleting(taken) else taken


def _check_pool(session: Session, key: str, waited: float) -> None:
    name = names.short(key)
    if not (pool := session.hub.get(names.POOL, key)):
        raise BadInput(f"There is no Pool {name}. Apply one.")
    if not pool["spec"]["size"]:
        raise BadInput(f"Pool {name} has the size 0. Raise it.")
    why = condition_of(pool, names.READY).get("message", "Waiting for the manager.")
    if names.is_stalled(pool) and waited > waiting.STALL_SECONDS:
        raise HangarError(f"Pool {name}: {why}")
    if time.monotonic() > session.deadline:
        raise TimedOut(f"Pool {name} has no tenant after {session.timeout:g} s: {why}")


def claim(session: Session, key: str, labels: dict[str, str]) -> Object:
    """A warm one at once. Or else the one that is furthest on, which then stops yielding."""
    namespace, _, name = key.partition("/")
    selector = f"{names.POOL_LABEL}={name},{names.POOL_STATE_LABEL}!={names.CLAIMED}"
    began = time.monotonic()
    while True:
        for found in session.hub.follow_all(names.TENANT, namespace, labelSelector=selector):
            free = [tenant for tenant in found if owners_of(tenant) and not is_deleting(tenant)]
            free.sort(
                key=lambda t: (not is_true(t, names.READY), t["metadata"]["creationTimestamp"])
            )
            for tenant in free:
                if not (taken := _take(session, tenant, labels)):
                    continue
                if is_true(taken, names.READY):
                    return taken
                return waiting.until_settled(session, names.TENANT, key_of(taken))
            _check_pool(session, key, time.monotonic() - began)
