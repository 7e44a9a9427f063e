"""A TenantControlPlane with its defaults worked out, and the checks that CEL cannot make."""

import ipaddress
from dataclasses import dataclass
from typing import Self

from hangar._api import names
from hangar._api.network import NetworkProfile
from hangar._api.tenant import TenantSpec
from hangar._kube.objects import Object, annotations_of, dig, key_of
from hangar._pki import keys
from hangar._support.address import Address
from hangar._support.errors import Stalled
from hangar._workload import Exposure

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

INSTALLED_VERSION = "status.kubernetesResources.version.version"


def invalid(message: str) -> Stalled:
    return Stalled("InvalidSpec", message)


def minor_of(version: str) -> int:
    return int(version.split(".")[1])


def datastore_of(resource: Object) -> str:
    """Where the tenant's data is, or else where it is going to be."""
    chosen = dig(resource, "spec.dataStore") or names.DEFAULT_DATASTORE
    return str(dig(resource, "status.storage.dataStoreName", chosen))


@dataclass(frozen=True)
class Tenant:
    key: str
    spec: TenantSpec
    key_algorithm: str | None
    service_networks: list[Network]
    pod_networks: list[Network]

    @classmethod
    def of(cls, resource: Object) -> Self:
        if "spec" not in resource:
            raise invalid("It has no spec. Add spec.controlPlane and spec.kubernetes.")
        spec = TenantSpec.model_validate(resource["spec"])
        profile, defaults = spec.network_profile, NetworkProfile()
        services = profile.service_cidrs or [profile.service_cidr or defaults.service_cidr]
        pods = profile.pod_cidrs or [profile.pod_cidr or defaults.pod_cidr]
        tenant = cls(
            key=key_of(resource),
            spec=spec,
            key_algorithm=annotations_of(resource).get(names.KEY_ALGORITHM_ANNOTATION),
            service_networks=[ipaddress.ip_network(cidr, strict=False) for cidr in services],
            pod_networks=[ipaddress.ip_network(cidr, strict=False) for cidr in pods],
        )
        tenant._check_network()
        tenant._check_upgrade(dig(resource, INSTALLED_VERSION))
        if tenant.key_algorithm not in (None, *keys.ALGORITHMS):
            raise invalid(
                f"The annotation {names.KEY_ALGORITHM_ANNOTATION} is {tenant.key_algorithm!r}. "
                f"Choose from {', '.join(keys.ALGORITHMS)}."
            )
        return tenant

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def version(self) -> str:
        return self.spec.kubernetes.version.removeprefix("v")

    @property
    def replicas(self) -> int:
        return self.spec.control_plane.deployment.replicas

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
        host = self.spec.network_profile.advertise_address or exposure.address.host
        return Address(host, exposure.address.port)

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
