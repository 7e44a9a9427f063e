"""On a cluster, the manager tells the gateways of each tenant in a ConfigMap."""

import msgspec
from msgspec import Struct, field

from hangar._api import names
from hangar._kube.models import ConfigMap
from hangar._workload import Route

ROUTE_LABEL = f"{names.HANGAR}/route"
SELECTOR = f"{ROUTE_LABEL}=v1"
ACTIVITY_ANNOTATION = f"{names.HANGAR}/activity"
"""Each new value is a gateway's report of outside traffic."""
KEY = "route"
PORT, HEALTH_PORT = 8443, 8081
OWN_PORTS = range(20000, 30000)
"""For the Services of tenants that sleep."""


class SidePort(Struct, frozen=True):
    """Konnectivity's. Its agents neither wake a tenant nor keep it awake."""

    own_port: int
    pod_port: int


class Listing(Struct, frozen=True, omit_defaults=True):
    route: Route = field(name="door")
    api_port: int
    running: bool = True
    own_port: int = 0
    side_ports: dict[str, SidePort] = {}
    """By their names in the Service."""
    report_seconds: float = 0
    """How often gateways report outside traffic."""
    asleep_at: str | None = None
    """The last report before it fell asleep, if it has."""

    @classmethod
    def of(cls, config_map: ConfigMap | None) -> "Listing | None":
        try:
            return msgspec.json.decode(
                config_map.data.get(KEY, "") if config_map else "", type=cls
            )
        except msgspec.DecodeError:
            return None


class RouteConfigMap(ConfigMap):
    SELECTOR = SELECTOR
