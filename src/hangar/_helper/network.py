"""One cluster's bridge on this machine, and its nodes' links to it."""

import ipaddress
import json
import re
import shlex
import socket
from pathlib import Path

from hangar._helper import commands, forwarding, linux, needs, rules, subnets
from hangar._local_cluster import Cluster, PortMapping, Subnet, family_of
from hangar._support.errors import HangarError

_SOCKET_KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}
_ROUTE_PROTOCOL = "104"
"""Tells our routes from those of others, such as another CNI."""


def resolver_setting(name: str) -> list[str]:
    path = Path("/etc/resolv.conf")
    lines = path.read_text(errors="replace") if path.exists() else ""
    return " ".join(re.findall(rf"^{name}\s+([^#;\n]*)", lines, re.MULTILINE)).split()


def _exists(interface: str) -> bool:
    return any(name == interface for _, name in socket.if_nameindex())


def _set(settings: dict[str, str]) -> None:
    for name, value in settings.items():
        Path("/proc/sys/net", name).write_text(value)


def _set_routes(
    wanted: dict[str, str], interface: str, families: list[int], pid: int | None = None
) -> None:
    ours = f"dev {interface} proto {_ROUTE_PROTOCOL}"
    lines = [f"route replace {to} via {via} {ours}" for to, via in wanted.items()]
    for family in families:
        listing = ("ip", "-json", f"-{family}", "route", "show", *ours.split())
        present = json.loads(commands.run(*listing, network_of=pid) or "[]")
        lines += [f"route delete {r['dst']} {ours}" for r in present if r["dst"] not in wanted]
    commands.ip(lines, pid)


def _occupy(port: PortMapping) -> socket.socket:
    with socket.socket(type=_SOCKET_KINDS[port.protocol]) as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port.protocol == "TCP")
        held.bind((port.host_address, port.host_port))
        if port.protocol == "TCP":
            held.listen(0)
        return held.dup()


