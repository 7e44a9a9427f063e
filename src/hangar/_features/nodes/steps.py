"""What a NodeSet adds to its tenant's reconcile."""

from hangar._binaries.catalog import CONDA_COREDNS
from hangar._controller.watches import watches
from hangar._features.nodes.addons import metrics
from hangar._features.nodes.resource import WAITING_FOR_NODES, NodeSet
from hangar._features.tenant.config import LocalNodes
from hangar._features.tenant.state import TenantState
from hangar._local_cluster import Subnet
from hangar._support.errors import Stalled, Waiting


def local_nodes(node_set: NodeSet | None) -> LocalNodes | None:
    if not (node_set and node_set.status.subnet and node_set.has_nodes):
        return None
    spec, subnet = node_set.spec, Subnet(node_set.status.subnet)
    coredns = node_set.status.core_dns_version or CONDA_COREDNS
    return LocalNodes(node_set.disks, subnet, spec.replicas, spec.network.kube_proxy_mode, coredns)


def _can_serve_metrics(node_set: NodeSet | None) -> bool:
    """An APIService that nothing answers would keep every namespace from being deleted."""
    if not node_set or node_set.is_deleting or node_set.spec.addons.metrics_server == "Never":
        return False
    return node_set.status.serves_metrics and any(node.boot_id for node in node_set.status.nodes)


def _lacks_subnet(node_set: NodeSet | None) -> bool:
    wanted = node_set and node_set.spec.replicas and not (node_set.is_deleting or node_set.stall)
    return bool(node_set and wanted and not node_set.status.subnet)


def _what_matters(one: NodeSet) -> object:
    return local_nodes(one), _lacks_subnet(one), _can_serve_metrics(one), one.status.addons


NODE_SET_CHANGED = watches(NodeSet, predicate=_what_matters)


async def read_node_set(state: TenantState) -> None:
    state.local_nodes = local_nodes(state.hub.get(NodeSet, state.tenant.key))


async def await_subnet(state: TenantState) -> None:
    """A control plane that started without it would at once have to start again."""
    node_set = state.hub.get(NodeSet, state.tenant.key)
    if (
        state.config.replicas
        and not state.local_nodes
        and (_lacks_subnet(node_set) or local_nodes(node_set))
    ):
        raise Waiting(WAITING_FOR_NODES, "Waiting for the NodeSet's subnet.")


async def add_metrics_api(state: TenantState) -> None:
    node_set = state.hub.get(NodeSet, state.tenant.key)
    is_installed = node_set and metrics.ADDON in node_set.status.addons
    serves = _can_serve_metrics(node_set) and (
        is_installed or metrics.can_be_on_demand(state.config)
    )
    state.addons["metricsAPI"] = metrics.api(state.config) if serves else []


async def delete_node_set(state: TenantState) -> None:
    if not state.tenant.keeps_data:
        await state.hub.delete(state.hub.get(NodeSet, state.tenant.key))


async def await_removal(state: TenantState) -> None:
    if not state.tenant.keeps_data and (node_set := state.hub.get(NodeSet, state.tenant.key)):
        if node_set.stall:
            raise Stalled("NodesRemain", node_set.message, retry_after=1)
        raise Waiting(WAITING_FOR_NODES, "Waiting for the nodes to go.", retry_after=1)
