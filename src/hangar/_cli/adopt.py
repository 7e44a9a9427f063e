"""hangar adopt."""

import json
import time

import click

from hangar._api import names
from hangar._cli import options
from hangar._client import output, reach, waiting
from hangar._client.session import FIELD_MANAGER, Session
from hangar._kube import objects
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import Object, annotations_of, condition_of, dig
from hangar._support.errors import BadInput, HangarError

_ANSWER_SECONDS = 45
_HANDING_BACK = "handing-back"


def _annotate(session: Session, key: str, name: str, value: str | None) -> None:
    session.hub.patch(names.TENANT, key, {"metadata": {"annotations": {name: value}}})


def _check(session: Session, key: str) -> list[str]:
    """The manager does it: only that reaches the datastore."""
    _annotate(session, key, names.ADOPTION_CHECK_ANNOTATION, "")
    deadline = min(session.deadline, time.monotonic() + _ANSWER_SECONDS)
    try:
        while time.monotonic() < deadline:
            for tenant in session.hub.follow(names.TENANT, key):
                if text := annotations_of(tenant).get(names.ADOPTION_CHECK_ANNOTATION):
                    if "obstacle" in (answer := json.loads(text)):
                        cause = answer["obstacle"]
                        raise HangarError(f"Tenant {names.short(key)} cannot be adopted. {cause}")
                    return list(answer["effects"])
    finally:
        _annotate(session, key, names.ADOPTION_CHECK_ANNOTATION, None)
    raise HangarError("No manager answers. Install Hangar on this cluster, with besideKamaji.")


def _lift_write_limits(session: Session, tenant: Object) -> None:
    """Kamaji has its own way, and would never remove ours."""
    if not any(dig(tenant, "spec.writePermissions", {}).values()):
        return
    try:
        with reach.access(session, tenant) as access:
            for kind in (objects.ADMISSION_POLICY_BINDING, objects.ADMISSION_POLICY):
                BlockingClient(access, FIELD_MANAGER).delete(kind, names.WRITE_POLICY)
    except HangarError as error:
        output.say(
            f"Warning: delete the ValidatingAdmissionPolicy {names.WRITE_POLICY} in the tenant "
            f"yourself. {error}"
        )


def _hand_back(session: Session, key: str) -> None:
    # Paused for both, until Hangar has written its last.
    _annotate(session, key, names.PAUSE_ANNOTATION, _HANDING_BACK)
    deadline, paused = min(session.deadline, time.monotonic() + _ANSWER_SECONDS), False
    while not paused and time.monotonic() < deadline:
        paused = any(condition_of(t, names.PAUSED) for t in session.hub.follow(names.TENANT, key))
    if not paused:
        output.say("Warning: no manager answers. It is handed back all the same.")
    _lift_write_limits(session, session.tenant(key))
    session.hub.delete(objects.DISRUPTION_BUDGET, key)
    # Kamaji would keep our flags. A Deployment of its own takes over the pods, which serve on.
    session.hub.delete(objects.DEPLOYMENT, key, propagationPolicy="Orphan")
    session.hub.patch(names.TENANT, key, {"status": {"conditions": None}}, part="/status")
    _annotate(session, key, names.PAUSE_ANNOTATION, None)


@click.command()
@options.tenant()
@click.option("--dry-run", is_flag=True, help="Only say what it would keep and change.")
@click.option("--undo", is_flag=True, help="Give it back to Kamaji.")
@options.waiting
def adopt(key: str, dry_run: bool, undo: bool) -> None:
    """Take over a tenant from Kamaji, with its CA, data and endpoint."""
    session, name = options.session(), names.short(key)
    if not session.external_hub or (dry_run and undo):
        raise BadInput("Give the cluster with --hub, and at most one of --dry-run and --undo.")
    tenant = session.tenant(key)
    pause = annotations_of(tenant).get(names.PAUSE_ANNOTATION)
    if undo:
        if pause not in (names.ADOPTED_BY_HANGAR, _HANDING_BACK):
            raise BadInput(f"Tenant {name} is not marked as adopted, so there is nothing to undo.")
        _hand_back(session, key)
        output.say(f"Tenant {name} is Kamaji's again.")
        return
    if not names.is_adopted(tenant):
        if not names.is_kamajis(tenant):
            raise BadInput(
                f"Tenant {name} has no status from Kamaji, so there is nothing to adopt."
            )
        for effect in _check(session, key):
            output.show(effect)
        if dry_run:
            output.say(f"Tenant {name} can be adopted. Nothing was changed.")
            return
        _annotate(session, key, names.PAUSE_ANNOTATION, names.ADOPTED_BY_HANGAR)
    if session.waits and not dry_run:
        waiting.until_settled(session, names.TENANT, key)
    output.say(f"Tenant {name} is Hangar's. `hangar adopt --undo {name}` gives it back.")


COMMANDS = [adopt]
