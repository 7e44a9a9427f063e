"""hangar migrate."""

import os

import click

from hangar._api.tenant import LOWER_REVISION_ANNOTATION, REQUEST_ANNOTATION, Tenant
from hangar._client import creation, output, waiting
from hangar._command import options
from hangar._features.migration.resource import REVERT_ANNOTATION, attempt_of
from hangar._support.errors import HangarError


@click.command()
@options.tenant()
@click.option("--to", required=True, metavar="DS", help="The DataStore to move to, of any driver.")
@options.accept_lower_revision
@options.waiting
def migrate(key: str, to: str, accept_lower_revision: bool) -> None:
    """Move a running tenant to another DataStore. If that fails, the tenant stays where it was."""
    session = options.session()
    source = (before := session.tenant(key)).status.storage.data_store_name
    session.show_hub()
    creation.check_datastore(session, to)
    marks = {
        LOWER_REVISION_ANNOTATION: "true" if accept_lower_revision else None,
        REQUEST_ANNOTATION: os.urandom(4).hex(),
        REVERT_ANNOTATION: "true" if before.status.storage.setup.schema and to != source else None,
    }
    spec = {} if to == source and not before.spec.data_store else {"dataStore": to}
    asked = session.hub.change(before, {"metadata": {"annotations": marks}, "spec": spec})
    if not session.waits:
        return
    waiting.until(
        session, Tenant, key, lambda t: REVERT_ANNOTATION not in t.annotations, heed_stalls=True
    )
    if (
        (record := session.tenant(key).status.migration)
        and record.attempt == attempt_of(asked)
        and record.message
    ):
        raise HangarError(f"{before.title} stays on DataStore {source}. {record.message}")
    tenant = waiting.until_settled(session, Tenant, key)
    if (place := tenant.status.storage.data_store_name) != to:
        raise HangarError(
            f"{tenant.title} was sent to DataStore {place} meanwhile. "
            "Run this again to move it on."
        )
    paused = source != to and (record := tenant.status.migration) and record.paused_milliseconds
    pause = f" Writes paused for {paused / 1000:.1f} s." if paused else ""
    output.say(f"{tenant.title} is on DataStore {to}.{pause}")
