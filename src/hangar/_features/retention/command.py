"""hangar undelete, and the listing of what is retained."""

import click

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._client import output, retained, waiting
from hangar._client.session import Session
from hangar._command import merging, options
from hangar._features.retention.resource import RetainedTenant
from hangar._kube.models import Namespace
from hangar._support.errors import BadInput, HangarError, NotFound


def show(session: Session, form: str | None) -> None:
    kept = retained.listed(session)
    if form:
        output.show_resources(list(session.hub.items(RetainedTenant.KIND)), form)
    elif kept:
        rows = [
            (
                *(names.short(one.spec.tenant), "Erasing" if one.is_deleting else one.spec.reason),
                *(output.age(one.spec.retained_at), one.spec.expires_at),
                *(one.spec.data_stores[0], one.name),
            )
            for one in kept
        ]
        output.show_table([("NAME", "REASON", "AGE", "EXPIRES", "DATASTORE", "ID"), *rows])
    else:
        output.say("No deleted tenant is kept.")


def _choose(session: Session, key: str, name: str | None) -> RetainedTenant:
    short = names.short(key)
    if not (found := [one for one in retained.listed(session, key, name) if not one.is_deleting]):
        which = f" as {name[:150]}" if name else ""
        raise NotFound(
            f"No tenant {short} is kept{which}. `hangar list --deleted` shows them all."
        )
    newest, existing = found[-1], session.hub.read(Tenant, key)
    if existing and not (existing.is_deleting or newest.spec.undelete):
        raise BadInput(
            f"Tenant {short} exists. Delete it first, which keeps it too, and then run "
            f"`hangar undelete {short} --id {newest.name}`."
        )
    return newest


@click.command()
@options.tenant()
@click.option(
    "--id",
    "which",
    metavar="ID",
    help="The entry of `list --deleted` to bring back. The default is the newest.",
)
@options.no_merge
@options.waiting
def undelete(key: str, which: str | None, no_merge: bool) -> None:
    """Bring a deleted tenant back, with its data, its keys and its nodes."""
    session, name = options.session(), names.short(key)
    path = merging.target(session, no_merge)
    session.prepare()
    if (kept := _choose(session, key, which)).spec.disks:
        session.prepare_nodes()
    if (
        held := session.hub.read(Namespace, namespace := key.partition("/")[0])
    ) and held.is_deleting:
        waiting.until_deleted(session, held)
    session.ensure_namespace(namespace)
    session.hub.change(kept, {"spec": {"undelete": True}})
    if not session.waits:
        output.say(f"Tenant {name} is on its way back.")
        return
    waiting.until_deleted(session, kept)
    if not ((tenant := session.hub.read(Tenant, key)) and tenant.status.storage.setup.schema):
        raise HangarError(f"Tenant {name} was erased meanwhile. Restore a backup.")
    tenant = waiting.until_settled(session, Tenant, key)
    state = "stopped" if tenant.is_stopped else "ready"
    output.say(
        f"Tenant {name} is back and {state}, at https://{tenant.status.control_plane_endpoint}."
    )
    merging.merge(session, tenant, path, switch=False)
