"""hangar history and diff."""

from collections.abc import Iterator

import click

from hangar._client import history as client
from hangar._client import output
from hangar._command import options, rewinding
from hangar._features.history.resource import HistoryEntry, HistoryQuerySpec, HistoryQueryStatus
from hangar._support import moments


def _pages(
    key: str, typed: str | None, since: str | None, namespace: str | None, *, diff: bool
) -> Iterator[HistoryQueryStatus]:
    spec = HistoryQuerySpec(key.partition("/")[2], "Diff" if diff else "Changes")
    spec.namespace = namespace or ""
    if typed is not None:
        spec.object = client.selector(typed, namespace, needs_name=False)
    if since is not None and moments.is_meant(since):
        spec.since = moments.parse(since)
    elif since is not None:
        spec.checkpoint = client.checked_label(since)
    (session := options.session()).tenant(key)
    session.quiet = True
    return client.pages(session, key, spec)


def _row(entry: HistoryEntry) -> tuple[str, ...]:
    if entry.verb == "gap":
        return entry.gap_since, "GAP", "", f"until {entry.time}", ""
    time = "(in the gap)" if entry.gap_since else entry.time
    return time, entry.verb, entry.namespace or "-", entry.object, entry.field_manager or "-"


@click.command()
@options.tenant()
@click.argument("typed", metavar="[TYPE[/OBJECT]]", required=False)
@click.option(
    "--since",
    metavar="TIME-OR-LABEL",
    help="List only what came after this time, such as 10m, or after this checkpoint.",
)
@rewinding.namespace_option
@options.output
@options.hub
@options.timeout
def history(
    key: str, typed: str | None, since: str | None, namespace: str | None, form: str | None
) -> None:
    """List a tenant's changes: when, to which object, and by which field manager."""
    pages = list(_pages(key, typed, since, namespace, diff=False))
    entries = sorted(
        (entry for page in pages for entry in page.changes),
        key=lambda entry: (entry.gap_since or entry.time, bool(entry.gap_since)),
    )
    if form:
        output.show_data([entry.to_dict() for entry in entries], form)
    elif entries:
        titles = "TIME", "VERB", "NAMESPACE", "OBJECT", "FIELD MANAGER"
        output.show_table([titles, *map(_row, entries)])
    else:
        output.say(f"There is no such change. Its history begins at {pages[0].begins_at}.")


@click.command()
@options.tenant()
@click.argument("typed", metavar="[TYPE[/OBJECT]]", required=False)
@click.option(
    "--since",
    metavar="TIME-OR-LABEL",
    help="The time, such as 10m, or the checkpoint to compare with. The default is the latest.",
)
@rewinding.namespace_option
@options.hub
@options.timeout
def diff(key: str, typed: str | None, since: str | None, namespace: str | None) -> None:
    """Show how a tenant's objects have changed, as a YAML diff without Secrets' values."""
    has_changes = False
    for page in _pages(key, typed, since, namespace, diff=True):
        if page.diff:
            has_changes = True
            output.show(page.diff.removesuffix("\n"))
    if not has_changes:
        output.say("Nothing has changed.")
