"""hangar list and describe."""

from contextlib import suppress

import click

from hangar._api.datastore import ISOLATED, DataStore
from hangar._api.tenant import ASLEEP, STOPPED, Tenant, is_paused
from hangar._client import output
from hangar._client.session import Session
from hangar._command import options
from hangar._command.listing import listed
from hangar._features.ca_rotation import command as ca_rotation
from hangar._features.catalog import command as catalog
from hangar._features.encryption.command import overview as encryption
from hangar._features.encryption.resource import Encryption
from hangar._features.nodes import command as nodes
from hangar._features.nodes.resource import NodeSet
from hangar._features.retention import command as retention
from hangar._features.simulated_nodes.resource import COUNT_ANNOTATION
from hangar._features.storage_limit.resource import OVER_STORAGE_LIMIT
from hangar._kube.models import Event
from hangar._kube.objects import without_bookkeeping
from hangar._kube.verbs import ApiError
from hangar._support import quantity


def _state(tenant: Tenant, node_set: NodeSet | None) -> str:
    phase = tenant.status.kubernetes_resources.version.status or "Provisioning"
    if tenant.is_deleting:
        return "Deleting"
    if tenant.is_kamajis or is_paused(tenant):
        return f"{phase} ({'Kamaji' if tenant.is_kamajis else 'paused'})"
    if phase == "Sleeping":
        return STOPPED
    if tenant.is_asleep:
        return ASLEEP
    if tenant.last_condition(OVER_STORAGE_LIMIT) and not tenant.stall:
        return OVER_STORAGE_LIMIT
    return stall.reason if (stall := tenant.stall or (node_set and node_set.stall)) else phase


def _storage(tenant: Tenant) -> str:
    if not (usage := tenant.status.storage.usage):
        return "-"
    return "/".join(map(quantity.shown, (usage.stored_bytes, *filter(None, [usage.limit_bytes]))))


def _nodes(tenant: Tenant, node_set: NodeSet | None) -> str:
    real = [f"{node_set.status.ready_replicas or 0}/{node_set.spec.replicas}"] if node_set else []
    count = tenant.annotations.get(COUNT_ANNOTATION, "0")
    return "+".join(real + [f"{count}(simulated)"] * (count != "0")) or "-"


def _overview(tenant: Tenant, node_set: NodeSet | None) -> dict[str, str]:
    ready = (own := tenant.status.kubernetes_resources.deployment) and own.ready_replicas
    return {
        "Name": tenant.short_name,
        "Version": tenant.spec.kubernetes.version or "-",
        "Status": _state(tenant, node_set),
        "Replicas": f"{ready or 0}/{tenant.deployment.replicas}",
        "Nodes": _nodes(tenant, node_set),
        "Endpoint": tenant.status.control_plane_endpoint or "-",
        "Datastore": tenant.status.storage.data_store_name or "-",
        "Age": output.age(tenant.metadata.creation_timestamp),
        "Storage": _storage(tenant),
    }


@click.command("list")
@click.option(
    "--deleted",
    is_flag=True,
    help="List the data that is kept from deletions, migrations and restores instead.",
)
@options.output
@options.hub
def list_tenants(deleted: bool, form: str | None) -> None:
    """List the tenants of all namespaces."""
    (session := options.session()).check_installed()
    if deleted:
        retention.show(session, form)
    elif tenants := listed(
        session, Tenant, form, "There are no tenants. Make one with `hangar create NAME`."
    ):
        node_sets = session.node_sets()
        rows = [_overview(tenant, node_sets.get(tenant.key)) for tenant in tenants]
        output.show_table([[name.upper() for name in rows[0]], *(list(r.values()) for r in rows)])


def _show_facts(session: Session, tenant: Tenant, node_set: NodeSet | None) -> None:
    facts = _overview(tenant, node_set) | {
        "Installed version": tenant.status.kubernetes_resources.version.version or "-",
        "Schema": tenant.status.storage.setup.schema or "-",
    }
    with suppress(ApiError):  # A user of one namespace may not read it.
        datastore = session.hub.read(DataStore, facts["Datastore"])
        if datastore and (isolated := datastore.condition(ISOLATED)) and not isolated.holds:
            facts["Not isolated"] = isolated.message
    output.show_table([(f"{name}:", value) for name, value in facts.items()])
    output.show("\nConditions:")
    output.show_table([(one.type, one.status, one.message) for one in tenant.conditions], "  ")


@click.command()
@options.tenant()
@options.output
@options.hub
def describe(key: str, form: str | None) -> None:
    """Show a tenant's state, conditions and recent events."""
    session = options.session()
    tenant = session.tenant(key)
    if form:
        output.show_data(without_bookkeeping(session.hub.get(Tenant.KIND, key)), form)
        return
    _show_facts(session, tenant, node_set := session.node_set(key))
    if node_set:
        nodes.describe(node_set)
    if encrypted := session.hub.read(Encryption, key):
        encryption.describe(encrypted)
    ca_rotation.describe(tenant)
    catalog.describe(tenant)
    output.show("\nEvents:")
    found = session.hub.read_all(
        Event, tenant.namespace, fieldSelector=f"involvedObject.uid={tenant.uid}"
    )
    events = sorted(found, key=lambda event: int(event.metadata.resource_version))[-10:]
    output.show_table(
        [(output.age(e.metadata.creation_timestamp), e.reason, e.message) for e in events], "  "
    )
