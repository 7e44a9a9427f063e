"""hangar adopt."""

import json
import time

import click

from hangar._api import names
from hangar._cli import options, output, waiting
from hangar._cli.session import Session
from hangar._kube.objects import Object, annotations_of, condition_of, dig
from hangar._support.errors import BadInput, HangarError

_ANSWER_SECONDS = 45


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
                        raise HangarError(
                            f"Tenant {options.short(key)} cannot be adopted. {cause}"
                        )
                    return list(answer["effects"])
    finally:
        _annotate(session, key, names.ADOPTION_CHECK_ANNOTATION, None)
    raise HangarError("No manager answers. Install Hangar on this cluster, with besideKamaji.")


def _check_unshared(session: Session, tenant: Object) -> None:
    """Older Kamajis gave two tenants one schema, and deleting either would erase both."""
    paths = ("status.storage.dataStoreName", "status.storage.setup.schema")
    for other in session.tenants():
        same = all(dig(other, path) == dig(tenant, path, "") for path in paths)
        if same and other["metadata"]["uid"] != tenant["metadata"]["uid"]:
            twin = "{namespace}/{name}".format_map(other["metadata"])
            raise HangarError(f"It shares its schema with {twin}. Have Kamaji migrate one first.")


def _hand_back(session: Session, key: str) -> None:
    # Paused for both, until Hangar has written its last.
    _annotate(session, key, names.PAUSE_ANNOTATION, "handing-back")
    deadline, paused = min(session.deadline, time.monotonic() + 20), False
    while not paused and time.monotonic() < deadline:
        paused = any(condition_of(t, names.PAUSED) for t in session.hub.follow(names.TENANT, key))
    session.hub.patch(names.TENANT, key, {"status": {"conditions": None}}, part="/status")
    _annotate(session, key, names.PAUSE_ANNOTATION, None)


@click.command()
@options.tenant()
@click.option("--dry-run", is_flag=True, help="Only say what it would keep and change.")
@click.option("--undo", is_flag=True, help="Give it back to Kamaji.")
@options.waiting
def adopt(key: str, dry_run: bool, undo: bool) -> None:
    """Take over a tenant from Kamaji, with its CA, data and endpoint."""
    session, name = Session.of(), options.short(key)
    if not session.external_hub or (dry_run and undo):
        raise BadInput("Give the cluster with --hub, and at most one of --dry-run and --undo.")
    tenant = session.tenant(key)
    pause = annotations_of(tenant).get(names.PAUSE_ANNOTATION)
    if undo:
        if pause not in (names.ADOPTED_BY_HANGAR, "handing-back"):
            raise BadInput(f"Tenant {name} is not marked as adopted, so there is nothing to undo.")
        _hand_back(session, key)
        output.say(f"Tenant {name} is Kamaji's again.")
        return
    if not names.is_adopted(tenant):
        if not names.is_kamajis(tenant):
            raise BadInput(
                f"Tenant {name} has no status from Kamaji, so there is nothing to adopt."
            )
        _check_unshared(session, tenant)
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
