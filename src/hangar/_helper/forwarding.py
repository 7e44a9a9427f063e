"""Lets answers from outside back to the nodes, for as long as any home has some running.

Not by net.ipv4.ip_forward: that resets other settings, and Docker may come to rely on it, so it
could never be turned off again. Each interface has a switch of its own.
"""

import fcntl
import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hangar._helper import commands, rules, subnets
from hangar._local_cluster import RUN
from hangar._support.files import write_private

_NETWORK = Path("/proc/self/ns/net")
_TABLE = "hangar"


@contextmanager
def among_homes() -> Iterator[None]:
    """Keeps other homes' helpers waiting."""
    with _NETWORK.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _switch(interface: str) -> Path:
    return Path("/proc/sys/net/ipv4/conf", interface, "forwarding")


def _is_on(interface: str) -> bool:
    return _switch(interface).read_text().strip() != "0"


def _turn(interfaces: list[str], position: str) -> None:
    for name in interfaces:
        with suppress(FileNotFoundError):
            _switch(name).write_text(position)


def update() -> None:
    """Call with `among_homes`."""
    record = RUN / f"forwarding-{_NETWORK.stat().st_ino}.json"
    for draft in RUN.glob(f".{record.name}.*"):  # Of a helper that was killed.
        draft.unlink()
    opened: list[str] = json.loads(record.read_bytes()) if record.exists() else []
    present = {name for _, name in socket.if_nameindex()}
    bridges = {name for name in present if name.startswith(rules.BRIDGE_PREFIX)}
    if bridges and not _is_on("all"):
        uplinks = ({name for _, name in subnets.routes()} & present) - bridges - {"lo"}
        opened = sorted({*opened, *(name for name in uplinks if not _is_on(name))})
        if opened:
            write_private(record, json.dumps(opened).encode())
            # They forwarded nothing before, and must not become routers now.
            guards = [
                f'iifname "{name}" oifname != "{rules.BRIDGE_PREFIX}*" drop' for name in opened
            ]
            commands.run(
                "nft", "-f", "-", text=rules.table("ip", _TABLE, {"filter forward 0": guards})
            )
            _turn(opened, "1")
    elif record.exists():
        _turn([] if _is_on("all") else opened, "0")
        commands.run("nft", "-f", "-", text=rules.deletion("ip", _TABLE))
        record.unlink()
