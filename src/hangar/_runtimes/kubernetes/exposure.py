"""Where a Service is reached."""

import asyncio
import ipaddress
import socket

from hangar._kube.objects import Object, dig, key_of
from hangar._support.address import LOOPBACK, Address
from hangar._support.errors import Waiting
from hangar._workload import Exposure, Front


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


async def exposure_of(front: Front, service: Object, others: list[Object]) -> Exposure:
    entrances = dig(service, "status.loadBalancer.ingress", [])
    balancer = [e[field] for field in ("ip", "hostname") for e in entrances if e.get(field)]
    cluster_ips = service["spec"]["clusterIPs"]
    candidates = balancer if service["spec"]["type"] == "LoadBalancer" else cluster_ips
    if not (host := front.host or next(iter(candidates), None)):
        raise Waiting(
            "NoAddress",
            f"Waiting for a load balancer to give Service {key_of(service)} an address.",
        )
    metadata = service["metadata"]
    return Exposure(
        address=Address(host, front.port),
        internal=Address(f"{metadata['name']}.{metadata['namespace']}.svc", front.port),
        own=Address(LOOPBACK, front.port),
        ip=host if _is_ip(host) else cluster_ips[0],
        resolved=None if _is_ip(host) else await _resolve(host, cluster_ips[0]),
        other_hosts=(*cluster_ips, *balancer),
        routed=front.routed,
        side_ports=front.side_ports,
        observed={
            f"{made['kind']}/{made['metadata']['name']}": made.get("status", {})
            for made in (service, *others)
        },
    )
