"""Where a Service is reached."""

import asyncio
import ipaddress
import socket
from collections.abc import Sequence

from hangar._kube.models import Service
from hangar._kube.objects import Object
from hangar._support.address import LOOPBACK, Address
from hangar._support.errors import Waiting
from hangar._workload import Exposure, ServiceSpec


async def _resolve(host: str, like: str) -> str | None:
    """Only for a load balancer's name, which no user of a namespace has chosen."""
    family = socket.AF_INET6 if ":" in like else socket.AF_INET
    try:
        async with asyncio.timeout(5):
            found = await asyncio.get_running_loop().getaddrinfo(host, None, family=family)
    except (OSError, ValueError):
        return None
    return min(str(address[0]) for *_, address in found)


def _is_ip(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host))
    except ValueError:
        return False


async def exposure_of(asked: ServiceSpec, made: Sequence[Object]) -> Exposure:
    """`made` has the Service first."""
    service = Service.parse(made[0])
    ingress, cluster_ips = service.status.load_balancer.ingress, service.spec.cluster_ips
    balancer = list(
        filter(None, [*(one.ip for one in ingress), *(one.hostname for one in ingress)])
    )
    candidates = balancer if service.spec.type == "LoadBalancer" else cluster_ips
    if not (host := asked.host or next(iter(candidates), None)):
        message = f"Waiting for a load balancer to give Service {service.key} an address."
        raise Waiting("NoAddress", message)
    return Exposure(
        address=Address(host, asked.port),
        internal=Address(f"{service.name}.{service.namespace}.svc", asked.port),
        own=Address(LOOPBACK, asked.port),
        ip=host if _is_ip(host) else cluster_ips[0],
        resolved=None if _is_ip(host) else await _resolve(host, cluster_ips[0]),
        other_hosts=(*cluster_ips, *balancer),
        routed=asked.routed,
        side_ports=asked.side_ports,
        observed={
            f"{one['kind']}/{one['metadata']['name']}": one.get("status", {}) for one in made
        },
    )
