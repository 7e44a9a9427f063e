"""hangar start, stop, restart and scale."""

from typing import Any

import click

from hangar._api import names
from hangar._api.tenant import NEVER, RESTART_ANNOTATION, SLEEP_ANNOTATION, Tenant
from hangar._client import nodes, output, simulation, tenants, waiting
from hangar._client.blueprint import annotations_for
from hangar._client.session import Session
from hangar._command import options
from hangar._command.node_options import node_options
from hangar._command.simulated_options import simulated_options
from hangar._features.tenant.config import workload_annotations
from hangar._support import clock


def _finish(session: Session, key: str, replicas: int, result: str) -> None:
    if session.waits:
        if replicas:
            waiting.until_settled(session, Tenant, key)
        else:
            waiting.until_stopped(session, key)
        output.say(f"Tenant {names.short(key)} {result}.")


@click.command()
@options.tenant()
@options.waiting
def start(key: str) -> None:
    """Start a stopped tenant, with as many replicas as it had."""
    session = options.session()
    session.prepare()
    tenant = session.tenant(key)
    tenants.resume(session, tenant)
    _finish(session, key, tenants.running_replicas(tenant), "is ready")


@click.command()
@options.tenant()
@options.waiting
def stop(key: str) -> None:
    """Stop a tenant's processes and nodes, and keep its data."""
    session = options.session()
    tenants.stop(session, session.tenant(key))
    _finish(session, key, 0, "is stopped")


@click.command()
@options.tenant()
@options.waiting
def restart(key: str) -> None:
    """Replace a tenant's control-plane processes, without downtime."""
    session, now = options.session(), clock.now().isoformat()
    session.hub.annotate(tenants.running(session, key), {RESTART_ANNOTATION: now})
    if session.waits:
        waiting.until(
            session, Tenant, key, lambda t: t.status.restarted_at >= now, heed_stalls=True
        )
    _finish(session, key, 1, "has restarted")


@click.command()
@options.tenant()
@click.option(
    "--replicas", type=click.IntRange(0), metavar="N", help="The number of control-plane replicas."
)
@node_options
@simulated_options
@options.record_requests
@options.idle_times
@options.storage_limit
@options.waiting
def scale(key: str, replicas: int | None, **given: Any) -> None:
    """Change a tenant's replicas, nodes, ports, add-ons, sleep, recording or storage limit.

    Nodes are drained before they go.
    """
    if replicas is None and all(value is None for value in given.values()):
        raise click.UsageError(
            "Give --replicas, --nodes, --simulated-nodes or another setting to change."
        )
    session = options.session()
    tenants.check_replicas(session, replicas or 0)
    tenant = session.tenant(key)
    simulation.prepare(session, annotations := annotations_for(given, tenant))
    nodes.update(session, tenant, given)
    if annotations:
        awake = {SLEEP_ANNOTATION: None} if given["sleep_after"] == NEVER else {}
        tenant = session.hub.annotate(tenant, annotations | awake)
    if replicas is not None:
        tenants.prepare_if_it_has_nodes(session, tenant)
        tenants.set_replicas(session, tenant, replicas)
    running = tenant.deployment.replicas if replicas is None else replicas
    counts = {
        "replica": replicas,
        "node": given["nodes"],
        "simulated node": given["simulated_nodes"],
    }
    if session.waits and annotations.keys() & workload_annotations(tenant):
        waiting.until_annotations_apply(session, tenant)
    result = " and ".join(
        f"{n} {what}{'s' * (n != 1)}" for what, n in counts.items() if n is not None
    )
    later = "" if running or replicas is not None else " from its next start"
    _finish(session, key, running, f"has {result or 'its new settings'}{later}")
