"""A TenantControlPlane with its defaults worked out, and the checks that CEL cannot make."""

import ipaddress
from dataclasses import dataclass
from typing import NamedTuple, Self

from hangar._api.network import POD_CIDR, SERVICE_CIDR
from hangar._api.tenant import KEY_ALGORITHM_ANNOTATION, Tenant
from hangar._api.tenant_spec import TenantSpec
from hangar._binaries.catalog import minor_of
from hangar._features.audit.resource import RECORD_ANNOTATION
from hangar._features.simulated_nodes.resource import SIMULATED_ANNOTATIONS
from hangar._local_cluster import Subnet
from hangar._pki import keys
from hangar._support.address import Address, Network
from hangar._support.errors import invalid
from hangar._workload import Exposure


def workload_annotations(tenant: Tenant) -> dict[str, str]:
    """They are as good as spec, but a change to them makes no new generation."""
    known = (RECORD_ANNOTATION, *SIMULATED_ANNOTATIONS.values())
    return {name: value for name, value in tenant.annotations.items() if name in known}


class LocalNodes(NamedTuple):
    """What a tenant's NodeSet means for its control plane."""

    cluster_id: str
    subnet: Subnet
    replicas: int
    kube_proxy_mode: str
    coredns: str


@dataclass(frozen=True)
class TenantConfig:
    resource: Tenant
    replicas: int
    key_algorithm: str | None
    service_networks: list[Network]
    pod_networks: list[Network]
    settled_version: str
    """What nodes and kube-proxy run: they follow once the control plane has been upgraded."""
    local_nodes: LocalNodes | None

    @classmethod
    def of(cls, resource: Tenant, nodes: LocalNodes | None = None, stopped: bool = False) -> Self:
        spec, profile = resource.spec, resource.spec.network_profile
        if not spec.kubernetes.version:
            raise invalid("It has no spec. Add spec.controlPlane and spec.kubernetes.")
        services = profile.service_cidrs or [profile.service_cidr or SERVICE_CIDR]
        pods = profile.pod_cidrs or [profile.pod_cidr or POD_CIDR]
        # So that Kamaji can read the keys, should it get the tenant back.
        kamajis = "RSA-2048" if resource.is_adopted else None
        tenant = cls(
            resource=resource,
            replicas=0 if stopped else resource.deployment.replicas,
            key_algorithm=resource.annotations.get(KEY_ALGORITHM_ANNOTATION, kamajis),
            service_networks=[ipaddress.ip_network(cidr, strict=False) for cidr in services],
            pod_networks=[ipaddress.ip_network(cidr, strict=False) for cidr in pods],
            settled_version=resource.installed_version or spec.kubernetes.version.lstrip("v"),
            local_nodes=nodes,
        )
        tenant._check_network()
        tenant._check_upgrade(resource.status.kubernetes_resources.version.version)
        if tenant.key_algorithm not in (None, *keys.ALGORITHMS):
            raise invalid(
                f"The annotation {KEY_ALGORITHM_ANNOTATION} is {tenant.key_algorithm!r}. "
                f"Choose from {', '.join(keys.ALGORITHMS)}."
            )
        return tenant

    @property
    def key(self) -> str:
        return self.resource.key

    @property
    def spec(self) -> TenantSpec:
        return self.resource.spec

    @property
    def namespace(self) -> str:
        return self.resource.namespace

    @property
    def name(self) -> str:
        return self.resource.name

    @property
    def version(self) -> str:
        return self.resource.version

    @property
    def service_ranges(self) -> str:
        return ",".join(map(str, self.service_networks))

    @property
    def pod_ranges(self) -> str:
        return ",".join(map(str, self.pod_networks))

    @property
    def requested_address(self) -> Address | None:
        profile = self.spec.network_profile
        if not profile.address:
            return None
        return Address(str(ipaddress.ip_address(profile.address)), profile.port)

    @property
    def dns_addresses(self) -> list[str]:
        return self.spec.network_profile.dns_service_ips or [
            str(network[10 if network.version == 4 else 0x10]) for network in self.service_networks
        ]

    def advertised(self, exposure: Exposure) -> Address:
        """The address that nodes and admin.conf use."""
        return exposure.routed or self.unrouted(exposure)

    def unrouted(self, exposure: Exposure) -> Address:
        """The same, for what cannot go through an Ingress or a Gateway."""
        host = self.spec.network_profile.advertise_address or exposure.address.host
        return Address(host, exposure.address.port)

    def for_pods(self, exposure: Exposure) -> Address | None:
        """What the `kubernetes` Service leads to. Unknown while a name does not resolve."""
        own = exposure.ip if exposure.ip == exposure.address.host else exposure.resolved
        host = self.spec.network_profile.advertise_address or own
        return self.for_nodes(Address(host, exposure.address.port)) if host else None

    def for_nodes(self, advertised: Address) -> Address:
        """Local nodes have a loopback of their own, so they get our address on their subnet."""
        if not (self.local_nodes and ipaddress.ip_address(advertised.host).is_loopback):
            return advertised
        host = self.local_nodes.subnet.address(0, self.service_networks[0].version)
        return Address(host, advertised.port)

    @property
    def unproxied(self) -> list[str]:
        """What must not be asked of an HTTP proxy, for NO_PROXY."""
        subnets = [self.local_nodes.subnet.network(f) for f in (4, 6)] if self.local_nodes else []
        networks = [*subnets, *self.service_networks, *self.pod_networks]
        return [*map(str, networks), ".svc", f".{self.spec.network_profile.cluster_domain}"]

    def _check_network(self) -> None:
        profile = self.spec.network_profile
        try:
            usable = not (profile.address and ipaddress.ip_address(profile.address).is_unspecified)
        except ValueError:
            usable = False
        if not usable or "%" in (profile.address or ""):
            raise invalid(
                f"spec.networkProfile.address is {profile.address!r}, which is not one IP "
                "address. Give the address that clients dial, and put names in certSANs."
            )
        for network in self.service_networks:
            if network.num_addresses < 32:
                raise invalid(
                    f"The service range {network} has fewer than 32 addresses. Widen it."
                )
        for address in profile.dns_service_ips or []:
            if not any(ipaddress.ip_address(address) in net for net in self.service_networks):
                raise invalid(
                    f"spec.networkProfile.dnsServiceIPs has {address}, which is outside the "
                    f"service range {self.service_ranges}. Choose an address inside it."
                )

    def _check_upgrade(self, installed: str | None) -> None:
        # The CRD has the same rule, but a rollout can finish just after an edit has passed it.
        if installed and minor_of(self.version) - minor_of(installed) not in (0, 1):
            raise invalid(
                f"Kubernetes {installed} has run here, and v{self.version} is neither the same "
                "minor version nor the next. Change spec.kubernetes.version."
            )
