import random
import socket
from collections.abc import Container
from itertools import chain

from hangar._support.address import LOOPBACK, Address
from hangar._support.errors import HangarError

# Below the kernel's range for outgoing connections, which would otherwise take a port while its
# owner is down, and below Kubernetes' NodePorts.
_RANGE = range(20000, 30000)
_OVERFLOW = range(19999, 11999, -1)
"""Used only once the range is full, as more programs have their usual ports here."""
_IP_FREEBIND = 15


def bind(address: Address, even_if_absent: bool = False) -> socket.socket:
    with socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET) as listening:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.setsockopt(socket.SOL_IP, _IP_FREEBIND, even_if_absent)
        listening.bind(address)
        listening.listen()
        return listening.dup()


def is_free(port: int) -> bool:
    try:
        bind(Address(LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def allocate(taken: Container[int], preferred: int = 0) -> int:
    """A free loopback port. It is random, so that homes side by side rarely choose alike."""
    start = _RANGE.index(preferred) if preferred in _RANGE else random.randrange(len(_RANGE))
    first = [preferred] if preferred in _OVERFLOW else []
    for port in chain(first, _RANGE[start:], _RANGE[:start], _OVERFLOW):
        if port not in taken and is_free(port):
            return port
    raise HangarError(
        f"No port from {_OVERFLOW[-1]} to {_RANGE[-1]} is free. Delete some tenants."
    )
