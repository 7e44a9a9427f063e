"""spec.networkProfile of a TenantControlPlane."""

from typing import Annotated

from pydantic import Field

from hangar._api.schema import Model, PortNumber, checked

_LABEL = "[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?"
DNS_NAME = f"{_LABEL}([.]{_LABEL})*"

_Short = Annotated[str, Field(max_length=64)]
_Cidr = Annotated[_Short, checked(("isCIDR(self)", "write a CIDR, such as 10.96.0.0/16"))]
_CidrOrEmpty = Annotated[
    _Short, checked(("self == '' || isCIDR(self)", "write a CIDR, such as 10.96.0.0/16"))
]
_Ip = Annotated[_Short, checked(("isIP(self)", "write an IP address"))]
_IpOrEmpty = Annotated[_Short, checked(("self == '' || isIP(self)", "write an IP address"))]
_Cidrs = Annotated[list[_Cidr], Field(min_length=1, max_length=2)]
_Host = Annotated[
    str,
    Field(max_length=253),
    checked(
        (
            f"isIP(self) || self.matches('^([*][.])?{DNS_NAME}$')",
            "write an IP address or a DNS name",
        )
    ),
]


class NetworkProfile(Model):
    """Where the API server is reached, and the cluster's address ranges."""

    address: str | None = Field(
        default=None, description="The IP address of the endpoint; allocated if not given."
    )
    port: PortNumber = 6443
    advertise_address: _IpOrEmpty | None = Field(
        default=None, description="The address for nodes and admin.conf, if it is not `address`."
    )
    allow_address_as_external_ip: bool | None = Field(
        default=None, alias="allowAddressAsExternalIP"
    )
    cert_sans: Annotated[list[_Host], Field(max_length=256)] | None = Field(
        default=None, alias="certSANs"
    )
    cluster_domain: str = Field(
        default="cluster.local", max_length=253, pattern=f"^{_LABEL}[.]{DNS_NAME}$"
    )
    service_cidr: _CidrOrEmpty = "10.96.0.0/16"
    service_cidrs: _Cidrs | None = None
    pod_cidr: _CidrOrEmpty = "10.244.0.0/16"
    pod_cidrs: _Cidrs | None = None
    dns_service_ips: Annotated[list[_Ip], Field(max_length=8)] | None = Field(
        default=None, alias="dnsServiceIPs"
    )
    load_balancer_source_ranges: Annotated[list[_Cidr], Field(max_length=16)] | None = None
    load_balancer_class: (
        Annotated[
            str,
            Field(min_length=1, max_length=317),
            checked(("self == oldSelf", "loadBalancerClass cannot be changed")),
        ]
        | None
    ) = None
