from typing import Any, NamedTuple

from hangar._support.address import Address


class Route(NamedTuple):
    listen: Address
    backends: tuple[Address, ...] = ()
    hold: bool = False
    """Whether connections wait when no backend answers."""
    transient: bool = False
    """Whether this machine may lack the address for now."""
    sleepy: bool = False
    asleep: bool = False
    door: dict[str, Any] | None = None
    """With one, the port for all tenants leads here too."""
