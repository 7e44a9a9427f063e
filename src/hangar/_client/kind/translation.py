"""From one of kind's files to the specs of a tenant and its NodeSet."""

import ipaddress
import os
import re
import socket
from pathlib import Path
from typing import Any, get_args

import msgspec

from hangar._api.tenant_spec import DEFAULT_ADMISSION, OptionalAdmission
from hangar._binaries import catalog, defaults
from hangar._binaries.cache import Cache
from hangar._client.kind import patches, paths, schema
from hangar._client.kind.patches import CLUSTER, COMPONENTS, INIT, JOIN, KUBELET, Patches
from hangar._client.kind.schema import Node, PortMapping, Volume, text_of
from hangar._features.nodes.resource import MAX_NODES
from hangar._helper import needs
from hangar._kube.objects import Object, dig, pruned
from hangar._support import flags, ports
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


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _tenant_name(name: str) -> str:
    """kind's names may have dots, and begin with a digit."""
    if re.fullmatch(r"[a-z0-9.-]+", name):
        name = name.replace(".", "-").strip("-")
        return name if name[:1].isalpha() else f"kind-{name}"
    return name


class Translation:
    def __init__(self, argument: str, kubernetes_version: str | None = None) -> None:
        self.source, self._cluster = schema.read(argument)
        self.name_in_file = text_of(self._cluster.name)
        self.name = _tenant_name(self.name_in_file)
        self.unhonoured: list[str] = []
        self.random_ports: set[int] = set()
        self._entries = list(enumerate(self._cluster.nodes or [Node()]))
        self._control_planes = [(i, n) for i, n in self._entries if n.role != "worker"]
        workers = [(i, n) for i, n in self._entries if n.role == "worker"]
        if not self._control_planes or len(workers) > MAX_NODES:
            raise BadInput(
                f"{self.source}: nodes needs at least one control-plane, and at most "
                f"{MAX_NODES} workers. Correct it."
            )
        self._first = self._control_planes[0][0]
        self.options: Object = {
            "kubernetes_version": self._version(),
            "replicas": len(self._control_planes),
            "nodes": len(workers) or 1,
        }
        """As if given to `create`."""
        version = kubernetes_version or self.options["kubernetes_version"]
        self._read_patches(version or defaults.choose_kubernetes(Cache.from_environment()))
        self._configuration = self._patched(CLUSTER, self._first, self._cluster_configuration())
        self.tenant = self._tenant()
        groups = [[worker] for worker in workers] or [[]]
        groups[0] = self._control_planes + groups[0]
        self.node_set = self._node_set([self._node(group) for group in groups])
        for place in (self._shared, *self._own.values()):
            self.unhonoured += place.unhonoured
        self.unhonoured = list(dict.fromkeys(self.unhonoured))

    def _read_patches(self, version: str) -> None:
        minor = catalog.order(catalog.parse_version(version, catalog.KUBERNETES))[1]
        kubeadm = patches.kubeadm_version(minor)
        self._shared = Patches(self._cluster, self.source, "", kubeadm)
        self._own = {i: Patches(n, self.source, f"nodes[{i}].", kubeadm) for i, n in self._entries}
        # kubeadm initialises the first control plane, whose settings the others get as they join.
        for number, own in self._own.items():
            unread = {JOIN} if number == self._first else {CLUSTER, INIT, KUBELET}
            self.unhonoured += [
                f"the {kind} of nodes[{number}], which kubeadm does not read on that node"
                for kind in sorted(own.kinds & unread)
            ]

    def _patched(self, kind: str, number: int, document: Object) -> Object:
        return self._own[number].applied_to(kind, self._shared.applied_to(kind, document))

    def _cluster_configuration(self) -> Object:
        """What kind makes of the file's other fields, and patches can thus replace."""
        cluster, networking = self._cluster, self._cluster.networking
        gates = {"feature-gates": _joined(cluster.feature_gates)}
        pods, services = _RANGES[networking.ip_family or "ipv4"]
        return {component: {"extraArgs": gates} for component in COMPONENTS} | {
            "apiServer": {
                "certSANs": ["localhost", "127.0.0.1"],
                "extraArgs": gates | {"runtime-config": _joined(cluster.runtime_config)},
            },
            "networking": {
                "podSubnet": networking.pod_subnet or pods,
                "serviceSubnet": networking.service_subnet or services,
            },
        }

    def _setting(self, path: str, shape: Any, default: object) -> Any:
        try:
            return msgspec.convert(dig(self._configuration, path, default), shape)
        except msgspec.ValidationError as error:
            raise BadInput(f"{self.source}: {CLUSTER}.{path}: {error}. Correct it.") from error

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

    def _flags(self, component: str) -> list[tuple[str, str]]:
        """With the paths of this machine."""
        given = self._setting(f"{component}.extraVolumes", list[Volume], [])
        by_name = {volume.name or volume.mount_path: volume for volume in given}
        volumes = {volume.mount_path: volume.host_path for volume in by_name.values()}
        mounts = {m.container_path: m.host_path for m in self._control_planes[0][1].extra_mounts}
        where, found = f"{self.source}: {CLUSTER}.{component}.extraArgs", []
        for name, value in patches.arguments(
            dig(self._configuration, f"{component}.extraArgs"), where
        ):
            try:
                found.append((name, paths.on_host(name, value, volumes, mounts, self.source)))
            except paths.NotMounted:
                is_log = name == "audit-log-path"
                found += [(name, "-")] * is_log
                hint = "; see `hangar logs` instead" * is_log
                self.unhonoured.append(f"--{name}, whose path is in no mount{hint}")
        return found

    def _tenant(self) -> Object:
        extra_args: dict[str, list[str]] = {}
        plugins: list[str] = []
        kubelet: Object = {}
        for component in COMPONENTS:
            for name, value in self._flags(component):
                match component, name:
                    case "apiServer", "enable-admission-plugins":
                        plugins += _listed(value)
                    case "apiServer", "kubelet-preferred-address-types":
                        kubelet = {"preferredAddressTypes": _listed(value)}
                    case _:
                        extra_args.setdefault(component, []).append(f"--{name}={value}")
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
            "kubernetes": pruned(
                {"admissionControllers": plugins and admission, "kubelet": kubelet}
            ),
            "networkProfile": self._network_profile(),
            "addons": {"coreDNS": {}} | ({"kubeProxy": {}} if proxied else {}),
        }

    def _network_profile(self) -> Object:
        networking = self._cluster.networking
        hosts = map(text_of, self._setting("apiServer.certSANs", list[schema.Scalar], []))
        profile: Object = {
            # Every tenant's certificate has the first two.
            "certSANs": [*dict.fromkeys(["localhost", "127.0.0.1", *hosts])][2:],
            "clusterDomain": self._setting("networking.dnsDomain", str, ""),
        }
        for name, usual in zip(("pod", "service"), _RANGES["ipv4"], strict=True):
            text = self._setting(f"networking.{name}Subnet", str, usual)
            ranges = [part.strip() for part in text.split(",")]
            profile |= {f"{name}Cidr": ranges[0], f"{name}Cidrs": ranges[1:] and ranges}
        address, port = networking.api_server_address, networking.api_server_port
        if address in ("0.0.0.0", "::"):
            self.unhonoured.append("networking.apiServerAddress, which has to be one address")
            address = ""
        if address or port > 0:
            if port <= 0:
                self.random_ports.add(port := ports.allocate(()))
            profile |= {"address": address or "127.0.0.1", "port": port}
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
        if (host_port := mapping.host_port) <= 0:
            self.random_ports.add(host_port := _any_port(protocol))
        return [
            {
                "hostAddress": address,
                "hostPort": host_port,
                "nodePort": mapping.container_port,
                "protocol": protocol,
            }
        ]

    def _kubelet_flags(self, number: int, node: Node) -> dict[str, str]:
        kind = INIT if number == self._first else JOIN
        given = {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": _joined(node.labels)}}}
        found = dig(self._patched(kind, number, given), "nodeRegistration.kubeletExtraArgs")
        return dict(patches.arguments(found, f"{self.source}: {kind}'s kubeletExtraArgs"))

    def _kubelet_configuration(self) -> Object:
        given = {"featureGates": self._cluster.feature_gates, "evictionHard": {}}
        configuration = self._patched(KUBELET, self._first, given)
        # Kubelets get the API server's gates anyway, which a patch or an option may change.
        ours = flags.feature_gates(dig(self.tenant, "controlPlane.deployment.extraArgs.apiServer"))
        if isinstance(gates := configuration.get("featureGates"), dict):
            configuration["featureGates"] = {g: on for g, on in gates.items() if ours.get(g) != on}
        return {name: value for name, value in configuration.items() if value != {}}

    def _node(self, entries: list[tuple[int, Node]]) -> Object:
        """One node, with the settings of all these entries."""
        labels: dict[str, str] = {}
        arguments: dict[str, str] = {}
        mounts: dict[str, Object] = {}
        mapped = []
        for number, node in entries:
            arguments |= self._kubelet_flags(number, node)
            pairs = _listed(arguments.pop("node-labels", ""))
            labels |= dict(pair.partition("=")[::2] for pair in pairs)
            for index, mount in enumerate(node.extra_mounts):
                if mount.selinux_relabel:
                    self.unhonoured.append(f"nodes[{number}].extraMounts[{index}].selinuxRelabel")
                at, origin = os.path.normpath(mount.container_path), Path(mount.host_path)
                if at in mounts and mounts[at]["hostPath"] != str(origin.absolute()):
                    self.unhonoured.append(
                        f"the mount of {mounts[at]['hostPath']} at {at}, as the first node also "
                        f"stands for nodes[{number}], which has another there"
                    )
                mounts[at] = {
                    "hostPath": str(origin.absolute()),
                    "nodePath": mount.container_path,
                    "readOnly": mount.read_only,
                    "propagation": mount.propagation or "None",
                }
            for index, mapping in enumerate(node.extra_port_mappings):
                mapped += self._port(mapping, f"nodes[{number}].extraPortMappings[{index}]")
        return pruned(
            {
                "labels": labels,
                "mounts": list(mounts.values()),
                "ports": mapped,
                "kubeletExtraArgs": [f"--{name}={value}" for name, value in arguments.items()],
            }
        )

    def _node_set(self, nodes: list[Object]) -> Object:
        cluster, networking = self._cluster, self._cluster.networking
        mode = networking.kube_proxy_mode
        if mode == "ipvs" and not (needs.has_ipvs() and needs.program("ipset")):
            self.unhonoured.append(
                "networking.kubeProxyMode ipvs, which needs IPVS and ipset; iptables is used"
            )
            mode = "iptables"
        network: Object = {
            "defaultCNI": not networking.disable_default_cni,
            "kubeProxyMode": mode if mode in ("ipvs", "nftables") else "iptables",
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
                "template": pruned({"kubeletConfiguration": self._kubelet_configuration()}),
                "nodes": nodes if any(nodes) else [],
                "network": network,
                "containerd": pruned(
                    {"patches": cluster.containerd_config_patches, "jsonPatches": json_patches}
                ),
                "registryPorts": sorted(set(map(int, mirrors))),
            }
        )
