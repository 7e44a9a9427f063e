"""What the supervisor asks of a home's gateway."""

from msgspec import Struct

from hangar._support.address import Address
from hangar._workload import Route


class Listener(Struct, frozen=True, rename={"sleeps": "sleepy", "route": "door"}):
    listen: Address
    backends: tuple[Address, ...] = ()
    hold: bool = False
    """Whether connections wait when no backend answers."""
    transient: bool = False
    """Whether this machine may lack the address for now."""
    sleeps: bool = False
    asleep: bool = False
    route: Route | None = None
    """With one, the port for all tenants leads here too."""
