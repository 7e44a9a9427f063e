"""hangar list and describe."""

from contextlib import suppress

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.keys.overview import show_ca_rotation, show_encryption
from hangar._client import nodes, output, waiting
from hangar._kube.objects import (
    EVENT,
    Object,
    condition_of,
    dig,
    is_deleting,
    is_true,
    key_of,
    without_bookkeeping,
)
from hangar._kube.verbs import ApiError

_OBSERVED = "status.kubernetesResources"


def _state(tenant: Object, node_set: Object) -> str:
    phase = dig(tenant, f"{_OBSERVED}.version.status", "Provisioning")
    if is_deleting(tenant):
        return "Deleting"
    if names.is_kamajis(tenant) or names.is_paused(tenant):
        return f"{phase} ({'Kamaji' if names.is_kamajis(tenant) else 'paused'})"
    if phase == "Sleeping":
        return names.STOPPED
    if names.is_asleep(tenant):
        return names.ASLEEP
    stalled = condition_of(tenant, names.STALLED) or condition_of(node_set, names.STALLED)
    return str(stalled.get("reason", phase))


def _overview(tenant: Object, node_set: Object) -> dict[str, str]:
    ready = dig(tenant, f"{_OBSERVED}.deployment.readyReplicas", 0)
    return {
        "Name": names.short(key_of(tenant)),
        "Version": dig(tenant, "spec.kubernetes.version", "-"),
        "Status": _state(tenant, node_set),
        "Replicas": f"{ready}/{waiting.wanted_replicas(tenant)}",
        "Nodes": f"{dig(node_set, 'status.readyReplicas', 0)}/{nodes.count(node_set)}"
        if node_set
        else "-",
        "Endpoint": dig(tenant, "status.controlPlaneEndpoint", "-"),
        "Datastore": dig(tenant, "status.storage.dataStoreName", "-"),
        "Age": output.age(tenant["metadata"]["creationTimestamp"]),
    }


@click.command("list")
@options.output
@options.hub
def list_tenants(form: str | None) -> None:
    """List the tenants."""
    session = options.session()
    tenants = session.tenants()
    if form:
        output.show_resources(tenants, form)
    elif tenants:
        node_sets = session.node_sets()
        rows = [_overview(tenant, node_sets.get(key_of(tenant), {})) for tenant in tenants]
        output.show_table([[name.upper() for name in rows[0]], *(list(r.values()) for r in rows)])
    else:
        output.say("There are no tenants. Make one with `hangar create NAME`.")


def _show_nodes(node_set: Object) -> None:
    output.show(f"\nNodes: {condition_of(node_set, names.READY).get('message', '')}")
    settings: list[Object] = [*dig(node_set, "spec.nodes", []), *[{}] * names.MAX_NODES]
    mapping = "{hostAddress}:{hostPort}->{nodePort}/{protocol}"
    rows = [
        (
            *(node["name"], "Ready" if node["ready"] else "NotReady"),
            *(node.get("version", "-"), node["address"]),
            " ".join(mapping.format_map(port) for port in own.get("ports", [])),
        )
        for node, own in zip(dig(node_set, "status.nodes", []), settings, strict=False)
    ]
    output.show_table(rows, "  ")


@click.command()
@options.tenant()
@options.output
@options.hub
def describe(key: str, form: str | None) -> None:
    """Show a tenant's state, conditions and recent events."""
    session = options.session()
    tenant = session.tenant(key)
    if form:
        output.show_data(without_bookkeeping(tenant), form)
        return
    node_set = session.node_set(key)
    facts = _overview(tenant, node_set) | {
        "Installed version": dig(tenant, f"{_OBSERVED}.version.version", "-"),
        "Schema": dig(tenant, "status.storage.setup.schema", "-"),
    }
    datastore: Object = {}
    with suppress(ApiError):  # A user of one namespace may not read it.
        datastore = session.hub.get(names.DATASTORE, facts["Datastore"])
    if condition_of(datastore, names.ISOLATED) and not is_true(datastore, names.ISOLATED):
        facts["Not isolated"] = condition_of(datastore, names.ISOLATED)["message"]
    output.show_table([(f"{name}:", value) for name, value in facts.items()])

    output.show("\nConditions:")
    conditions = dig(tenant, "status.conditions", [])
    output.show_table([[c[f] for f in ("type", "status", "message")] for c in conditions], "  ")

    if node_set:
        _show_nodes(node_set)
    if encryption := session.hub.get(names.ENCRYPTION, key):
        show_encryption(encryption)
    show_ca_rotation(tenant)
    if entries := dig(tenant, "status.catalog"):
        output.show("\nCatalog:")
        moving = {names.ARRIVING: "It is being put in.", names.LEAVING: "It is being taken out."}
        states = [e.get("problem") or moving.get(e["revision"], "In step.") for e in entries]
        output.show_table([(e["name"], s) for e, s in zip(entries, states, strict=True)], "  ")

    output.show("\nEvents:")
    selector = f"involvedObject.uid={tenant['metadata']['uid']}"
    events = session.hub.list(EVENT, key.partition("/")[0], fieldSelector=selector)["items"]
    events.sort(key=lambda event: int(event["metadata"]["resourceVersion"]))
    rows = [
        (output.age(e["metadata"]["creationTimestamp"]), e.get("reason"), e.get("message"))
        for e in events[-10:]
    ]
    output.show_table(rows, "  ")


COMMANDS = [list_tenants, describe]
