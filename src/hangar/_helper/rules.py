"""A cluster's nftables rules, on this machine and in each node. Pure."""

from collections.abc import Container, Iterable, Iterator
from ipaddress import ip_address, ip_network

from hangar._local_cluster import (
    LOAD_BALANCER_NUMBERS,
    Cluster,
    Isolation,
    NodePolicy,
    PortMapping,
    Subnet,
    family_of,
)

BRIDGE_PREFIX = "hangar-"
_LOOPBACK = "127.0.0.0/8"
_POLICY_TABLE = "hangar-policy"
_FAMILIES = {4: "ip", 6: "ip6"}
_PROTOCOLS = {"TCP": "tcp", "UDP": "udp", "SCTP": "sctp"}


def table(family: str, name: str, chains: dict[str, Iterable[str]]) -> str:
    """Replaces the table in one step. A chain's key has its type, hook, priority and purpose."""
    lines = [deletion(family, name), f"table {family} {name} {{"]
    for hook, rules in chains.items():
        kind, place, priority, *purpose = hook.split()
        chain = "-".join([kind, place, *purpose])
        lines.append(f"chain {chain} {{ type {kind} hook {place} priority {priority};")
        lines += [*rules, "}"]
    return "\n".join([*lines, "}", ""])


def deletion(family: str, name: str) -> str:
    return f"table {family} {name}\ndelete table {family} {name}\n"


def _ranges(ranges: Iterable[str], family: int = 4) -> list[str]:
    return [str(ip_network(text)) for text in ranges if family_of(text) == family]


def _port_mappings(
    subnet: Subnet, cluster: Cluster, refused: Container[PortMapping]
) -> Iterator[str]:
    for node in cluster.nodes:
        for port in (port for port in node.ports if port not in refused):
            address = ip_address(port.host_address)
            local = "fib daddr type local" if address.is_unspecified else f"ip daddr {address}"
            protocol = _PROTOCOLS[port.protocol]
            target = f"{subnet.address(node.number)}:{port.node_port}"
            yield f"{local} {protocol} dport {port.host_port} dnat to {target}"


def for_host(
    bridge: str,
    subnet: Subnet,
    cluster: Cluster,
    name_server: str | None,
    refused: Container[PortMapping] = (),
) -> str:
    here, ours, theirs = subnet.address(0), f'iifname "{bridge}"', f'"{BRIDGE_PREFIX}*"'
    pods, services = _ranges(cluster.pod_ranges), _ranges(cluster.service_ranges)
    lent = [f"tcp dport {port} dnat to 127.0.0.1" for port in cluster.loopback_ports]
    if name_server:
        lent += [f"{protocol} dport 53 dnat to {name_server}" for protocol in ("udp", "tcp")]
    mappings = list(_port_mappings(subnet, cluster, refused))
    sides = ("saddr", "daddr")
    chains: dict[str, Iterable[str]] = {
        "filter prerouting -300": [
            # The bridge may carry loopback addresses, but only for the translations below.
            *(f"{ours} ip {side} {_LOOPBACK} drop" for side in sides),
            # With br_netfilter this machine would mix up the pods of clusters that share a range.
            *(f"{ours} ip {side} {network} notrack" for side in sides for network in pods),
        ],
        "nat prerouting -100": [
            *(f"{ours} ip daddr {here} {rule}" for rule in lent),
            *(f"ip daddr != {_LOOPBACK} {rule}" for rule in mappings),
        ],
        "nat output -100": mappings,
        # systemd-resolved answers only those who ask from loopback.
        "nat input 100": [f"{ours} ip daddr {_LOOPBACK} snat to 127.0.0.1"],
        "nat postrouting 100": [
            f'ip saddr {subnet.network(4)} oifname != "{bridge}" masquerade',
            f'oifname "{bridge}" ct status dnat ip saddr {{ {_LOOPBACK}, {subnet.network(4)} }} '
            "masquerade",
        ],
        "filter input 0": [f'ip daddr {here} iifname != "lo" iifname != {theirs} drop'],
        "filter forward 0": [
            "ct status dnat accept",
            *(f'{ours} oifname != "{bridge}" ip daddr {net} reject' for net in pods + services),
            f'oifname "{bridge}" iifname != {theirs} ct state != {{ established, related }} drop',
        ],
    }
    return table("ip", bridge, chains)


def for_node(subnet: Subnet, cluster: Cluster) -> str:
    def each(ranges: Iterable[str], rule: str) -> list[str]:
        return [
            rule.format(ip=protocol, range=network)
            for family, protocol in _FAMILIES.items()
            for network in _ranges(ranges, family)
            if cluster.default_cni
        ]

    # Before kube-proxy has started, a connection to a Service would hang, and go on hanging.
    untranslated = each(cluster.service_ranges, "{ip} daddr {range} reject")
    leaving = each(cluster.pod_ranges, "{ip} saddr {range} {ip} daddr != {range} masquerade")
    first, last = LOAD_BALANCER_NUMBERS[0], LOAD_BALANCER_NUMBERS[-1]
    unbalanced = [
        f'iifname "eth0" {ip} daddr {subnet.address(first, family)}-{subnet.address(last, family)}'
        " reject"
        for family, ip in _FAMILIES.items()
    ]
    chains: dict[str, Iterable[str]] = {
        "filter forward 10": untranslated + unbalanced,
        "filter output 10": untranslated,
        "nat postrouting 110": leaving,  # After kube-proxy and hostPorts.
    }
    return table("inet", "hangar", chains)


def _set(ranges: Iterable[str], family: int) -> str:
    return f"{{ {', '.join(found)} }}" if (found := _ranges(ranges, family)) else ""


def _isolating(isolation: Isolation, own: str, other: str) -> Iterator[str]:
    for family, ip in _FAMILIES.items():
        for allowed in isolation.allowed:
            pods, peers = _set(allowed.pods, family), _set(allowed.peers, family)
            low, high = allowed.ports
            protocol = allowed.protocol and _PROTOCOLS[allowed.protocol]
            ports = protocol and f"{protocol} dport {low}{f'-{high}' * (high != low)}"
            if pods and peers:
                yield f"{ip} {own} {pods} {ip} {other} {peers} {ports} accept"
        if isolated := _ranges(isolation.pods, family):
            # Through a Service, a pod's connection to itself leaves the pod.
            pairs = ", ".join(f"{one} . {one}" for one in (r.partition("/")[0] for r in isolated))
            yield f"{ip} saddr . {ip} daddr {{ {pairs} }} accept"
            yield f"{ip} {own} {_set(isolated, family)} drop"


def for_policy(policy: NodePolicy) -> str:
    if policy == NodePolicy():
        return deletion("inet", _POLICY_TABLE)
    # The kubelet's probes come from the node, which a policy cannot keep out.
    exempt = ["ct state established,related accept", "fib saddr type local accept"]
    # After Services are resolved and before sources are masqueraded. IPVS skips the forward hook.
    chains: dict[str, Iterable[str]] = {
        "filter postrouting 80 egress": [*exempt, *_isolating(policy.egress, "saddr", "daddr")],
        "filter postrouting 90 ingress": [*exempt, *_isolating(policy.ingress, "daddr", "saddr")],
    }
    return table("inet", _POLICY_TABLE, chains)
