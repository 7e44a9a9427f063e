"""Looks in a running tenant for what an upgrade would break."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hangar._binaries.catalog import minor_of
from hangar._features.nodes.resource import NUMBER_LABEL
from hangar._features.simulated_nodes.resource import NOT_SIMULATED
from hangar._features.upgrade import plan
from hangar._features.upgrade.plan import Api
from hangar._features.upgrade.resource import RemovedApi
from hangar._kube import discovery
from hangar._kube.client import Client
from hangar._kube.models import Node
from hangar._kube.objects import Kind
from hangar._kube.verbs import Request


async def _listable_kinds(client: Client) -> dict[tuple[str, str], list[Kind]]:
    """By group and resource, with the preferred version first."""
    kinds: dict[tuple[str, str], list[Kind]] = {}
    served = await client.send(Request("GET", "/apis", accept=discovery.AGGREGATED))
    for kind, entry in discovery.served_in(served):
        if "list" in (entry.get("verbs") or []):
            kinds.setdefault((kind.group, kind.plural), []).append(kind)
    return kinds


async def removed_apis(servers: Sequence[Client], removed: Mapping[Api, str]) -> list[RemovedApi]:
    preferred: set[Api] = set()
    objects: Counter[Api] = Counter()
    for kinds in (await _listable_kinds(servers[0])).values():
        first, *others = ((kind.api_version, kind.plural) for kind in kinds)
        preferred.add(first)
        # Each beta version that goes has had a successor, which takes over its objects.
        if "alpha" in first[0] and removed.keys() >= {first, *others}:
            async for page in servers[0].pages(kinds[0]):
                objects[first] += len(page["items"])
    requests: Counter[Api] = Counter()
    for server in servers:
        requests += plan.requests_in((await server.text("/metrics")).decode(), preferred)
    return [
        RemovedApi(*api, release, objects[api], requests[api])
        for api, release in removed.items()
        if objects[api] or requests[api]
    ]


async def outdated_nodes(client: Client, target: str) -> list[str]:
    """Among those that Hangar does not upgrade."""
    joined = await client.read_all(Node, labelSelector=f"!{NUMBER_LABEL},{NOT_SIMULATED}")
    supported = tuple(
        f"v1.{minor_of(target) - behind}." for behind in range(plan.MAX_KUBELET_SKEW + 1)
    )
    running = {node.name: node.status.node_info.kubelet_version for node in joined}
    return [
        name
        for name, version in running.items()
        if version.startswith("v1.") and not version.startswith(supported)
    ]
