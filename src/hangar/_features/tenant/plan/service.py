"""How a tenant is reached: its ports and, on a cluster, its Service, Ingress and TLSRoutes."""

import re
from contextlib import suppress

from hangar._api import names
from hangar._api.common import Metadata
from hangar._api.control_plane import Gateway, Ingress
from hangar._api.network import DNS_NAME
from hangar._api.tenant import FORMER_ENDPOINT_ANNOTATION
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import konnectivity
from hangar._kube import objects
from hangar._kube.merge import without
from hangar._kube.objects import Object, pruned
from hangar._support.address import Address
from hangar._support.errors import invalid
from hangar._workload import ServiceSpec

_NODE_PORTS = range(30000, 32768)


def with_additions(own: Object, additional: Metadata) -> Object:
    """Our labels win, as selectors rely on them."""
    labels = additional.labels | own["labels"]
    return own | pruned({"labels": labels, "annotations": additional.annotations})


def owned_metadata(tenant: TenantConfig, component: str, additional: Metadata) -> Object:
    own = without(tenant.resource.owned(component).to_dict(), ["name", "namespace"])
    return with_additions(own, additional)


def _service(tenant: TenantConfig, ports: dict[str, int]) -> Object:
    asked, profile = tenant.spec.control_plane.service, tenant.spec.network_profile
    balanced = asked.service_type == "LoadBalancer"
    own = [
        {"name": name, "port": port, "targetPort": port, "protocol": "TCP"}
        # With an address, clients are told this very port.
        | (
            {"nodePort": port}
            if asked.service_type == "NodePort" and (profile.address or port in _NODE_PORTS)
            else {}
        )
        for name, port in ports.items()
    ]
    more = [p.to_dict() for p in asked.additional_ports]
    external = profile.allow_address_as_external_ip and profile.address and not balanced
    spec = {
        "type": asked.service_type,
        "selector": {names.NAME_LABEL: tenant.name},
        "ports": own + more,
        "ipFamilyPolicy": asked.ip_family_policy,
        "ipFamilies": asked.ip_families,
        "externalIPs": [profile.address] if external else None,
        "loadBalancerClass": profile.load_balancer_class,
        "loadBalancerSourceRanges": profile.load_balancer_source_ranges,
        "allocateLoadBalancerNodePorts": asked.allocate_load_balancer_node_ports,
    }
    metadata = owned_metadata(tenant, "service", asked.additional_metadata)
    return objects.SERVICE.new(tenant.key, metadata, spec=pruned(spec))


def _hostname(tenant: TenantConfig, section: str, hostname: str) -> Address:
    match = re.fullmatch(f"({DNS_NAME})(?::(?P<port>[0-9]{{1,5}}))?", hostname)
    if (
        not match
        or not 0 < (port := int(match["port"] or tenant.spec.network_profile.port)) < 2**16
    ):
        raise invalid(
            f"spec.controlPlane.{section}.hostname is {hostname!r}. Give the DNS name that "
            "clients dial, and their port if it is not networkProfile.port: api.example.com:443."
        )
    return Address(match[1], port)


def _ingress(tenant: TenantConfig, asked: Ingress, host: str) -> Object:
    backend = {"name": tenant.name, "port": {"number": tenant.spec.network_profile.port}}
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": backend}}
    spec = {
        "ingressClassName": asked.ingress_class_name,
        "rules": [{"host": host, "http": {"paths": [path]}}],
    }
    metadata = owned_metadata(tenant, "ingress", asked.additional_metadata)
    return objects.INGRESS.new(tenant.key, metadata, spec=pruned(spec))


def _routes(
    tenant: TenantConfig, asked: Gateway, host: str, side_ports: dict[str, int]
) -> list[Object]:
    def route(suffix: str, port: int, parents: list[Object]) -> Object:
        rules = [{"backendRefs": [{"name": tenant.name, "port": port}]}]
        spec = {"parentRefs": parents, "hostnames": [host], "rules": rules}
        metadata = owned_metadata(tenant, "gateway", asked.additional_metadata)
        return objects.TLS_ROUTE.new(tenant.key + suffix, metadata, spec=spec)

    parents = asked.parent_refs
    routes = [route("", tenant.spec.network_profile.port, parents)]
    if port := side_ports.get(konnectivity.SERVER):
        listener = {"sectionName": konnectivity.SERVER, "port": None}
        routes.append(route("-konnectivity", port, [pruned(p | listener) for p in parents]))
    return routes


def plan_service(tenant: TenantConfig, *, sleeps: bool = False) -> ServiceSpec:
    asked, port = tenant.spec.control_plane, tenant.spec.network_profile.port
    proxy = tenant.spec.addons.konnectivity
    side_ports = {konnectivity.SERVER: proxy.server.port} if proxy else {}
    if port in side_ports.values():
        raise invalid(f"The API server and konnectivity both have port {port}. Change one.")
    planned, routed = [_service(tenant, {"kube-apiserver": port} | side_ports)], None
    if asked.ingress:
        routed = _hostname(tenant, "ingress", asked.ingress.hostname)
        planned.append(_ingress(tenant, asked.ingress, routed.host))
    elif asked.gateway:
        routed = _hostname(tenant, "gateway", asked.gateway.hostname)
        planned += _routes(tenant, asked.gateway, routed.host, side_ports)
    host = tenant.requested_address.host if tenant.requested_address else None
    former = None
    with suppress(KeyError, ValueError):
        former = Address.parse(tenant.resource.annotations[FORMER_ENDPOINT_ANNOTATION])
    return ServiceSpec(port, host, side_ports, tuple(planned), routed, sleeps, former)
