"""hangar catalog."""

import re

import click

from hangar._api import names
from hangar._api.tenant import Tenant
from hangar._api.tenant_status import ARRIVING, LEAVING
from hangar._client import manifests, output, waiting
from hangar._client.session import refusals
from hangar._command import options
from hangar._command.listing import listed
from hangar._features.catalog.resource import ENTRY_NAME, CatalogEntry
from hangar._kube.merge import with_removals
from hangar._kube.objects import pruned
from hangar._support import yamltext
from hangar._support.errors import BadInput


@click.group()
def catalog() -> None:
    """Keep objects, such as a CNI or an operator, in many tenants."""


def _labels(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, str] | None:
    if text is not None and not re.fullmatch(r"[^=,!\s]+=[^=,\s]*(,[^=,!\s]+=[^=,\s]*)*", text):
        raise click.BadParameter("Write labels like tier=gold,cni=cilium.")
    return None if text is None else dict(pair.split("=") for pair in text.split(","))


@catalog.command()
@click.argument("name")
@options.manifests(required=True)
@click.option(
    "-l",
    "--selector",
    callback=_labels,
    metavar="LABELS",
    help="Select the tenants that have these labels.",
)
@click.option(
    "--namespace-selector",
    callback=_labels,
    metavar="LABELS",
    help="Select only tenants whose namespace has these labels.",
)
@click.option(
    "--all", "everywhere", is_flag=True, help="Select all tenants, including later ones."
)
@click.option(
    "--depends-on",
    multiple=True,
    metavar="NAME",
    help="An entry that must be in a tenant first. Repeat it for more.",
)
@click.option(
    "--read-only/--writable",
    default=None,
    help="Whether the tenants' own users are kept from changing the objects.",
)
@options.waiting
def add(
    name: str,
    files: tuple[str, ...],
    selector: dict[str, str] | None,
    namespace_selector: dict[str, str] | None,
    everywhere: bool,
    depends_on: tuple[str, ...],
    read_only: bool | None,
) -> None:
    """Create an entry from manifests, or update one. Settings that you leave out stay."""
    if not re.fullmatch(ENTRY_NAME, name):
        raise BadInput(
            f"{name[:100]!r} cannot name an entry. Write at most 40 lower-case letters, digits "
            "and inner dashes, starting with a letter."
        )
    session = options.session()
    text = yamltext.dump(*(resource for _, resource in manifests.read(session, files)))
    session.prepare()
    current = session.hub.get(CatalogEntry.KIND, name)
    if (everywhere and selector) or not (everywhere or selector or current):
        raise click.UsageError("Give either --selector or --all.")
    spec = current.get("spec", {}) | pruned({"dependsOn": list(depends_on), "readOnly": read_only})
    spec["manifests"] = text
    if everywhere or selector:
        spec["tenantSelector"] = pruned({"matchLabels": selector})
    if namespace_selector:
        spec["namespaceSelector"] = {"matchLabels": namespace_selector}
    elif not session.external_hub:  # All its tenants are one user's.
        spec.setdefault("namespaceSelector", {})
    with refusals(f"CatalogEntry {name!r}"):
        if current:
            session.hub.patch(
                CatalogEntry.KIND, name, {"spec": with_removals(current["spec"], spec)}
            )
        else:
            session.hub.apply(CatalogEntry.KIND, CatalogEntry.KIND.new(name, spec=spec))
    if session.waits:
        output.say(
            f"CatalogEntry {name}: {waiting.until_settled(session, CatalogEntry, name).message}"
        )


@catalog.command("list")
@options.output
@options.hub
def list_entries(form: str | None) -> None:
    """List the entries, and the tenants that are not in step."""
    if not (
        entries := listed(
            options.session(),
            CatalogEntry,
            form,
            "The catalog is empty. Fill it with `hangar catalog add`.",
        )
    ):
        return
    rows = [
        (
            e.name,
            e.spec.version or "-",
            f"{e.status.in_step or 0}/{e.status.tenants or 0}",
            e.reason or "New",
        )
        for e in entries
    ]
    output.show_table([("NAME", "VERSION", "IN STEP", "STATUS"), *rows])
    for entry in entries:
        for one in entry.status.behind:
            output.say(f"{entry.name} in {names.short(one.tenant)}: {one.message}")


@catalog.command()
@click.argument("name")
@click.option(
    "--delete-user-data",
    is_flag=True,
    help="Also delete the entry's Namespaces, volumes and CRDs, with all that is in them.",
)
@options.waiting
def remove(name: str, delete_user_data: bool) -> None:
    """Take an entry's objects out of every tenant, and revoke its provider's credentials."""
    session = options.session()
    entries = {entry.name: entry for entry in session.hub.read_all(CatalogEntry)}
    if not (entry := entries.pop(name, None)):
        output.say(f"There is no CatalogEntry {name}, so nothing was removed.")
        return
    for other in entries.values():
        if name in other.spec.depends_on and not other.is_deleting:
            raise BadInput(f"{other.title} depends on {name}. Remove that first.")
    session.show_hub()
    if delete_user_data:
        session.hub.change(entry, {"spec": {"deleteUserData": True}})
    session.hub.remove(entry)
    if session.waits:
        waiting.until_deleted(session, entry)
        output.say(f"CatalogEntry {name} is removed.")


def describe(tenant: Tenant) -> None:
    moving = {ARRIVING: "It is being put in.", LEAVING: "It is being taken out."}
    if rows := [
        (e.name, e.problem or moving.get(e.revision, "In step.")) for e in tenant.status.catalog
    ]:
        output.show("\nCatalog:")
        output.show_table(rows, "  ")
