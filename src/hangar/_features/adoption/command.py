"""hangar adopt."""

import json
from collections.abc import Callable
from contextlib import suppress

import click

from hangar._api import names
from hangar._api.tenant import ADOPTED_BY_HANGAR, HANDING_BACK, PAUSE_ANNOTATION, Tenant
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._command import options
from hangar._features.adoption import plan
from hangar._features.adoption.resource import CHECK_ANNOTATION, CheckResult
from hangar._features.encryption.resource import Encryption
from hangar._features.tenant.plan import write_limits
from hangar._support.errors import BadInput, HangarError, TimedOut

_ANSWER_SECONDS = 45


def _answer(session: Session, key: str, is_answered: Callable[[Tenant], object]) -> Tenant | None:
    """None if no manager answers."""
    with suppress(TimedOut):
        return waiting.until(
            session.renewed(min(session.timeout, _ANSWER_SECONDS)), Tenant, key, is_answered
        )
    return None


def _check(session: Session, tenant: Tenant) -> list[str]:
    """The manager does it, as only that reaches the datastore."""
    session.hub.annotate(tenant, {CHECK_ANNOTATION: ""})
    try:
        answered = _answer(session, tenant.key, lambda now: now.annotations.get(CHECK_ANNOTATION))
    finally:
        session.hub.annotate(tenant, {CHECK_ANNOTATION: None})
    if not answered:
        raise HangarError("No manager answers. Install Hangar on this cluster, with besideKamaji.")
    result = CheckResult.parse(json.loads(answered.annotations[CHECK_ANNOTATION]))
    if result.obstacle:
        raise HangarError(f"{tenant.title} cannot be adopted. {result.obstacle}")
    return result.effects


def _hand_back(session: Session, tenant: Tenant) -> None:
    if not (tenant.is_adopted or tenant.is_handing_back):
        raise BadInput(f"{tenant.title} is not marked as adopted, so there is nothing to undo.")
    if objection := plan.objection(tenant, bool(session.hub.read(Encryption, tenant.key))):
        raise BadInput(objection)
    session.hub.annotate(tenant, {PAUSE_ANNOTATION: HANDING_BACK})
    if not (answered := _answer(session, tenant.key, lambda now: not now.is_handing_back)):
        remaining = f" {plan.WRITE_LIMITS_REMAIN}" * bool(write_limits.blocked(tenant))
        output.say(f"Warning: no manager answers. It is handed back all the same.{remaining}")
        list(plan.hand_back(session.hub, tenant.key))
    elif answered.is_adopted:
        raise HangarError(f"The manager keeps it. `hangar describe {tenant.short_name}` says why.")
    output.say(f"{tenant.title} is Kamaji's again.")


@click.command()
@options.tenant()
@click.option("--dry-run", is_flag=True, help="Only say what adopting it would keep and change.")
@click.option("--undo", is_flag=True, help="Give the tenant back to Kamaji.")
@options.waiting
def adopt(key: str, dry_run: bool, undo: bool) -> None:
    """Take over a tenant from Kamaji, with its CA, data and endpoint."""
    session, name = options.session(), names.short(key)
    if not session.external_hub or (dry_run and undo):
        raise BadInput("Give the cluster with --hub, and at most one of --dry-run and --undo.")
    tenant = session.tenant(key)
    session.show_hub()
    if undo:
        _hand_back(session, tenant)
        return
    if not tenant.is_adopted:
        if not tenant.is_kamajis:
            raise BadInput(
                f"Tenant {name} has no status from Kamaji, so there is nothing to adopt."
            )
        for effect in _check(session, tenant):
            output.show(effect)
        if dry_run:
            output.say(f"Tenant {name} can be adopted. Nothing was changed.")
            return
        session.hub.annotate(tenant, {PAUSE_ANNOTATION: ADOPTED_BY_HANGAR})
    if session.waits and not dry_run:
        waiting.until_settled(session, Tenant, key)
    output.say(f"Tenant {name} is Hangar's. `hangar adopt --undo {name}` gives it back.")
