"""hangar catalog."""

import re

import click

from hangar._api import names
from hangar._cli import options
from hangar._client import output, waiting
from hangar._kube import manifest_files
from hangar._kube.merge import with_removals
from hangar._kube.objects import condition_of, dig, is_deleting, key_of, pruned
from hangar._kube.verbs import ApiError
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
@click.option("-l", "--selector", callback=_labels, metavar="LABELS", help="Of the tenants.")
@click.option("--all", "everywhere", is_flag=True, help="For all tenants, later ones too.")
@click.option("--depends-on", multiple=True, metavar="NAME", help="Another entry.")
@click.option("--read-only/--writable", default=None, help="For the tenants' own users.")
@options.waiting
def add(
    name: str,
    files: tuple[str, ...],
    selector: dict[str, str] | None,
    everywhere: bool,
    depends_on: tuple[str, ...],
    read_only: bool | None,
) -> None:
    """Make an entry of manifests, or give one new manifests. What is not given stays."""
    if not re.fullmatch(names.CATALOG_ENTRY_NAME, name):
        raise BadInput(
            f"{name[:100]!r} cannot name an entry. Write at most 40 lower-case letters, digits "
            "and inner dashes, starting with a letter."
        )
    session = options.session()
    manifests = yamltext.dump(*(resource for _, resource in manifest_files.read(files)))
    session.prepare()
    current = session.hub.get(names.CATALOG_ENTRY, name)
    if (everywhere and selector) or not (everywhere or selector or current):
        raise click.UsageError("Give either --selector or --all.")
    spec = current.get("spec", {}) | pruned({"dependsOn": list(depends_on), "readOnly": read_only})
    spec["manifests"] = manifests
    if everywhere or selector:
        spec["tenantSelector"] = pruned({"matchLabels": selector})
    try:
        if current:
            changes = {"spec": with_removals(current["spec"], spec)}
            session.hub.patch(names.CATALOG_ENTRY, name, changes)
        else:
            session.hub.apply(names.CATALOG_ENTRY, names.CATALOG_ENTRY.new(name, spec=spec))
    except ApiError as error:
        if not error.is_refusal:
            raise
        raise BadInput(
            f"CatalogEntry {name!r} is refused: {error.causes[:500]}. Correct it."
        ) from error
    if session.waits:
        entry = waiting.until_settled(session, names.CATALOG_ENTRY, name)
        output.say(f"CatalogEntry {name}: {condition_of(entry, names.READY)['message']}")


@catalog.command("list")
@options.output
@options.hub
def list_entries(form: str | None) -> None:
    """List the entries, and the tenants that are not in step."""
    entries = list(options.session().hub.items(names.CATALOG_ENTRY))
    if form:
        return output.show_resources(entries, form)
    if not entries:
        return output.say("The catalog is empty. Fill it with `hangar catalog add`.")
    rows = [
        (
            key_of(entry),
            dig(entry, "spec.version", "-"),
            f"{dig(entry, 'status.inStep', 0)}/{dig(entry, 'status.tenants', 0)}",
            condition_of(entry, names.READY).get("reason", "New"),
        )
        for entry in entries
    ]
    output.show_table([("NAME", "VERSION", "IN STEP", "STATUS"), *rows])
    for entry in entries:
        for one in dig(entry, "status.behind", []):
            output.say(f"{key_of(entry)} in {names.short(one['tenant'])}: {one['message']}")
    return None


@catalog.command()
@click.argument("name")
@click.option(
    "--delete-user-data",
    is_flag=True,
    help="Also its Namespaces and CRDs, with all that is in them.",
)
@options.waiting
def remove(name: str, delete_user_data: bool) -> None:
    """Take an entry's objects out of every tenant, and revoke its provider's credentials."""
    session = options.session()
    entries = {key_of(entry): entry for entry in session.hub.items(names.CATALOG_ENTRY)}
    if not (entry := entries.get(name)):
        return output.say(f"There is no CatalogEntry {name}, so nothing was removed.")
    for other in entries.values():
        if name in dig(other, "spec.dependsOn", []) and not (other is entry or is_deleting(other)):
            raise BadInput(f"CatalogEntry {key_of(other)} depends on {name}. Remove that first.")
    if delete_user_data:
        session.hub.patch(names.CATALOG_ENTRY, name, {"spec": {"deleteUserData": True}})
    session.hub.delete(names.CATALOG_ENTRY, name, entry["metadata"]["uid"])
    if session.waits:
        waiting.until_deleted(session, names.CATALOG_ENTRY, entry)
        output.say(f"CatalogEntry {name} is removed.")
    return None
