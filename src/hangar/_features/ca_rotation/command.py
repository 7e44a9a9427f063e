"""What `hangar rotate NAME ca` does, and what `describe` shows of it."""

import os
from collections.abc import Callable

from hangar._api.tenant import Tenant
from hangar._api.tenant_status import CaRotationStatus
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._features.ca_rotation.resource import ROTATE_CA_ANNOTATION
from hangar._support.errors import BadInput, HangarError


def _rotation(tenant: Tenant) -> CaRotationStatus:
    return tenant.status.ca_rotation or CaRotationStatus("Complete")


def _show_dependents(rotation: CaRotationStatus) -> None:
    if listed := rotation.dependents:
        more = (rotation.dependent_count or 0) - len(listed)
        output.show("These still depend on the old CA or ServiceAccount key:")
        output.show_table([(name,) for name in listed + [f"and {more} more"] * bool(more)], "  ")


def describe(tenant: Tenant) -> None:
    if (rotation := _rotation(tenant)).phase != "Complete":
        waits = f" for `hangar rotate {tenant.short_name} ca --finish`" * (
            rotation.phase == "Waiting"
        )
        output.show(f"\nCA rotation: {rotation.phase}{waits}.")
        _show_dependents(rotation)


def _until(
    session: Session, key: str, done: Callable[[CaRotationStatus], object]
) -> CaRotationStatus:
    return _rotation(
        waiting.until(session, Tenant, key, lambda t: done(_rotation(t)), heed_stalls=True)
    )


def _settle(session: Session, key: str) -> Tenant:
    tenant = waiting.until_settled(session, Tenant, key)
    session.refresh_context(tenant)
    return tenant


def _ask(session: Session, tenant: Tenant, wish: str) -> bool:
    """Returns whether it has waited for the answer."""
    request = f"{wish}-{os.urandom(4).hex()}"
    session.hub.annotate(tenant, {ROTATE_CA_ANNOTATION: request})
    if not session.waits:
        output.say(f"`hangar describe {tenant.short_name}` shows how far it is.")
        return False
    if wish == "finish" and session.node_set(tenant.key):
        output.say("Pods first get 80 s from the switch to read their new tokens.")
    if (rotation := _until(session, tenant.key, lambda r: r.observed_request == request)).refusal:
        _show_dependents(rotation)
        advice = " Mend that, or add --force." * (wish == "finish")
        raise HangarError(f"{tenant.title}: {rotation.refusal}{advice}")
    return True


def start(session: Session, tenant: Tenant) -> None:
    if _rotation(tenant).phase == "Waiting":
        output.say("A rotation is under way already.")
    if not _ask(session, tenant, "start"):
        return
    node_set = session.node_set(tenant.key)
    local = {f"Node {node.name}" for node in (node_set.status.nodes if node_set else ())}

    def has_switched(rotation: CaRotationStatus) -> bool:
        counted = rotation.dependent_count is not None and not local & set(rotation.dependents)
        return rotation.phase == "Waiting" and (counted or tenant.is_stopped)

    _until(session, tenant.key, has_switched)
    output.say(f"{tenant.title} signs with a new CA and ServiceAccount key, and trusts both.")
    _show_dependents(_rotation(_settle(session, tenant.key)))
    output.say(
        "Hand out new kubeconfigs, and replace tokens that you have issued. "
        f"Then run `hangar rotate {tenant.short_name} ca --finish`."
    )


def finish(session: Session, tenant: Tenant, *, force: bool) -> None:
    if _rotation(tenant).phase == "Complete":
        raise BadInput(
            f"No rotation is under way. Start one with `hangar rotate {tenant.short_name} ca`."
        )
    if _ask(session, tenant, "force" if force else "finish"):
        if not tenant.is_stopped:
            _until(session, tenant.key, lambda rotation: rotation.phase == "Complete")
        _settle(session, tenant.key)
        output.say(f"{tenant.title} trusts only its new CA and ServiceAccount key.")
