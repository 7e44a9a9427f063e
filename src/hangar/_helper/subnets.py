"""Choosing a subnet that is neither this machine's nor another cluster's."""

import json
from collections.abc import Iterable, Mapping
from ipaddress import IPv4Network

from hangar._helper import commands
from hangar._support.errors import Stalled

# Away from Docker's and libvirt's. A VPN often takes a whole private range, so there are several.
_POOLS = ("10.213.0.0/16", "172.30.128.0/17", "192.168.192.0/18", "100.113.0.0/16")


def routes() -> list[tuple[IPv4Network, str]]:
    """Each with its interface."""
    listed = json.loads(commands.run("ip", "-json", "-4", "route", "show", "table", "all") or "[]")
    return [
        (
            IPv4Network(route["dst"].replace("default", "0.0.0.0/0"), strict=False),
            hop.get("dev", ""),
        )
        for route in listed
        for hop in route.get("nexthops", [route])
    ]


def routed(but: str | None = None) -> dict[IPv4Network, str]:
    """What this machine uses, and for what. Default routes, whole or split, claim nothing."""
    return {
        network: f"this machine's route to {network}"
        for network, interface in routes()
        if network.prefixlen >= 8 and interface != but
    }


def clash(subnet: IPv4Network, taken: Mapping[IPv4Network, str]) -> str | None:
    return next((use for network, use in taken.items() if network.overlaps(subnet)), None)


def choose(requested: str | None, taken: Mapping[IPv4Network, str]) -> str:
    candidates: Iterable[IPv4Network] = (
        [IPv4Network(requested, strict=False)]
        if requested
        else (subnet for pool in _POOLS for subnet in IPv4Network(pool).subnets(new_prefix=24))
    )
    for subnet in candidates:
        if not (use := clash(subnet, taken)):
            return str(subnet)
    problem = f"{requested} overlaps {use}" if requested else "Every usual subnet is taken"
    raise Stalled("SubnetTaken", f"{problem}. Set spec.network.subnet to a free /24.")
