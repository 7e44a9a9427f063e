"""spec.networkProfile of a TenantControlPlane."""

from typing import Annotated

from msgspec import field

from hangar._api.schema import PortNumber, Schema
from hangar._kube.model import Model

_LABEL = "[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?"
DNS_NAME = f"{_LABEL}([.]{_LABEL})*"
SERVICE_CIDR, POD_CIDR = "10.96.0.0/16", "10.244.0.0/16"

_AS_CIDR, _AS_IP = f"write a CIDR, such as {SERVICE_CIDR}", "write an IP address"
_Cidr = Annotated[str, Schema(("isCIDR(self)", _AS_CIDR), maxLength=64)]
_CidrOrEmpty = Annotated[str, Schema(("self == '' || isCIDR(self)", _AS_CIDR), maxLength=64)]
_Cidrs = Annotated[list[_Cidr], Schema(minItems=1, maxItems=2)]
_Ip = Annotated[str, Schema(("isIP(self)", _AS_IP), maxLength=64)]
_Host = Annotated[
    str,
    Schema(
        (f"isIP(self) || self.matches('^([*][.])?{DNS_NAME}$')", f"{_AS_IP} or a DNS name"),
        maxLength=253,
    ),
]


class NetworkProfile(Model):
    """Where the API server is reached, and the cluster's address ranges."""

    address: Annotated[
        str, Schema(description="The IP address of the endpoint. By default, one is allocated.")
    ] = ""
    port: PortNumber = 6443
    advertise_address: Annotated[
        str,
        Schema(
            ("self == '' || isIP(self)", _AS_IP),
            maxLength=64,
            description="The address for nodes and admin.conf, if it is not `address`.",
        ),
    ] = ""
    allow_address_as_external_ip: bool = field(default=False, name="allowAddressAsExternalIP")
    cert_sans: Annotated[list[_Host], Schema(maxItems=256)] = field(default=[], name="certSANs")
    cluster_domain: Annotated[str, Schema(maxLength=253, pattern=f"^{_LABEL}[.]{DNS_NAME}$")] = (
        "cluster.local"
    )
    service_cidr: _CidrOrEmpty = SERVICE_CIDR
    service_cidrs: _Cidrs = []
    pod_cidr: _CidrOrEmpty = POD_CIDR
    pod_cidrs: _Cidrs = []
    dns_service_ips: Annotated[list[_Ip], Schema(maxItems=8)] = field(
        default=[], name="dnsServiceIPs"
    )
    load_balancer_source_ranges: Annotated[list[_Cidr], Schema(maxItems=16)] = []
    load_balancer_class: Annotated[
        str,
        Schema(
            ("self == oldSelf", "loadBalancerClass cannot be changed"), minLength=1, maxLength=317
        ),
    ] = ""
