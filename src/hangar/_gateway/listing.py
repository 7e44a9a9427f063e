"""On a cluster, the manager tells the gateways of each tenant in a ConfigMap."""

import msgspec
from msgspec import Struct

from hangar._api import names
from hangar._kube.objects import Object, dig
from hangar._workload import Door

SELECTOR = f"{names.ROUTE_LABEL}=v1"
KEY = "route"
PORT, HEALTH_PORT = 8443, 8081
OWN_PORTS = range(20000, 30000)
"""For the Services of tenants that sleep."""


class Listing(Struct, frozen=True, omit_defaults=True):
    door: Door
    api_port: int
    running: bool = True
    own_port: int = 0
    report_seconds: float = 0
    """How often gateways report outside traffic."""
    asleep_at: str | None = None
    """The last report before it fell asleep, if it has."""

    @classmethod
    def of(cls, config_map: Object) -> "Listing | None":
        try:
            return msgspec.json.decode(dig(config_map, f"data.{KEY}", ""), type=cls)
        except msgspec.DecodeError:
            return None
