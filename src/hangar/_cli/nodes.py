"""What commands do for a tenant's NodeSet."""

import ipaddress
import os
import re
from collections.abc import Callable
from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.options import Command
from hangar._cli.session import Session
from hangar._kube.objects import SECRET, Object, dig, encode_data, is_deleting, key_of
from hangar._support.errors import BadInput

ADDONS: Object = {"coreDNS": {}, "kubeProxy": {}}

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


def _each(parse: Callable[[str], object]) -> Any:
    """Nothing if the option is not given, and an empty list for `none`."""
    return lambda _context, _parameter, given: (
        [] if given == _NONE else [parse(text) for text in dict.fromkeys(given)] or None
    )


def node_options(command: Command) -> Command:
    for option in (
        click.option(
            "--registry",
            "registries",
            multiple=True,
            metavar="localhost:PORT",
            callback=_each(_parse_registry),
            help="A registry on this machine that nodes pull from; `none` removes them.",
        ),
        click.option(
            "--port",
            "ports",
            multiple=True,
            metavar="HOST:NODE",
            callback=_each(_parse_port),
            help="Lead a port of this machine to the first node; `none` removes them.",
        ),
        click.option(
            "--nodes",
            type=click.IntRange(0, names.MAX_NODES),
            metavar="N",
            help="Real nodes on this machine. They need root.",
        ),
    ):
        command = option(command)
    return command


def changes(spec: Object, given: Object) -> Object:
    """The fields of a NodeSet's spec that the options set."""
    changed: Object = {}
    if given["nodes"] is not None:
        changed["replicas"] = given["nodes"]
    if given["ports"] is not None:
        first, *others = spec.get("nodes") or [{}]
        changed["nodes"] = [first | {"ports": given["ports"]}, *others]
    if given["registries"] is not None:
        changed["registryPorts"] = given["registries"]
    if (given["ports"] or given["registries"]) and not (spec | changed).get("replicas"):
        raise BadInput("--port and --registry are for nodes, and there are none. Add --nodes 1.")
    return changed


def create(session: Session, key: str, spec: Object) -> None:
    """As in kind, nodes keep the proxies of the command that made them."""
    variables = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    found = {name: os.environ.get(name) or os.environ.get(name.lower()) for name in variables}
    proxies = {name: os.fsencode(value) for name, value in found.items() if value}
    if not proxies.keys() - {"NO_PROXY"}:
        session.hub.apply(names.NODE_SET, names.NODE_SET.new(key, spec=spec))
        return
    # In a Secret, as a proxy's URL can hold a password.
    secret = SECRET.new(f"{key}-node-proxies", data=encode_data(proxies))
    session.hub.apply(SECRET, secret)
    spec = spec | {"proxySecretName": secret["metadata"]["name"]}
    made = session.hub.apply(names.NODE_SET, names.NODE_SET.new(key, spec=spec))
    owner = {field: made[field] for field in ("apiVersion", "kind")}
    owner |= {field: made["metadata"][field] for field in ("name", "uid")}
    session.hub.patch(SECRET, key_of(secret), {"metadata": {"ownerReferences": [owner]}})


def update(session: Session, tenant: Object, given: Object) -> None:
    key = key_of(tenant)
    node_set = session.node_set(key)
    changed = changes(node_set.get("spec", {}), given)
    if node_set and is_deleting(node_set):
        raise BadInput(f"The nodes of {options.short(key)} are being deleted. Wait for that.")
    if node_set and changed:
        session.prepare_nodes(tenant)
        session.hub.patch(names.NODE_SET, key, {"spec": changed})
    elif changed.get("replicas"):
        session.prepare_nodes(tenant)
        session.hub.patch(names.TENANT, key, {"spec": {"addons": ADDONS}})
        create(session, key, changed)


def count(node_set: Object) -> int:
    return int(dig(node_set, "spec.replicas", 0))
