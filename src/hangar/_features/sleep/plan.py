"""Whether a tenant is one that freezes or sleeps, and when."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from hangar._api.tenant import FREEZE_ANNOTATION, NEVER, SLEEP_ANNOTATION, Tenant
from hangar._features.nodes.resource import NodeSet
from hangar._features.tenant.plan.control_plane import API_SERVER, CONTROLLER_MANAGER, SCHEDULER
from hangar._features.tenant.plan.pods import Sidecars
from hangar._support import duration, flags
from hangar._workload import Component, Workload

FREEZE_SECONDS = 5
CLOCK_SECONDS = 120
"""Between looks at the clock, as timers stand still while a laptop sleeps."""
_FIRST_CHECK_SECONDS = 40
"""The garbage collector and the quota controller look for new kinds every 30 seconds."""
_LONGEST_SECONDS = 5400
"""After two hours of silence, etcd drops a connection."""
_ELECTED, _ALONE = "--leader-elect=true", "--leader-elect=false"
# Kubernetes 1.33 rewrites its default ServiceCIDR every ten seconds.
_HEARTBEATS = (b"leases/kube-system/apiserver-", b"peerserverleases/", b"servicecidrs/kubernetes")


class IdlePolicy(NamedTuple):
    seconds: float | None = None
    objection: str = ""
    """Why the annotation has no effect."""


def _policy(asked: str | None, objections: Mapping[str, object]) -> IdlePolicy:
    if asked is None or asked.lower() == NEVER:
        return IdlePolicy()
    try:
        seconds = duration.seconds(asked)
    except ValueError:
        seconds = 0
    objections = {"It takes never, or a duration of 1s or more": seconds < 1, **objections}
    objection = next((text for text, holds in objections.items() if holds), "")
    return IdlePolicy(None if objection else seconds, objection)


def idle_policy(tenant: Tenant, node_set: NodeSet | None, has_gateway: bool) -> IdlePolicy:
    objections = {
        "Sleeping takes the chart's gateway": not has_gateway,
        "A tenant with nodes stays awake": node_set and node_set.has_nodes,
        "The gateway cannot hold additionalPorts": (
            tenant.spec.control_plane.service.additional_ports
        ),
    }
    return _policy(tenant.annotations.get(SLEEP_ANNOTATION), objections)


def elects_leaders(tenant: Tenant) -> bool:
    """Whether it needs elections even where a roll lets only one replica act at a time."""
    extra = tenant.deployment.extra_args
    given = map(flags.flag_name, [*extra.controller_manager, *extra.scheduler])
    return tenant.deployment.replicas > 1 or "leader-elect" in given


def freeze_policy(tenant: Tenant, sidecars: Sidecars, *, can_freeze: bool) -> IdlePolicy:
    objections = {
        "Only plain processes can be frozen": not can_freeze,
        "A leader that was frozen would lose its lease, so this takes one replica and no "
        "--leader-elect": elects_leaders(tenant),
        # After three minutes without word from the plugin, an API server refuses to encrypt.
        "A tenant with a KMS plugin is not frozen": sidecars.components,
        "A tenant with simulated nodes is never idle": sidecars.clients,
        "Writes to the DataStores of dataStoreOverrides would go unnoticed": (
            tenant.keeps_more_than_events_elsewhere
        ),
    }
    if (asked := tenant.annotations.get(FREEZE_ANNOTATION)) is None:
        return IdlePolicy(None if any(objections.values()) else FREEZE_SECONDS)
    return _policy(asked, objections)


def freezable(workload: Workload) -> Workload:
    """Sidecars are left running: kine may be within a transaction."""

    def changed(component: Component) -> Component:
        if component.name in (CONTROLLER_MANAGER, SCHEDULER):
            args = tuple(_ALONE if arg == _ELECTED else arg for arg in component.args)
            return replace(component, args=args, freezes=True)
        return replace(component, freezes=component.name == API_SERVER)

    components = tuple(map(changed, workload.template.components))
    template = replace(workload.template, components=components, exclusive=True)
    return replace(workload, template=template)


def is_activity(key: bytes, value: bytes | None) -> bool:
    """Whether this write or deletion is more than the passing of time."""
    return not (key.startswith(_HEARTBEATS) or (value is None and key.startswith(b"events/")))


def next_check(changed_at: float, now: float) -> float:
    """When a frozen tenant next runs, for timers such as a controller's back-off.

    Each of those begins with a write. The longer ago that was, the longer any that is left.
    """
    after = _FIRST_CHECK_SECONDS
    while changed_at + after <= now:
        after *= 4
    return min(changed_at + after, now + _LONGEST_SECONDS)
