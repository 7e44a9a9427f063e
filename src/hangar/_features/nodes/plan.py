"""A NodeSet's nodes: what the helper runs, and the objects that go with them in the tenant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import permutations
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from msgspec import structs

from hangar._api import names
from hangar._binaries.catalog import minor_of
from hangar._features.nodes import cni, containerd
from hangar._features.nodes.resource import (
    CONTROL_PLANE_LABEL,
    MAX_NODES,
    NUMBER_LABEL,
    NodeSetSpec,
    OneNode,
)
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import kubeadm
from hangar._features.tenant.plan.addons import MANAGED
from hangar._kube import merge, objects
from hangar._kube.objects import Object
from hangar._kube.planned import Planned, make
from hangar._local_cluster import Boot, Cluster, Mount, Node, PortMapping, Subnet, family_of
from hangar._pki import lineage
from hangar._pki.certificates import Identity
from hangar._support import flags, yamltext
from hangar._support.address import Address
from hangar._support.errors import invalid

LABELS_ANNOTATION = f"{names.HANGAR}/labels"
PROVISIONER = f"{names.HANGAR}/local"
HOST_NAME = "host.hangar.internal"
REGISTRY_NOTICE = "kube-public/local-registry-hosting"

_DROP_INS = "/etc/hangar/kubelet"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY")


def node_name(tenant_name: str, number: int) -> str:
    """As kind names its workers."""
    return f"{tenant_name[:54].rstrip('-')}-worker{number if number > 1 else ''}"


def _loopback_port(url: str) -> int | None:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.hostname in ("localhost", "127.0.0.1"):
            return parts.port or {"https": 443, "socks5": 1080}.get(parts.scheme, 80)
    except ValueError:
        raise invalid(
            "A proxy in spec.proxySecretName is not a URL. Correct the Secret."
        ) from None
    return None


def _with_host(url: str, address: Address) -> str:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    credentials, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{credentials}{at}{address}").geturl()


def _taint(text: str) -> Object:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "value": value, "effect": effect}


@dataclass(frozen=True)
class NodePlanner:
    tenant: TenantConfig
    spec: NodeSetSpec
    subnet: Subnet
    endpoint: Address
    ca_hash: str
    proxies: Mapping[str, str]
    ca: dict[str, bytes] = field(default_factory=dict)
    """What the CA's Secret holds."""
    image_cache: str = ""

    def name(self, number: int) -> str:
        return node_name(self.tenant.name, number)

    def possible(self) -> list[tuple[int, str]]:
        return [(number, self.name(number)) for number in range(1, MAX_NODES + 1)]

    def address(self, number: int) -> str:
        return self.subnet.address(number, self.tenant.service_networks[0].version)

    def identity(self, number: int) -> Identity:
        """The most that its kubelet's serving certificate may say."""
        name = self.name(number)
        hosts = frozenset({name, *(self.subnet.address(number, family) for family in (4, 6))})
        return Identity(f"system:node:{name}", ("system:nodes",), hosts)

    def node_object(self, number: int) -> Object:
        """Made ahead of the kubelet, which may not set every label, so that it has a pod range."""
        name = self.name(number)
        labels = dict(pair.partition("=")[::2] for pair in self._flag_items(number, "node-labels"))
        labels |= self.spec.template.labels | self._own(number).labels
        labels |= {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            NUMBER_LABEL: str(number),
        }
        if number == 1 and self.spec.control_plane_label:  # Manifests for kind select it.
            labels[CONTROL_PLANE_LABEL] = ""
        # So that a label that is no longer asked for makes a difference.
        annotations = {LABELS_ANNOTATION: ",".join(sorted(labels))}
        return objects.NODE.new(name, {"labels": labels, "annotations": annotations})

    def first_spec(self, number: int, pod_ranges: Sequence[str]) -> Object:
        """For a new Node: the kubelet's taints, and any ranges that its pods have already."""
        taints = self._kubelet_configuration(self._own(number)).get("registerWithTaints")
        if flagged := self._flag_items(number, "register-with-taints"):
            taints = [_taint(text) for text in flagged]
        spec = {"taints": taints} if taints else {}
        return spec | ({"podCIDR": pod_ranges[0], "podCIDRs": pod_ranges} if pod_ranges else {})

    def node(self, number: int, programs: dict[str, str], pod_ranges: Sequence[str]) -> Node:
        own = self._own(number)
        mounts = [*self.spec.template.mounts, *own.mounts]
        for outer, inner in permutations(mounts, 2):
            nested = PurePosixPath(inner.node_path).is_relative_to(outer.node_path)
            if nested and outer.propagation == "Bidirectional":
                raise invalid(
                    f"The mount at {inner.node_path} is under a Bidirectional one, and would "
                    "spread to this machine. Move it."
                )
        search = self.spec.network.dns_search
        config, registries = containerd.files(self.spec, self.subnet.address(0))
        kubelet = self._kubelet_configuration(own)
        first_ca = lineage.Record.of(self.ca).origin if self.ca else self.ca_hash
        boot = Boot(
            identity=f"{first_ca} {self.endpoint}",
            programs=programs,
            files={
                "/etc/containerd/config.toml": config,
                f"{_DROP_INS}/hangar.conf": yamltext.dump(kubelet),
            },
            kubelet_args=self._kubelet_args(number),
            mounts=tuple(Mount(**structs.asdict(mount)) for mount in mounts),
            env=self._environment(),
            dns_search=None if search is None else tuple(search),
            image_cache=self.image_cache,
        )
        routed = tuple(pod_ranges) * self.spec.network.default_cni
        return Node(
            name=self.name(number),
            number=number,
            boot=boot,
            files={"/etc/hosts": self._hosts()}
            | registries
            | (cni.files(routed) if routed else {}),
            pod_ranges=routed,
            ports=tuple(PortMapping(**structs.asdict(port)) for port in own.ports),
            requests_serving_certificate=kubelet.get("serverTLSBootstrap") is True
            and "false" not in self._flag_items(number, "rotate-server-certificates"),
        )

    def join_config(self, number: int, token: str) -> str:
        name = self.name(number)
        return kubeadm.join_configuration(self.tenant, self.endpoint, name, token, self.ca_hash)

    def cluster(self, nodes: Sequence[Node], own_images: Sequence[str], logs: str) -> Cluster:
        tenant, addons = self.tenant, self.tenant.spec.addons
        proxy = tenant.resource.status.addons.konnectivity
        agent_port = proxy.service.port if proxy and proxy.service else None
        proxy_ports = [_loopback_port(self.proxies.get(name, "")) for name in _PROXIES]
        has_dns = addons.core_dns and addons.kube_proxy and self.spec.network.default_cni
        name = f"kubernetes.default.svc.{tenant.spec.network_profile.cluster_domain}"
        return Cluster(
            log_directory=logs,
            api_ports=tuple(filter(None, (self.endpoint.port, agent_port))),
            pod_ranges=tuple(map(str, tenant.pod_networks)),
            service_ranges=tuple(map(str, tenant.service_networks)),
            nodes=tuple(nodes),
            default_cni=self.spec.network.default_cni,
            images=(*own_images, *(image.path for image in self.spec.images)),
            loopback_ports=tuple(sorted({*self.spec.registry_ports, *filter(None, proxy_ports)})),
            dns_check=(tenant.dns_addresses[0], name) if has_dns else None,
            trusted=lineage.trusted(self.ca).decode() if self.ca else "",
        )

    def check(self) -> None:
        ours = [self.subnet.network(4), self.subnet.network(6)]
        for network in (*self.tenant.pod_networks, *self.tenant.service_networks):
            if any(network.overlaps(own) for own in ours if own.version == network.version):
                raise invalid(
                    f"The tenant's range {network} overlaps the nodes' subnet. Choose another."
                )
        if len({family_of(self.endpoint.host), self.tenant.service_networks[0].version}) > 1:
            raise invalid(
                f"The tenant's address {self.endpoint.host} and its first Service range are not "
                "of one IP family, so pods could not reach the API. Change one of them."
            )

    def _own(self, number: int) -> OneNode:
        listed = self.spec.nodes
        return listed[number - 1] if number <= len(listed) else OneNode()

    def _flag_items(self, number: int, name: str) -> list[str]:
        return flags.items(self._kubelet_args(number), name)

    def _hosts(self) -> str:
        lines = ["127.0.0.1 localhost", "::1 localhost", f"{self.subnet.address(0)} {HOST_NAME}"]
        return "\n".join(
            [*lines, *(f"{self.address(n)} {name}" for n, name in self.possible()), ""]
        )

    def _environment(self) -> dict[str, str]:
        env = {}
        for name in _PROXIES:
            if url := self.proxies.get(name):
                port = _loopback_port(url)
                env[name] = _with_host(url, Address(self.subnet.address(0), port)) if port else url
        if env:
            direct = [
                self.proxies.get("NO_PROXY"),
                self.endpoint.host,
                HOST_NAME,
                *self.tenant.unproxied,
            ]
            env["NO_PROXY"] = ",".join(filter(None, direct))
        return env | {"KUBELET_CONFIG_DROPIN_DIR_ALPHA": "on"}  # For Kubernetes 1.29.

    def _kubelet_configuration(self, own: OneNode) -> Object:
        api_server_args = self.tenant.spec.control_plane.deployment.extra_args.api_server
        gates = flags.feature_gates(api_server_args)
        local: Object = {
            "cgroupDriver": "cgroupfs",
            "containerRuntimeEndpoint": kubeadm.CRI_SOCKET,
            "featureGates": gates,
            "failSwapOn": False,
            "nodeStatusUpdateFrequency": "1s",
            "resolvConf": "/etc/resolv.conf",
            "serverTLSBootstrap": gates.get("RotateKubeletServerCertificate", True),
            # The disk is this machine's, and a loaded image could not be pulled again.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": dict.fromkeys(
                ("nodefs.available", "nodefs.inodesFree", "imagefs.available"), "0%"
            ),
        }
        if minor_of(self.tenant.settled_version) >= 31:
            local["failCgroupV1"] = False
        layers = [local, self.spec.template.kubelet_configuration, own.kubelet_configuration]
        return reduce(
            merge.merged, filter(None, layers), kubeadm.kubelet_configuration(self.tenant)
        )

    def _kubelet_args(self, number: int) -> tuple[str, ...]:
        families = dict.fromkeys(network.version for network in self.tenant.service_networks)
        wiring = {
            "bootstrap-kubeconfig": "/etc/kubernetes/bootstrap-kubelet.conf",
            "kubeconfig": "/etc/kubernetes/kubelet.conf",
            "config": "/var/lib/kubelet/config.yaml",
            "config-dir": _DROP_INS,
            "hostname-override": self.name(number),
            "node-ip": ",".join(self.subnet.address(number, family) for family in families),
        }
        extra = [
            *self.spec.template.kubelet_extra_args,
            *self._own(number).kubelet_extra_args,
        ]
        merged = flags.merge(wiring, {}, extra)
        if merged.ignored:
            raise invalid(
                f"Only Hangar sets {', '.join(merged.ignored)} for a kubelet. "
                "Remove that from kubeletExtraArgs."
            )
        return merged.args


def storage_class() -> Planned:
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    fields = {"provisioner": PROVISIONER, "volumeBindingMode": "WaitForFirstConsumer"}
    return make(objects.STORAGE_CLASS, "standard", default, **fields)


def registry_notice(spec: NodeSetSpec) -> Planned:
    """Where Tilt and Skaffold look for a local registry."""
    if not spec.registry_ports:
        return []
    data = {
        "localRegistryHosting.v1": yamltext.dump({"host": f"localhost:{spec.registry_ports[0]}"})
    }
    return make(objects.CONFIG_MAP, REGISTRY_NOTICE, {"labels": MANAGED}, data=data)
