from typing import NamedTuple

from hangar._support.address import Address


class Route(NamedTuple):
    listen: Address
    backends: tuple[Address, ...] = ()
    hold: bool = False
    """Whether connections wait when no backend answers."""
