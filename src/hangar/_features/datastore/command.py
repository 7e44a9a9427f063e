"""hangar datastore."""

import click

from hangar._api.datastore import CORDON_ANNOTATION, DRAIN_ANNOTATION, DataStore
from hangar._api.tenant import Tenant
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._command import options
from hangar._command.listing import listed
from hangar._support.errors import BadInput, HangarError


@click.group()
def datastore() -> None:
    """List, cordon and drain DataStores."""


def _state(found: DataStore) -> str:
    cordoned = ", cordoned" * found.is_switched_on(CORDON_ANNOTATION)
    return (found.reason or "Pending") + (", draining" if found.is_draining else cordoned)


@datastore.command("list")
@options.output
@options.hub
def list_datastores(form: str | None) -> None:
    """List the DataStores, with their load."""
    if not (stores := listed(options.session(), DataStore, form, "There is no DataStore.")):
        return
    rows = [
        (
            *(found.name, found.spec.driver if found.spec else "-", _state(found)),
            found.status.tenants or 0,
            f"{(found.status.size_bytes or 0) / 2**20:.1f}Mi",
            f"{found.status.latency_milliseconds or 0}ms",
            ",".join(map("=".join, found.labels.items())) or "-",
        )
        for found in stores
    ]
    output.show_table(
        [("NAME", "DRIVER", "STATUS", "TENANTS", "SIZE", "LATENCY", "LABELS"), *rows]
    )
    for found in (one for one in stores if one.stall):
        output.say(found.message)


def _mark(session: Session, name: str, *, cordoned: bool, drain: bool) -> None:
    if not (found := [one for one in session.hub.read_all(DataStore) if one.name == name]):
        raise BadInput(f"There is no DataStore {name!r}. See `hangar datastore list`.")
    wanted = {CORDON_ANNOTATION: cordoned, DRAIN_ANNOTATION: drain}
    session.hub.annotate(found[0], {mark: "true" if on else None for mark, on in wanted.items()})


@datastore.command()
@click.argument("name")
@options.hub
def cordon(name: str) -> None:
    """Have a DataStore take no more tenants, and keep those that it has."""
    _mark(options.session(), name, cordoned=True, drain=False)
    output.say(f"DataStore {name} takes no more tenants.")


@datastore.command()
@click.argument("name")
@options.hub
def uncordon(name: str) -> None:
    """Have a DataStore take tenants again."""
    _mark(options.session(), name, cordoned=False, drain=False)
    output.say(f"DataStore {name} takes tenants.")


@datastore.command()
@click.argument("name")
@options.waiting
def drain(name: str) -> None:
    """Cordon a DataStore, and migrate the tenants that do not name it."""
    session = options.session()
    session.show_hub()
    _mark(session, name, cordoned=True, drain=True)
    tenants = [t for t in session.tenants() if t.status.storage.data_store_name == name]
    pinned = [tenant.short_name for tenant in tenants if tenant.spec.data_store == name]

    def has_left(tenant: Tenant) -> bool:
        return tenant.status.storage.data_store_name != name and not tenant.migration

    for tenant in tenants if session.waits else ():
        if tenant.short_name not in pinned:
            moved = waiting.until(session, Tenant, tenant.key, has_left, heed_stalls=True)
            output.say(f"{moved.title} is on DataStore {moved.status.storage.data_store_name}.")
    if pinned:
        raise HangarError(
            f"These name DataStore {name} in their spec, and stay: {', '.join(pinned)}. Move them "
            "with `hangar migrate`."
        )
    output.say(f"DataStore {name} is {'drained' if session.waits else 'draining'}.")
