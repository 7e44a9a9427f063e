"""hangar simulate."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from hangar._client import output, reach, simulation, tenants
from hangar._client.session import FIELD_MANAGER
from hangar._client.targets import Reference
from hangar._command import options
from hangar._kube.blocking import BlockingClient


@contextmanager
def _connected(key: str) -> Iterator[BlockingClient]:
    session = options.session()
    with reach.access(session, tenants.running(session, key)) as access:
        yield BlockingClient(access, FIELD_MANAGER)


def _listed(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{len(names)} nodes"


@click.group()
def simulate() -> None:
    """Make simulated nodes and their pods fail, and recover."""


@simulate.command()
@options.tenant()
@click.argument("target")
@click.option("-n", "--namespace", default="default", help="The pod's namespace.")
@click.option(
    "--evict/--no-evict",
    default=True,
    help="Mark the nodes out of service, so that their pods move at once. Without that, "
    "Kubernetes waits for five minutes.",
)
@options.hub
def fail(key: str, target: str, namespace: str, evict: bool) -> None:
    """Fail a TARGET: node/NAME, zone/NAME or pod/NAME."""
    reference = Reference.parse(target, namespace)
    with _connected(key) as client:
        output.say(f"Failed {_listed(simulation.fail(client, reference, evict=evict))}.")


@simulate.command()
@options.tenant()
@click.argument("target")
@options.hub
def recover(key: str, target: str) -> None:
    """Make a TARGET Ready again: node/NAME or zone/NAME."""
    reference = Reference.parse(target, "")
    with _connected(key) as client:
        output.say(f"Recovered {_listed(simulation.recover(client, reference))}.")
