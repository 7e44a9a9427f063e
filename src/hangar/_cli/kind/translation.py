"""From one of kind's files to the specs of a tenant and its NodeSet."""

import ipaddress
import re
import socket
from pathlib import Path
from typing import get_args

from hangar._api import names
from hangar._api.tenant import DEFAULT_ADMISSION, OptionalAdmission
from hangar._cli.kind import patches, schema
from hangar._cli.kind.patches import COMPONENTS, Patches
from hangar._cli.kind.schema import Node, PortMapping, text_of
from hangar._kube.merge import merged
from hangar._kube.objects import Object, pruned
from hangar._support import ports
from hangar._support.errors import BadInput

_RANGES = {
    "ipv4": ("10.244.0.0/16", "10.96.0.0/16"),
    "ipv6": ("fd00:10:244::/56", "fd00:10:96::/112"),
    "dual": ("10.244.0.0/16,fd00:10:244::/56", "10.96.0.0/16,fd00:10:96::/112"),
}


def _joined(pairs: Object) -> str | None:
    return ",".join(f"{name}={text_of(value)}" for name, value in pairs.items()) or None


def _any_port(protocol: str) -> int:
    with socket.socket(
        type=socket.SOCK_DGRAM if protocol == "UDP" else socket.SOCK_STREAM
    ) as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Translation:
    def __init__(self, argument: str) -> None:
        self.source, self._cluster = schema.read(argument)
        self.name = self._cluster.name
        self.unhonoured: list[str] = []
        self._entries = list(enumerate(self._cluster.nodes or [Node()]))
        self._control_planes = [(i, n) for i, n in self._entries if n.role == "control-plane"]
        workers = [(i, n) for i, n in self._entries if n.role == "worker"]
        if not self._control_planes or len(workers) > names.MAX_NODES:
            raise BadInput(
                f"{self.source}: nodes needs at least one control-plane, and at most "
                f"{names.MAX_NODES} workers. Correct it."
            )
        self._shared = Patches.of(self._cluster, self.source, "")
        self._own = {i: Patches.of(node, self.source, f"nodes[{i}].") for i, node in self._entries}
        self._all_patches = [self._shared, *self._own.values()]
        self.unhonoured += [place for patch in self._all_patches for place in patch.unhonoured]

        self.options: Object = {
            "kubernetes_version": self._version(),
            "replicas": len(self._control_planes),
            "nodes": len(workers) or 1,
            "feature_gates": _joined(self._cluster.feature_gates),
            "runtime_config": _joined(self._cluster.runtime_config),
        }
        """As if given to `create`."""
        self.tenant = self._tenant()
        groups = [[worker] for worker in workers] or [[]]
        groups[0] = self._control_planes + groups[0]
        self.node_set = self._node_set([self._node(group) for group in groups])

    def _version(self) -> str | None:
        versions: list[str] = []
        for number, node in self._entries:
            tag = re.search(r":v?(1\.\d+\.\d+)[^/]*$", node.image.partition("@")[0])
            if node.image and not (tag and "kindest" in node.image):
                self.unhonoured.append(
                    f"nodes[{number}].image, {'but for' if tag else 'nor has it'} a version"
                )
            if tag and versions and tag[1] != versions[0]:
                self.unhonoured.append(f"nodes[{number}].image, as every node runs v{versions[0]}")
            versions += [tag[1]] if tag else []
        return next(iter(versions), None)

    def _on_host(self, name: str, value: str) -> str:
        """A flag's path in a control-plane node is a path on this machine here."""
        for _, node in self._control_planes:
            for mount in node.extra_mounts:
                if Path(value).is_relative_to(mount.container_path):
                    return str(
                        Path(mount.host_path).absolute()
                        / Path(value).relative_to(mount.container_path)
                    )
        if value.startswith("/") and name == "audit-log-path":
            self.unhonoured.append(f"--{name}, which is in no mount; see `hangar logs` instead")
            return "-"
        if value.startswith("/"):
            self.unhonoured.append(f"--{name} as a path in a node; it is one on this machine")
        return value

    def _tenant(self) -> Object:
        extra_args: dict[str, list[str]] = {}
        plugins: list[str] = []
        for component in COMPONENTS:
            for name, value in dict.fromkeys(
                f for p in self._all_patches for f in p.flags.get(component, [])
            ):
                if (component, name) == ("apiServer", "enable-admission-plugins"):
                    plugins += filter(None, map(str.strip, value.split(",")))
                else:
                    extra_args.setdefault(component, []).append(
                        f"--{name}={self._on_host(name, value)}"
                    )
        known = (*DEFAULT_ADMISSION, *get_args(OptionalAdmission))
        self.unhonoured += [
            f"the admission plugin {name}" for name in plugins if name not in known
        ]
        admission = list(
            dict.fromkeys([*DEFAULT_ADMISSION, *(name for name in plugins if name in known)])
        )
        proxied = self._cluster.networking.kube_proxy_mode != "none"
        return {
            "controlPlane": {"deployment": pruned({"extraArgs": extra_args})},
            "kubernetes": pruned({"admissionControllers": plugins and admission}),
            "networkProfile": self._network_profile(),
            "addons": {"coreDNS": {}} | ({"kubeProxy": {}} if proxied else {}),
        }

    def _network_profile(self) -> Object:
        networking = self._cluster.networking
        pods, services = _RANGES[networking.ip_family]
        profile: Object = {
            "certSANs": list(dict.fromkeys(n for p in self._all_patches for n in p.cert_sans)),
            "clusterDomain": next((p.dns_domain for p in self._all_patches if p.dns_domain), None),
        }
        for name, text in (
            ("pod", networking.pod_subnet or pods),
            ("service", networking.service_subnet or services),
        ):
            ranges = [part.strip() for part in text.split(",")]
            profile |= {f"{name}Cidr": ranges[0], f"{name}Cidrs": ranges[1:] and ranges}
        address, port = networking.api_server_address, networking.api_server_port
        if address in ("0.0.0.0", "::"):
            self.unhonoured.append("networking.apiServerAddress, which has to be one address")
            address = ""
        if address or port > 0:
            profile |= {
                "address": address or "127.0.0.1",
                "port": port if port > 0 else ports.allocate(()),
            }
        return pruned(profile)

    def _port(self, mapping: PortMapping, place: str) -> list[Object]:
        protocol, address = mapping.protocol.upper() or "TCP", mapping.listen_address or "0.0.0.0"
        if ":" in address or self._cluster.networking.ip_family == "ipv6":
            self.unhonoured.append(f"{place}, as ports are mapped for IPv4 alone")
            return []
        try:
            ipaddress.IPv4Address(address)
        except ValueError:
            raise BadInput(
                f"{self.source}: {place}.listenAddress is not an IP address. Correct it."
            ) from None
        host_port = mapping.host_port if mapping.host_port > 0 else _any_port(protocol)
        return [
            {
                "hostAddress": address,
                "hostPort": host_port,
                "nodePort": mapping.container_port,
                "protocol": protocol,
            }
        ]

    def _node(self, entries: list[tuple[int, Node]]) -> Object:
        """One node, with the settings of all these entries."""
        labels: dict[str, str] = {}
        configuration: Object = {}
        mounts, mapped, arguments = {}, [], []
        for number, node in entries:
            labels |= {name: text_of(value) for name, value in node.labels.items()}
            for index, mount in enumerate(node.extra_mounts):
                if mount.selinux_relabel:
                    self.unhonoured.append(f"nodes[{number}].extraMounts[{index}].selinuxRelabel")
                mounts[mount.container_path] = {
                    "hostPath": str(Path(mount.host_path).absolute()),
                    "nodePath": mount.container_path,
                    "readOnly": mount.read_only,
                    "propagation": mount.propagation or "None",
                }
            for index, mapping in enumerate(node.extra_port_mappings):
                mapped += self._port(mapping, f"nodes[{number}].extraPortMappings[{index}]")
            # As in kind, the first control plane is initialised, and every other node joins.
            kind = (
                "InitConfiguration"
                if number == self._control_planes[0][0]
                else "JoinConfiguration"
            )
            for name, value in (
                *self._shared.flags.get(kind, []),
                *self._own[number].flags.get(kind, []),
            ):
                if name == "node-labels":
                    labels |= {
                        k: v
                        for k, _, v in (pair.strip().partition("=") for pair in value.split(","))
                        if k
                    }
                else:
                    arguments.append(f"--{name}={value}")
            configuration = merged(configuration, self._own[number].kubelet)
        return pruned(
            {
                "labels": labels,
                "mounts": list(mounts.values()),
                "ports": mapped,
                "kubeletExtraArgs": list(dict.fromkeys(arguments)),
                "kubeletConfiguration": configuration,
            }
        )

    def _node_set(self, nodes: list[Object]) -> Object:
        cluster, networking = self._cluster, self._cluster.networking
        if networking.kube_proxy_mode == "ipvs":
            self.unhonoured.append("networking.kubeProxyMode ipvs; iptables is used")
        network: Object = {
            "defaultCNI": not networking.disable_default_cni,
            "kubeProxyMode": "nftables"
            if networking.kube_proxy_mode == "nftables"
            else "iptables",
        }
        if networking.dns_search is not None:
            network["dnsSearch"] = networking.dns_search
        json_patches = [
            step
            for number, text in enumerate(cluster.containerd_json_patches)
            for step in patches.steps(
                text, f"{self.source}: containerdConfigPatchesJSON6902[{number}]"
            )
        ]
        # kind's recipe leads such a mirror to a container's name, which only Docker resolves.
        mirrors = re.findall(
            r'mirrors\."localhost:(\d{1,5})"', "".join(cluster.containerd_config_patches)
        )
        return pruned(
            {
                "template": pruned({"kubeletConfiguration": self._shared.kubelet}),
                "nodes": nodes if any(nodes) else [],
                "network": network,
                "containerd": pruned(
                    {"patches": cluster.containerd_config_patches, "jsonPatches": json_patches}
                ),
                "registryPorts": sorted(set(map(int, mirrors))),
            }
        )
