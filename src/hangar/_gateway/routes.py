"""What the shared port and the path route both know."""

from typing import NamedTuple

from hangar._gateway.forwarder import Forwarder
from hangar._workload import Route


class Keys(NamedTuple):
    certificate: bytes
    key: bytes
    proxy_key: bytes
    """Tenants' front-proxy CAs certify it, and it signs what providers are told."""


class Tenant(NamedTuple):
    route: Route
    forwarder: Forwarder


class Routes:
    def __init__(self, keys: Keys) -> None:
        self.keys = keys
        self.tenants: dict[str, Tenant] = {}
