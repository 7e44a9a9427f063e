"""hangar apply."""

from collections.abc import Sequence

import click

from hangar._api import names
from hangar._client import manifests, output, reach, tenants
from hangar._client.applying import Applier, Item
from hangar._client.session import FIELD_MANAGER
from hangar._client.stacks import Stack
from hangar._command import options
from hangar._kube.blocking import BlockingClient


def _carry_out(applier: Applier, items: Sequence[Item], dry_run: bool) -> None:
    applied = []
    for item in items:
        if dry_run:
            verdict = "is valid" if item.is_served else "can be checked only with its CRD applied"
            output.show(f"{item} {verdict}")
        else:
            applied.append(applier.apply(item))
            output.show(f"{item} applied")
    applier.await_crds(applied)


@click.command()
@options.manifests(required=True)
@options.inside_tenant
@click.option("--dry-run", is_flag=True, help="Only have the server check the objects.")
@options.waiting
def apply(files: tuple[str, ...], tenant: str | None, dry_run: bool) -> None:
    """Apply manifests to the hub and wait until they are Ready, or apply them to a tenant."""
    session = options.session()
    documents = manifests.read(session, files)
    if tenant:
        with reach.access(session, tenants.running(session, tenant)) as access:
            client = BlockingClient(access, FIELD_MANAGER)
            applier = Applier(client, lambda: session.deadline, f"tenant {names.short(tenant)}")
            applier.check(items := applier.identify(documents))
            return _carry_out(applier, items, dry_run)
    stack = Stack(session, documents)
    if not dry_run:
        stack.fetch_programs()
    _carry_out(stack.applier, stack.items, dry_run)
    return stack.wait() if session.waits and not dry_run else None
