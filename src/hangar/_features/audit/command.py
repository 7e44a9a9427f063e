"""hangar requests and rbac."""

import sys
from datetime import UTC, datetime

import click

from hangar._client import audit_log, output, reach, service_accounts, tenants
from hangar._client.audit_log import AuditLog
from hangar._client.session import FIELD_MANAGER
from hangar._command import options
from hangar._features.audit.plan import rbac as plan
from hangar._features.audit.plan import summary
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import Object
from hangar._support import clock, moments

_since = click.option(
    "--since",
    metavar="TIME",
    callback=lambda _context, _parameter, text: (
        datetime.fromisoformat(moments.parse(text)).timestamp() if text else 0
    ),
    help="Only requests from this time on, or of a duration such as 10m.",
)


def _row(entry: Object) -> list[str]:
    statuses = " ".join(f"{status}:{count}" for status, count in entry["statuses"].items())
    latencies = [f"{entry[field] * 1000:.0f}ms" for field in ("medianSeconds", "maxSeconds")]
    return [
        entry["client"],
        entry["verb"],
        entry["resource"],
        entry["count"],
        statuses,
        *latencies,
    ]


@click.command()
@options.tenant()
@_since
@click.option(
    "--client", default="", metavar="TEXT", help="Only clients that have this in their name."
)
@click.option(
    "--all", "everybody", is_flag=True, help="Include the writes of Kubernetes' own components."
)
@options.output
@options.hub
def requests(key: str, since: float, client: str, everybody: bool, form: str | None) -> None:
    """Show what clients have asked of a tenant's API, and name hot loops."""
    session = options.session()
    found = [
        one
        for one in AuditLog(session, key).read()
        if one.time >= since and client in one.client and (everybody or not one.is_control_planes)
    ]
    if (tenant := session.tenant(key)).serves:
        with reach.access(session, tenant) as access:
            changed_until = audit_log.changed_until(BlockingClient(access, FIELD_MANAGER))
            loops = summary.hot_loops(found, changed_until)
    else:
        loops = summary.hot_loops(found, lambda _: None)
    calls, deprecated, denied = (
        summary.calls(found),
        summary.deprecations(found),
        plan.denials(found),
    )
    if form:
        report = {"calls": calls, "denied": denied, "deprecated": deprecated, "hotLoops": loops}
        output.show_data(report, form)
    elif found:
        first = clock.timestamp(datetime.fromtimestamp(found[0].time, UTC))
        output.say(f"{len(found)} requests since {first}:")
        titles = ["CLIENT", "VERB", "RESOURCE", "COUNT", "STATUS", "MEDIAN", "MAX"]
        output.show_table([titles, *map(_row, calls)])
        if remarks := [*denied, *deprecated, *(f"Hot loop: {loop}" for loop in loops)]:
            output.show("\n" + "\n".join(remarks))
    else:
        output.say("No such request is on record.")


@click.command()
@options.tenant()
@options.service_account("The ServiceAccount to report on.", required=True)
@_since
@click.option(
    "-o",
    "--output",
    "form",
    type=click.Choice(["json", "yaml"]),
    help="Print the smallest roles that allow what it has asked for.",
)
@options.hub
def rbac(key: str, service_account: str, since: float, form: str | None) -> None:
    """Show what a ServiceAccount was denied, and which of its rules it never used.

    Without -o, the exit status is 1 if anything was denied.
    """
    session = options.session()
    with reach.access(session, tenants.running(session, key)) as access:
        admin = BlockingClient(access, FIELD_MANAGER)
        review = service_accounts.review(admin, AuditLog(session, key), service_account, since)
    if form == "json":
        output.show_resources(review.roles, form)
    else:
        output.show(review.yaml.rstrip() if form else str(review))
    sys.exit(bool(review.denied and not form))