class Network:
    def __init__(self, cluster_id: str, subnet: Subnet) -> None:
        self.subnet = subnet
        self._short_id = cluster_id[:8]
        self._bridge = rules.BRIDGE_PREFIX + self._short_id
        self._held: dict[PortMapping, socket.socket] = {}

    def ensure(self, cluster: Cluster) -> str | None:
        """Also mends what others have changed. Says so if a port cannot be mapped."""
        servers = resolver_setting("nameserver")
        server = next((text for text in servers if re.fullmatch(r"[0-9.]+", text)), None)
        with forwarding.among_homes():
            self._check_subnet()
            refused = self._hold([port for node in cluster.nodes for port in node.ports])
            ruleset = rules.for_host(self._bridge, self.subnet, cluster, server, refused)
            commands.run("nft", "-f", "-", text=ruleset)
            self._ensure_bridge(cluster)
            self._open_firewall(self._exceptions(cluster))
            forwarding.update()
        return next(iter(refused.values()), None)

    def remove(self) -> None:
        self._hold([])
        with forwarding.among_homes():
            if _exists(self._bridge):
                commands.ip([f"link delete {self._bridge}"])
            commands.run("nft", "-f", "-", text=rules.deletion("ip", self._bridge))
            self._open_firewall([])
            forwarding.update()

    def connect(self, number: int, pid: int, cluster: Cluster) -> None:
        link = self._link(number)
        peer = f"peer name eth0 address {self._hardware_address(number)} netns {pid}"
        commands.ip([f"link add {link} up master {self._bridge} type veth {peer}"])
        with linux.network_of(pid):
            _set({"ipv4/ip_forward": "1"})
            if 6 in cluster.families:
                _set({"ipv6/conf/all/forwarding": "1", "ipv6/conf/default/accept_dad": "0"})
        lines = ["link set lo up", "link set eth0 up"]
        for family in cluster.families:
            lines.append(self._assignment(number, family, "eth0"))
            lines.append(f"route add default via {self.subnet.address(0, family)}")
        commands.ip(lines, pid)

    def disconnect(self, number: int) -> None:
        """The kernel would, with the node's namespace, but later."""
        try:
            commands.ip([f"link delete {self._link(number)}"])
        except HangarError:
            if _exists(self._link(number)):
                raise

    def route(self, number: int, pid: int, cluster: Cluster) -> None:
        """Bring a node's ways to other nodes' pods, and out, up to date."""
        wanted = {
            str(ipaddress.ip_network(pods)): self.subnet.address(node.number, family_of(pods))
            for node in cluster.nodes
            for pods in node.pod_ranges
            if node.number != number
        }
        _set_routes(wanted, "eth0", cluster.families, pid)
        commands.run("nft", "-f", "-", text=rules.for_node(self.subnet, cluster), network_of=pid)

    def route_load_balancers(self, numbers: dict[str, int], cluster: Cluster) -> None:
        """Each address leads to the node of that number, whose kube-proxy takes it from there."""
        wanted = {
            str(ipaddress.ip_address(to)): self.subnet.address(number, family_of(to))
            for to, number in numbers.items()
        }
        _set_routes(wanted, self._bridge, cluster.families)

    def _link(self, number: int) -> str:
        return f"hg{self._short_id}-{number}"

    def _hardware_address(self, number: int) -> str:
        """The same at each start, so that nobody's ARP cache goes stale."""
        return (b"\x02\x68" + ipaddress.ip_address(self.subnet.address(number)).packed).hex(":")

    def _assignment(self, number: int, family: int, interface: str) -> str:
        at_once = " nodad" * (family == 6)
        return f"address replace {self.subnet.interface(number, family)} dev {interface}{at_once}"

    def _ensure_bridge(self, cluster: Cluster) -> None:
        bridge = self._bridge
        if not _exists(bridge):
            commands.ip([f"link add {bridge} address {self._hardware_address(0)} type bridge"])
        _set({f"ipv4/conf/{bridge}/{name}": "1" for name in ("forwarding", "route_localnet")})
        if Path("/proc/sys/net/ipv6").exists():
            disabled = str(int(6 not in cluster.families))
            _set(
                {
                    f"ipv6/conf/{bridge}/accept_ra": "0",
                    f"ipv6/conf/{bridge}/disable_ipv6": disabled,
                }
            )
        assignments = [self._assignment(0, family, bridge) for family in cluster.families]
        links = [self._link(node.number) for node in cluster.nodes]
        members = [f"link set {link} master {bridge}" for link in links if _exists(link)]
        commands.ip([f"link set {bridge} up", *assignments, *members])

    def _check_subnet(self) -> None:
        """A wider route, such as a VPN's, only loses these addresses while the nodes run."""
        routed = subnets.routed(but=self._bridge)
        rivals = {network: use for network, use in routed.items() if network.prefixlen >= 24}
        if use := subnets.clash(ipaddress.IPv4Network(self.subnet.cidr), rivals):
            raise HangarError(
                f"The nodes' subnet {self.subnet.cidr} now overlaps {use}. Remove that route"
            )

    def _hold(self, mappings: list[PortMapping]) -> dict[PortMapping, str]:
        """Nothing accepts on a mapped port. Holding it shows that it is free, and keeps it so."""
        for port in self._held.keys() - mappings:
            self._held.pop(port).close()
        refused = {}
        for port in mappings:
            if port not in self._held and port.protocol in _SOCKET_KINDS:
                try:
                    self._held[port] = _occupy(port)
                except OSError as error:
                    refused[port] = (
                        f"Cannot map {port.host_address}:{port.host_port} ({port.protocol}): "
                        f"{str(error.strerror).lower()}. Free it, or map another port"
                    )
        return refused

    def _exceptions(self, cluster: Cluster) -> list[str]:
        """As iptables-save prints them."""
        return [
            f"FORWARD -i {self._bridge} -j ACCEPT",
            f"FORWARD -o {self._bridge} -j ACCEPT",
            *(
                f"INPUT -i {self._bridge} -p tcp -m tcp --dport {port} -j ACCEPT"
                for port in cluster.api_ports
            ),
            f"INPUT -i {self._bridge} -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT",
        ]

    def _open_firewall(self, exceptions: list[str]) -> None:
        """Docker and ufw drop forwarded packets in iptables, which our own table cannot undo."""
        for program in filter(needs.program, ("iptables", "ip6tables")):
            saved = commands.run(f"{program}-save")
            present = re.findall(rf"^-A (\w+ -[io] {self._bridge} .*)", saved, re.MULTILINE)
            wanted = exceptions if "*filter" in saved else []  # Making that table would leave it.
            for rule in set(present) ^ set(wanted):
                commands.run(
                    program, "--wait", "-I" if rule in wanted else "-D", *shlex.split(rule)
                )
