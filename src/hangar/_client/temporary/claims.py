"""Taking a tenant out of a Pool."""

import json
import time

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._client import waiting
from hangar._client.session import FIELD_MANAGER, Session
from hangar._features.pool.resource import (
    CLAIMED,
    POOL_LABEL,
    POOL_STATE_LABEL,
    WARM,
    Pool,
    pool_state,
)
from hangar._kube.blocking import parsed
from hangar._kube.verbs import ApiError, Request, target
from hangar._support.errors import BadInput, HangarError, TimedOut


def _label(name: str) -> str:
    return "/metadata/labels/" + name.replace("/", "~1")


def _is_warm(tenant: Tenant) -> bool:
    """Unlike Ready, this speaks of its nodes too."""
    return pool_state(tenant) == WARM


def _take(session: Session, tenant: Tenant, labels: dict[str, str]) -> Tenant | None:
    """None if another was quicker: only one request can remove the owner."""
    labels = labels | {POOL_STATE_LABEL: CLAIMED}
    steps = [
        {"op": "test", "path": _label(POOL_STATE_LABEL), "value": pool_state(tenant)},
        {"op": "remove", "path": "/metadata/ownerReferences"},
        *({"op": "add", "path": _label(name), "value": value} for name, value in labels.items()),
    ]
    path = target(Tenant.KIND.path(tenant.key), fieldManager=FIELD_MANAGER)
    request = Request("PATCH", path, json.dumps(steps).encode(), "application/json-patch+json")
    try:
        taken = parsed(Tenant, session.hub.send(request))
    except ApiError as error:
        if error.code not in (404, 409, 422):
            raise
        return None
    return None if taken.is_deleting else taken


def _check_pool(session: Session, key: str, waited: float) -> None:
    name = names.short(key)
    if not (pool := session.hub.read(Pool, key)):
        raise BadInput(f"There is no Pool {name}. Apply one.")
    if not pool.spec.size:
        raise BadInput(f"Pool {name} has the size 0. Raise it.")
    why = pool.message or "Waiting for the manager."
    if pool.stall and waited > waiting.STALL_SECONDS:
        raise HangarError(f"Pool {name}: {why}")
    if time.monotonic() > session.deadline:
        raise TimedOut(f"Pool {name} has no tenant after {session.timeout:g} s: {why}")


def claim(session: Session, key: str, labels: dict[str, str]) -> Tenant:
    """A warm one at once. Or else the one that is furthest on, which then stops yielding."""
    namespace, _, name = key.partition("/")
    selector = f"{POOL_LABEL}={name},{POOL_STATE_LABEL}!={CLAIMED}"
    began = time.monotonic()
    while True:
        for found in session.hub.follow_all(Tenant.KIND, namespace, labelSelector=selector):
            free = [parsed(Tenant, resource) for resource in found]
            free = [one for one in free if one.metadata.owner_references and not one.is_deleting]
            for tenant in sorted(
                free, key=lambda t: (not _is_warm(t), not t.is_ready, t.created_at)
            ):
                if taken := _take(session, tenant, labels):
                    if _is_warm(tenant) and taken.is_ready:
                        return taken
                    return waiting.until_settled(session, Tenant, taken.key)
            _check_pool(session, key, time.monotonic() - began)
