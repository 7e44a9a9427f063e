"""From NetworkPolicies, pods and namespaces to the connections that each node lets through."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ipaddress import collapse_addresses, ip_address, ip_network
from typing import Any, NamedTuple

from hangar._kube.models import IPBlock, NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort, Pod
from hangar._kube.selectors import selects
from hangar._local_cluster import Allowed, Isolation, NodePolicy, Policies, Sandbox

_EVERYWHERE = ("0.0.0.0/0", "::/0")
_INGRESS, _EGRESS = "Ingress", "Egress"
_STATIC_POD_UID = "kubernetes.io/config.mirror"

Labels = Mapping[str, str]


class _Running(NamedTuple):
    pod: Pod
    addresses: tuple[str, ...]


def _uid_on_node(pod: Pod) -> str:
    return pod.annotations.get(_STATIC_POD_UID, pod.uid)


def _running(pods: Iterable[Pod], sandboxes: Sequence[Sandbox]) -> Iterator[_Running]:
    """After a node's restart, a pod's status can have an address that is another's by now."""
    taken = {address for sandbox in sandboxes for address in sandbox.addresses}
    given: defaultdict[str, list[str]] = defaultdict(list)
    for sandbox in sandboxes:
        given[sandbox.pod_uid] += sandbox.addresses
    for pod in pods:
        has_none = pod.spec.host_network or pod.status.phase in ("Succeeded", "Failed")
        reported = (
            [] if has_none else [one.ip for one in pod.status.pod_ips if one.ip not in taken]
        )
        if addresses := given.get(_uid_on_node(pod)) or reported:
            yield _Running(pod, tuple(addresses))


def _addresses(pods: Iterable[_Running]) -> tuple[str, ...]:
    return tuple(sorted({address for one in pods for address in one.addresses}))


def _ranges_in(block: IPBlock) -> list[Any]:
    try:
        left: list[Any] = [ip_network(block.cidr, strict=False)]
        holes: list[Any] = [ip_network(text, strict=False) for text in block.except_]
    except ValueError:  # Older API servers take leading zeros, whose meaning is not agreed.
        return []
    for hole in holes:
        whole = [part for part in left if not part.overlaps(hole)]
        cut = [part for part in left if part.overlaps(hole) and hole.subnet_of(part)]
        left = whole + [rest for part in cut for rest in part.address_exclude(hole)]
    return left


def _by_port_number(
    pods: Iterable[_Running], port: NetworkPolicyPort
) -> dict[int, list[_Running]]:
    found = defaultdict(list)
    for one in pods:
        for container in (*one.pod.spec.containers, *one.pod.spec.init_containers):
            for own in container.ports:
                if (own.name, own.protocol) == (port.port, port.protocol):
                    found[own.container_port].append(one)
    return found


class _Cluster(NamedTuple):
    pods: Sequence[_Running]
    namespaces: Mapping[str, Labels]

    def _matches(self, peer: NetworkPolicyPeer, home: str, pod: Pod) -> bool:
        if peer.namespace_selector is None:
            is_there = pod.namespace == home
        else:
            labels = self.namespaces.get(pod.namespace)
            is_there = labels is not None and selects(peer.namespace_selector, labels)
        return is_there and selects(peer.pod_selector, pod.labels)

    def ranges(self, peers: Sequence[NetworkPolicyPeer], home: str) -> tuple[str, ...]:
        """They do not overlap, which nftables would refuse."""
        found: list[Any] = []
        for peer in peers:
            if peer.ip_block:
                found += _ranges_in(peer.ip_block)
            elif peer != NetworkPolicyPeer():  # One with only fields of the future matches none.
                chosen = [one for one in self.pods if self._matches(peer, home, one.pod)]
                found += map(ip_network, _addresses(chosen))
        families = ([one for one in found if one.version == family] for family in (4, 6))
        merged = tuple(str(one) for family in families for one in collapse_addresses(family))
        return merged if peers else _EVERYWHERE

    def allowed(
        self,
        direction: str,
        subjects: Sequence[_Running],
        peers: tuple[str, ...],
        ports: Sequence[NetworkPolicyPort],
    ) -> Iterator[Allowed]:
        own = _addresses(subjects)
        if not ports:
            yield Allowed(own, peers)
        for port in ports:
            if isinstance(port.port, int):
                last = port.end_port or port.port or 65535
                yield Allowed(own, peers, port.protocol, (port.port, last))
            elif direction == _INGRESS:
                for number, pods in sorted(_by_port_number(subjects, port).items()):
                    yield Allowed(_addresses(pods), peers, port.protocol, (number, number))
            else:
                networks = [ip_network(text) for text in peers]
                for number, pods in sorted(_by_port_number(self.pods, port).items()):
                    within = (
                        a for a in _addresses(pods) if any(ip_address(a) in n for n in networks)
                    )
                    yield Allowed(own, tuple(within), port.protocol, (number, number))

    def isolation(
        self, direction: str, policies: Sequence[NetworkPolicy], node: str, strays: Iterable[str]
    ) -> Isolation:
        isolated = set(strays)
        allowed: list[Allowed] = []
        for policy in (one for one in policies if direction in one.spec.policy_types):
            subjects = [
                one
                for one in self.pods
                if (one.pod.spec.node_name, one.pod.namespace) == (node, policy.namespace)
                and selects(policy.spec.pod_selector, one.pod.labels)
            ]
            isolated.update(_addresses(subjects))
            incoming = [(rule.from_, rule.ports) for rule in policy.spec.ingress]
            outgoing = [(rule.to, rule.ports) for rule in policy.spec.egress]
            for peers, ports in (incoming if direction == _INGRESS else outgoing) * bool(subjects):
                ranges = self.ranges(peers, policy.namespace)
                allowed += self.allowed(direction, subjects, ranges, ports)
        return Isolation(tuple(sorted(isolated)), tuple(one for one in allowed if one.peers))


def plan_policies(
    policies: Iterable[NetworkPolicy],
    pods: Iterable[Pod],
    namespaces: Mapping[str, Labels],
    sandboxes: Mapping[str, Sequence[Sandbox]],
) -> Policies:
    """`sandboxes` has an entry for each node. One whose pod is unknown gets no connections."""
    if not (ordered := sorted(policies, key=lambda policy: policy.key)):
        return Policies(sandboxes=tuple(one.id for own in sandboxes.values() for one in own))
    everywhere = [sandbox for own in sandboxes.values() for sandbox in own]
    cluster = _Cluster(list(_running(pods, everywhere)), namespaces)
    known = {_uid_on_node(one.pod) for one in cluster.pods if one.pod.spec.node_name}
    nodes = {}
    for node, own in sandboxes.items():
        strays = [address for one in own if one.pod_uid not in known for address in one.addresses]
        nodes[node] = NodePolicy(
            *(cluster.isolation(way, ordered, node, strays) for way in (_INGRESS, _EGRESS))
        )
    return Policies(
        tuple(dict.fromkeys(policy.namespace for policy in ordered)),
        nodes,
        tuple(sandbox.id for sandbox in everywhere if sandbox.pod_uid in known),
    )
