"""The options for a tenant's nodes."""

import ipaddress
import re
from collections.abc import Callable
from typing import Any

import click

from hangar._command.options import Command
from hangar._features.nodes.resource import MAX_NODES
from hangar._kube.objects import Object

_PORT = re.compile(r"(?:([0-9.]+):)?([0-9]{1,5}):([0-9]{1,5})(?:/(?i:(tcp|udp|sctp)))?")
_NONE = ("none",)


def _is_port(text: str) -> bool:
    return 0 < int(text) < 65536


def _parse_port(text: str) -> Object:
    try:
        match = _PORT.fullmatch(text)
        if match and _is_port(match[2]) and _is_port(match[3]):
            return {
                "hostAddress": str(ipaddress.IPv4Address(match[1] or "127.0.0.1")),
                "hostPort": int(match[2]),
                "nodePort": int(match[3]),
                "protocol": (match[4] or "TCP").upper(),
            }
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not like 8080:30080, 0.0.0.0:80:80 or 5353:30053/udp.")


def _parse_registry(text: str) -> int:
    match = re.fullmatch(r"(?:localhost:)?([0-9]{1,5})", text)
    if not (match and _is_port(match[1])):
        raise click.BadParameter(f"{text!r} is not like localhost:5001.")
    return int(match[1])


def _parse_addons(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Object | None:
    named = {name.strip().lower() for text in given for name in text.split(",")}
    if unknown := sorted(named - {"ingress", "metrics-server", *_NONE}):
        raise click.BadParameter(f"{unknown[0]!r} is not ingress, metrics-server or none.")
    unnamed = "Never" if "none" in named else "OnDemand"
    metrics = "Always" if "metrics-server" in named else unnamed
    return {"ingress": "ingress" in named, "metricsServer": metrics} if named else None


def _each(parse: Callable[[str], object]) -> Any:
    """Nothing if the option is not given, and an empty list for `none`."""
    return lambda _context, _parameter, given: (
        [] if given == _NONE else [parse(text) for text in dict.fromkeys(given)] or None
    )


def node_options(command: Command) -> Command:
    for option in (
        click.option(
            "--addon",
            "addons",
            multiple=True,
            metavar="NAME",
            callback=_parse_addons,
            help="Install ingress, or start metrics-server now and not on first use. Repeat it "
            "for both, or write none to have neither.",
        ),
        click.option(
            "--registry",
            "registries",
            multiple=True,
            metavar="localhost:PORT",
            callback=_each(_parse_registry),
            help="A registry on this machine that nodes may pull from. Repeat it for more, or "
            "write none to remove them all.",
        ),
        click.option(
            "--port",
            "ports",
            multiple=True,
            metavar="HOST:NODE",
            callback=_each(_parse_port),
            help="Forward a port of this machine to the first node. Repeat it for more ports, or "
            "write none to remove them all.",
        ),
        click.option(
            "--nodes",
            type=click.IntRange(0, MAX_NODES),
            metavar="N",
            help="The number of real nodes to run on this machine. Nodes need root.",
        ),
    ):
        command = option(command)
    return command
