"""Whether a tenant is one that sleeps."""

from typing import NamedTuple

from hangar._api.tenant import SLEEP_ANNOTATION, Tenant
from hangar._features.nodes.resource import NodeSet
from hangar._support import duration


class IdlePolicy(NamedTuple):
    seconds: float | None = None
    objection: str = ""
    """Why the annotation has no effect."""


def idle_policy(tenant: Tenant, node_set: NodeSet | None, has_gateway: bool) -> IdlePolicy:
    if (asked := tenant.annotations.get(SLEEP_ANNOTATION)) is None:
        return IdlePolicy()
    try:
        seconds = duration.seconds(asked)
    except ValueError:
        seconds = 0
    objections = {
        "It takes a duration of 1s or more, such as 15m": seconds < 1,
        "Sleeping takes the chart's gateway": not has_gateway,
        "A tenant with nodes stays awake": node_set and node_set.has_nodes,
        "The gateway cannot hold konnectivity or additionalPorts": (
            tenant.spec.addons.konnectivity or tenant.spec.control_plane.service.additional_ports
        ),
    }
    objection = next((text for text, holds in objections.items() if holds), "")
    return IdlePolicy(None if objection else seconds, objection)
