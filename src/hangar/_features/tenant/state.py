"""What the steps of one reconcile of a tenant hand on to each other."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from hangar._api.tenant import STOPPED, Tenant
from hangar._controller.hub import HubClient
from hangar._controller.watches import Watch
from hangar._features.tenant import credentials
from hangar._features.tenant.config import LocalNodes, TenantConfig
from hangar._features.tenant.placement import Placement
from hangar._features.tenant.plan.pods import NO_SIDECARS, Sidecars
from hangar._features.tenant.secrets import OwnedSecrets
from hangar._kube.planned import Planned
from hangar._runtime.base import Runtime
from hangar._support.address import Address
from hangar._support.errors import NotReady, Stalled
from hangar._workload import Exposure, Provider, Workload, WorkloadStatus


@dataclass
class TenantState:
    """A field without a default is set by one step, and is read only by later ones."""

    MISTYPED: ClassVar = "Mistyped annotations, whose defaults hold"

    hub: HubClient
    runtime: Runtime
    tenant: Tenant
    """Steps change its status in place."""

    stopped: bool = False
    """Whether an operation needs the replicas gone, whatever the spec says."""
    local_nodes: LocalNodes | None = None
    config: TenantConfig = field(init=False)
    placement: Placement = field(init=False)
    exposure: Exposure = field(init=False)
    secrets: OwnedSecrets = field(init=False)

    sidecars: Sidecars = NO_SIDECARS
    proxy_names: tuple[str, ...] = (credentials.AGGREGATOR,)
    """The certificates that the API server believes about who calls."""
    egress: set[Address] = field(default_factory=set)
    """What its pods must reach."""
    yields: bool = False
    """Whether nobody is waiting for its start."""
    ignored: dict[str, list[str]] = field(default_factory=dict)
    """The settings that have no effect, by explanation."""
    workload: Workload = field(init=False)
    addons: dict[str, Planned] = field(default_factory=dict)
    """Objects to keep in the tenant, besides those that its spec asks for."""

    is_rotating: bool = False
    stays_awake: bool = False
    idle_seconds: float | None = None
    """After how long without traffic it sleeps, if it is a tenant that does."""
    may_sleep: bool = False
    changed_at: float = math.inf
    """When one of its own objects last changed, by the monotonic clock, if that is known."""
    providers: Sequence[Provider] = ()
    is_routed: bool = False
    waits_to_roll: bool = False

    obstacle: NotReady | None = None
    """Why it is not Ready. Unlike one that is raised, it lets the later steps run."""
    operation: NotReady | None = None
    """What an operation is doing to it. This is reported in place of a mere wait."""

    def __post_init__(self) -> None:
        self.secrets = OwnedSecrets(self.hub, self.tenant)

    @property
    def replicas(self) -> WorkloadStatus:
        return self.runtime.status(self.tenant.workload_name)

    @property
    def is_up_to_date(self) -> bool:
        """Whether every replica runs what this reconcile has planned."""
        return self.replicas.rolled_out and not self.waits_to_roll

    @property
    def is_at_rest(self) -> bool:
        """Whether it has stopped, and its last replica has gone."""
        return self.obstacle is not None and self.obstacle.reason == STOPPED

    @property
    def takes_requests(self) -> bool:
        """Whether the manager can write through its API just now."""
        frozen = self.tenant.migration and self.tenant.migration.phase == "Freezing"
        serves = any(replica.address and replica.updated for replica in self.replicas.replicas)
        return serves and not (frozen or isinstance(self.obstacle, Stalled))

    def requeue(self, after: float) -> None:
        self.hub.requeue(Tenant, self.tenant.key, after)


TenantStep = Callable[[TenantState], Awaitable[None]]


class Steps(NamedTuple):
    """All that features add to a tenant. The manager fills it in."""

    reconcile: Sequence[TenantStep]
    """They run in order, until one raises Waiting or Stalled."""
    afterwards: Sequence[TenantStep]
    """They run however those have ended."""
    paused: Sequence[TenantStep]
    finalize: Sequence[TenantStep]
    forget: Sequence[Callable[[str], Awaitable[None]]]
    """They drop what is remembered under a tenant's key, when its deletion begins."""
    watches: Sequence[Watch]
