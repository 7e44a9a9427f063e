"""hangar delete."""

import re

import click

from hangar._api import names
from hangar._api.tenant import KEEP_DATA_ANNOTATION, Tenant
from hangar._client import output, retained, tenants
from hangar._client.session import Session
from hangar._command import options
from hangar._features.pool.resource import STARTING, WARM, pool_state


def _say_what_stays(session: Session, tenant: Tenant, has_nodes: bool) -> None:
    name, storage = tenant.short_name, tenant.status.storage
    if has_nodes and tenant.keeps_data:
        output.say(f"Its nodes' disks stay, until you run `hangar delete {name}` again.")
    if tenant.keeps_data and storage.setup.schema:
        output.say(
            f"Its data stays in DataStore {storage.data_store_name}. A tenant named {name} with "
            f"spec.dataStoreSchema {storage.setup.schema} gets it back."
        )
    for kept in retained.left_by(session, tenant):
        if kept.spec.reason == "Deleted":
            output.say(
                f"Until {kept.spec.expires_at}, `hangar undelete {name}` brings it back. "
                f"`hangar delete {name} --purge` erases it now."
            )


def _purge_retained(session: Session, key: str, only: str | None) -> bool:
    if kept := retained.listed(session, key, only):
        session.show_hub()
        retained.purge(session, kept)
        if session.waits:
            which = f" as {only}" if only else ""
            output.say(f"What was kept of tenant {names.short(key)}{which} is erased.")
    return bool(kept)


def _delete(session: Session, key: str, purge: bool, only: str | None, keep_data: bool) -> None:
    name, tenant, node_set = names.short(key), session.hub.read(Tenant, key), session.node_set(key)
    if purge and (only or not (tenant or node_set)) and _purge_retained(session, key, only):
        return
    if only or (not tenant and (keep_data or not node_set)):
        advice = "See `hangar list --deleted`." if only else session.suggestion_for(key)
        output.say(f"There is no tenant {only or name}, so nothing was deleted. {advice}")
        return
    if tenant and keep_data:
        tenant = session.hub.annotate(tenant, {KEEP_DATA_ANNOTATION: "true"})
    if tenant and purge and tenant.keeps_data:
        raise click.UsageError(f"First remove the annotation {KEEP_DATA_ANNOTATION}.")
    tenants.remove(session, tenant, node_set, wait=session.waits, purge=purge)
    if tenant and purge:
        retained.purge(session, retained.left_by(session, tenant))
    if session.waits:
        output.say(f"{'Tenant' if tenant else 'NodeSet'} {name} is deleted.")
    if tenant:
        _say_what_stays(session, tenant, bool(node_set))


def _all_in(session: Session, namespace: str) -> list[str]:
    """A Pool would only replace its own, and Kamaji's are not Hangar's to delete."""
    session.check_installed()
    found = session.hub.read_all(Tenant, namespace)
    return [t.key for t in found if not (t.is_kamajis or pool_state(t) in (STARTING, WARM))]


@click.command()
@click.argument("given", nargs=-1, metavar="NAME...", shell_complete=options.complete_tenants)
@click.option("--all", "every", is_flag=True, help="Delete every tenant of one namespace.")
@click.option(
    "-n",
    "--namespace",
    default="default",
    show_default=True,
    help="The namespace for --all, and for each NAME that has none.",
)
@click.option(
    "--purge",
    is_flag=True,
    help="Erase the tenant's data and keys now. If the tenant is deleted already, erase all that "
    "is kept under its name.",
)
@click.option(
    "--id", "only", metavar="ID", help="With --purge, erase only this entry of `list --deleted`."
)
@click.option(
    "--keep-data",
    is_flag=True,
    help="Leave the tenant's data in the datastore, and its nodes' disks, for good.",
)
@options.waiting
def delete(
    given: tuple[str, ...],
    every: bool,
    namespace: str,
    purge: bool,
    only: str | None,
    keep_data: bool,
) -> None:
    """Delete tenants, with their nodes and contexts. They can be undeleted for a day."""
    if bool(given) == every:
        raise click.UsageError("Give either one or more NAMEs, or --all.")
    if (purge and keep_data) or (only and not (purge and len(given) == 1)):
        raise click.UsageError(
            "--purge cannot go with --keep-data, and --id needs it and one NAME."
        )
    if not re.fullmatch(names.NAMESPACE_NAME, namespace):
        raise click.BadParameter("Write the name of a namespace.", param_hint="--namespace")
    session = options.session()
    keys = [names.tenant_key(text if "/" in text else f"{namespace}/{text}") for text in given]
    if not (keys := keys or _all_in(session, namespace)):
        output.say(f"The namespace {namespace} has no tenant to delete.")
    for tenant in filter(None, (session.hub.read(Tenant, key) for key in keys[1:])):
        tenants.check_unprotected(tenant)  # Before the first is gone.
    for key in dict.fromkeys(keys):
        _delete(session, key, purge, only, keep_data)
