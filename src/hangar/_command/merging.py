"""Putting a tenant's context in the user's kubeconfig, and saying so."""

from pathlib import Path

from hangar._api.tenant import Tenant
from hangar._client import contexts, output
from hangar._client.session import Session


def target(session: Session, no_merge: bool) -> Path | None:
    """Call it first, so that a kubeconfig that cannot be read stops the command in time."""
    return None if no_merge or not session.waits else contexts.target()


def merge(session: Session, tenant: Tenant, path: Path | None, *, switch: bool) -> None:
    if not path:
        return
    context = contexts.context_name(tenant.key)
    # Or the next `kubectl apply` that is meant for the hub would go to the tenant.
    is_hubs = bool(session.external_hub and path.resolve() == session.external_hub.resolve())
    if is_hubs and context == session.hub_context:
        output.say(f"Warning: the context {context} in {path} is the hub's, and stays so.")
        return
    access, hub = session.admin_access(tenant), session.hub.server
    if contexts.merge(path, tenant, access, hub, switch=switch and not is_hubs):
        output.say(f"Warning: replaced the context {context}, which was not from this hub.")
    if is_hubs:
        output.say(f"{path} has the context {context}. The current one stays the hub's.")
    elif switch:
        output.say(f"The current context in {path} is {context}.")
    else:
        output.say(
            f"{path} has the context {context}. `hangar use {tenant.short_name}` switches to it."
        )
