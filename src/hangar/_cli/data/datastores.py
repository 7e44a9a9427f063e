"""hangar migrate and datastore."""

import os

import click

from hangar._api import names
from hangar._cli import options
from hangar._client import creation, output, waiting
from hangar._client.session import Session
from hangar._kube.objects import Object, condition_of, dig, key_of, labels_of
from hangar._support.errors import BadInput, HangarError, TimedOut


def _place_of(tenant: Object) -> str:
    return str(dig(tenant, "status.storage.dataStoreName", ""))


@click.command()
@options.tenant()
@click.option("--to", required=True, metavar="DS", help="A DataStore, of any driver.")
@click.option("--accept-lower-revision", is_flag=True, help="If it says that this is needed.")
@options.waiting
def migrate(key: str, to: str, accept_lower_revision: bool) -> None:
    """Move a running tenant to another DataStore."""
    session, name = options.session(), names.short(key)
    source = _place_of(before := session.tenant(key))
    named = dig(before, "spec.dataStore")
    creation.check_datastore(session, to)
    marks = {
        names.LOWER_REVISION_ANNOTATION: "true" if accept_lower_revision else None,
        names.REQUEST_ANNOTATION: os.urandom(4).hex(),
    }
    spec = {} if to == source and not named else {"dataStore": to}
    session.hub.patch(names.TENANT, key, {"metadata": {"annotations": marks}, "spec": spec})
    if not session.waits:
        return
    try:
        tenant = waiting.until_settled(session, names.TENANT, key)
    except HangarError as error:
        if source and not isinstance(error, TimedOut) and _place_of(session.tenant(key)) == source:
            session.hub.patch(names.TENANT, key, {"spec": {"dataStore": source}})
        raise
    if _place_of(tenant) != to:
        raise HangarError(
            f"Tenant {name} was sent to DataStore {_place_of(tenant)} meanwhile. "
            "Run this again to move it on."
        )
    paused = source != to and dig(tenant, "status.migration.pausedMilliseconds")
    output.say(
        f"Tenant {name} is on DataStore {to}."
        + (f" Writes paused for {paused / 1000:.1f} s." if paused else "")
    )


@click.group()
def datastore() -> None:
    """List, cordon and drain DataStores."""


def _state(found: Object) -> str:
    marks = {"draining": names.DRAIN_ANNOTATION, "cordoned": names.CORDON_ANNOTATION}
    closed = [
        word for word, annotation in marks.items() if names.is_switched_on(found, annotation)
    ]
    return ", ".join([condition_of(found, names.READY).get("reason", "Pending"), *closed[:1]])


@datastore.command("list")
@options.output
@options.hub
def list_datastores(form: str | None) -> None:
    """List the DataStores, with their load."""
    stores = options.session().hub.list(names.DATASTORE)["items"]
    if form:
        return output.show_resources(stores, form)
    rows = [
        (
            *(key_of(found), dig(found, "spec.driver", "-"), _state(found)),
            dig(found, "status.tenants", 0),
            f"{dig(found, 'status.sizeBytes', 0) / 2**20:.1f}Mi",
            f"{dig(found, 'status.latencyMilliseconds', 0)}ms",
            ",".join(map("=".join, labels_of(found).items())) or "-",
        )
        for found in stores
    ]
    output.show_table(
        [("NAME", "DRIVER", "STATUS", "TENANTS", "SIZE", "LATENCY", "LABELS"), *rows]
    )
    for found in filter(names.is_stalled, stores):
        output.say(condition_of(found, names.READY)["message"])
    return None


def _mark(session: Session, name: str, *, cordoned: bool, drain: bool) -> None:
    if name not in map(key_of, session.hub.list(names.DATASTORE)["items"]):
        raise BadInput(f"There is no DataStore {name!r}. See `hangar datastore list`.")
    wanted = {names.CORDON_ANNOTATION: cordoned, names.DRAIN_ANNOTATION: drain}
    marks = {annotation: "true" if on else None for annotation, on in wanted.items()}
    session.hub.patch(names.DATASTORE, name, {"metadata": {"annotations": marks}})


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
    _mark(session, name, cordoned=True, drain=True)
    tenants = [tenant for tenant in session.tenants() if _place_of(tenant) == name]
    pinned = [names.short(key_of(t)) for t in tenants if dig(t, "spec.dataStore") == name]

    def has_left(tenant: Object) -> bool:
        return _place_of(tenant) != name and not names.is_migrating(tenant)

    for key in map(key_of, tenants if session.waits else []):
        if names.short(key) not in pinned:
            moved = waiting.until(session, names.TENANT, key, has_left, heed_stalls=True)
            output.say(f"Tenant {names.short(key)} is on DataStore {_place_of(moved)}.")
    if pinned:
        raise HangarError(
            f"These name DataStore {name} in their spec, and stay: {', '.join(pinned)}. Move them "
            "with `hangar migrate`."
        )
    output.say(f"DataStore {name} is {'drained' if session.waits else 'draining'}.")
