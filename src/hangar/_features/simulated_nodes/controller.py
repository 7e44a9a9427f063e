"""What simulated nodes add to a tenant's reconcile: kwok, and the Nodes that it looks after."""

import time
from collections.abc import Collection
from dataclasses import dataclass

from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._features.simulated_nodes.plan import kwok, stages
from hangar._features.simulated_nodes.plan import nodes as plan
from hangar._features.simulated_nodes.resource import (
    SIMULATED_LABEL,
    SimulatedNodes,
    has_simulated_nodes,
)
from hangar._features.tenant import credentials
from hangar._features.tenant.client import connect
from hangar._features.tenant.state import TenantState
from hangar._kube.client import Client
from hangar._kube.models import Lease, Node, Pod
from hangar._kube.verbs import ApiError
from hangar._support import clock
from hangar._support.errors import BadInput, NotReady, Stalled, Waiting, invalid
from hangar._support.tasks import mapped

_CONFIG_MAP = "kwok-config"
_AT_ONCE = 16
_BATCH = 500
"""So that one reconcile stays short, and its progress shows."""
_REPAIR_SECONDS = 60
_LEASE_SECONDS = 2
"""A new Node can do without its Lease for a while, so nobody has to wait for that."""


@dataclass
class _Done:
    wanted: object
    repair_at: float
    obstacle: NotReady | None = None


def _asked(tenant: Tenant) -> SimulatedNodes:
    try:
        return SimulatedNodes.of(
            tenant.annotations if has_simulated_nodes(tenant) else {}, "The annotation {}".format
        )
    except BadInput as error:
        raise invalid(str(error)) from error


async def add_kwok(state: TenantState) -> None:
    if has_simulated_nodes(state.tenant):
        _asked(state.tenant)
        text = stages.config(kwok.heartbeat_seconds(state.config))
        config = await state.secrets.config_file(_CONFIG_MAP, "kwok.yaml", text)
        state.sidecars = state.sidecars.plus(kwok.plan_sidecars(state.config, config))


async def delete_config(state: TenantState) -> None:
    await state.secrets.delete([credentials.KWOK], [_CONFIG_MAP])


class Simulation:
    """It remembers what it has done, so that most reconciles do not call the tenant at all."""

    def __init__(self) -> None:
        self._done: dict[str, _Done] = {}

    async def forget(self, key: str) -> None:
        self._done.pop(key, None)

    async def repair(self, hub: HubClient, key: str) -> None:
        """At once, after a reset has put back what was there before."""
        if self._done.pop(key, None):
            hub.requeue(Tenant, key)

    async def ensure_nodes(self, state: TenantState) -> None:
        tenant, config = state.tenant, state.config
        is_on = has_simulated_nodes(tenant)
        if not (state.takes_requests and (is_on or state.secrets.has(credentials.KWOK))):
            return
        wanted = _asked(tenant), config.settled_version, config.pod_ranges, config.local_nodes
        done = self._done.get(tenant.key)
        if not done or done.wanted != wanted or time.monotonic() >= done.repair_at:
            done = self._done[tenant.key] = _Done(wanted, 0)
            try:
                async with connect(
                    state.hub, state.runtime, tenant.key, connections=_AT_ONCE
                ) as api:
                    seconds = await _converge(api, state, wanted[0])
            except NotReady as obstacle:
                done.obstacle, seconds = obstacle, obstacle.retry_after or 0
            done.repair_at = time.monotonic() + seconds
        state.requeue(max(done.repair_at - time.monotonic(), 0) + 0.01)
        # The old replicas have the files mounted.
        if not is_on and state.is_up_to_date and not done.obstacle:
            await delete_config(state)

    async def report(self, state: TenantState) -> None:
        """Late, so that a Node that cannot be made holds up nothing else."""
        if state.takes_requests and (done := self._done.get(state.tenant.key)) and done.obstacle:
            raise done.obstacle.with_traceback(None)


async def _converge(api: Client, state: TenantState, asked: SimulatedNodes) -> float:
    """Returns the seconds after which to do it again."""
    found = await api.read_all(Node)
    has_kubelets = state.config.local_nodes or any(one.status.node_info.boot_id for one in found)
    wanted = plan.plan_nodes(state.config, asked, bool(has_kubelets))
    # Like a kubelet's, the settings take effect when a Node is registered.
    ours = [node for node in found if plan.CONFIGURATION in node.annotations]
    outdated = [node for node in ours if not plan.is_current(node, wanted.get(node.name))]
    await mapped(lambda node: api.delete(Node.KIND, node.name), outdated, _AT_ONCE)
    await _delete_pods(api, {node.name for node in outdated} - wanted.keys())
    gone = {node.name for node in outdated if not node.metadata.finalizers}
    present = {node.name for node in found} - gone
    if missing := [name for name in wanted if name not in present]:
        now = clock.timestamp(clock.now())
        try:
            await mapped(
                lambda name: api.create(Node.KIND, plan.registered(wanted[name], now)),
                missing[:_BATCH],
                _AT_ONCE,
            )
        except ApiError as error:
            if not (error.is_refusal or error.code == 403):
                raise
            message = f"The tenant refuses a simulated node: {error}. Correct that."
            raise Stalled("NodeRefused", message, retry_after=5) from error
        if left := len(missing[_BATCH:]):
            await _ensure_leases(api, wanted.keys() - missing[_BATCH:])
            raise Waiting("Bootstrapping", f"{left} simulated nodes are to come.", retry_after=0)
        return _LEASE_SECONDS
    await _ensure_leases(api, wanted)
    return _REPAIR_SECONDS


async def _ensure_leases(api: Client, nodes: Collection[str]) -> None:
    found = await api.read_all(Lease, plan.LEASES, labelSelector=SIMULATED_LABEL)
    surplus = [lease.key for lease in found if lease.name not in nodes]
    await mapped(lambda key: api.delete(Lease.KIND, key), surplus, _AT_ONCE)
    missing = sorted({*nodes} - {lease.name for lease in found})
    await mapped(lambda name: api.apply(Lease.KIND, plan.lease_of(name)), missing, _AT_ONCE)


async def _delete_pods(api: Client, nodes: Collection[str]) -> None:
    """Kubernetes would, but a minute after their nodes have gone."""
    pods = [pod for pod in await api.read_all(Pod) if pod.spec.node_name in nodes] if nodes else []
    await mapped(lambda pod: api.delete(Pod.KIND, pod.key, gracePeriodSeconds=0), pods, _AT_ONCE)
