"""hangar up, down and manifests."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import click

from hangar._api import names
from hangar._cli import options
from hangar._client import contexts, nodes, output, waiting
from hangar._client.session import Session
from hangar._embedded import lifecycle, manifest
from hangar._helper import launch as helper
from hangar._kube.objects import is_deleting, key_of
from hangar._support import ports, yamltext
from hangar._support.address import Address
from hangar._support.errors import BadInput, HangarError, TimedOut
from hangar._support.home import system_workload


@contextmanager
def _only_warning() -> Iterator[None]:
    try:
        yield
    except TimedOut:
        raise
    except HangarError as error:
        output.say(f"Warning: {error}")  # The hub is up all the same.


def _move_etcd(session: Session, asked: str) -> None:
    from hangar._embedded import etcd_upgrade

    wanted = session.resolve("etcd", asked)
    current = dict(lifecycle.required_tools(session.home))["etcd"]
    stops = etcd_upgrade.route(current, wanted, lambda minor: session.resolve("etcd", minor))
    session.fetch([("etcd", version) for version in stops])
    with output.progress() as progress:
        for version in stops:
            etcd_upgrade.move(session.home, session.cache, version, session.deadline, progress)


def _gateway_address(session: Session, text: str) -> Address:
    try:
        address, stored = Address.parse(text), manifest.read(session.home)
        if ip_address(address.host).is_unspecified:
            raise ValueError("clients cannot dial that")
        if not (stored and "gateway" in stored.ports and stored.address("gateway") == address):
            ports.bind(address).close()
    except (OSError, ValueError) as error:
        raise BadInput(
            f"The gateway cannot listen on {text!r}: {getattr(error, 'strerror', error)}. "
            "Give an IP address of this machine and a free port."
        ) from error
    return address


@click.command()
@click.option(
    "--etcd-version",
    metavar="V",
    help="Move the hub and the default datastore to it, such as 3.6.",
)
@click.option(
    "--gateway-address", metavar="IP:PORT", help="Move the port for all tenants. It is remembered."
)
@options.embedded_only
@options.timeout
@options.no_wait
def up(etcd_version: str | None, gateway_address: str | None) -> None:
    """Start the hub, and every tenant that was running."""
    session = options.session()
    session.require_embedded("up")
    address = None if gateway_address is None else _gateway_address(session, gateway_address)
    session.prepare(force=True)
    if address and (stored := manifest.read(session.home)):
        moved = stored._replace(
            gateway_host=address.host, ports=stored.ports | {"gateway": address.port}
        )
        manifest.write(session.home, moved)
        session.prepare(force=True)
    if etcd_version:
        _move_etcd(session, etcd_version)
    with_nodes = {key for key, node_set in session.node_sets().items() if nodes.count(node_set)}
    if any(key_of(t) in with_nodes and waiting.wanted_replicas(t) for t in session.tenants()):
        with _only_warning():
            session.prepare_nodes()
    if session.waits:
        with output.progress() as progress:
            lifecycle.wait_for(session.home, [system_workload("hub")], session.deadline, progress)
        if session.hub.get(names.DATASTORE, names.DEFAULT_DATASTORE):
            with _only_warning():
                waiting.until_settled(session, names.DATASTORE, names.DEFAULT_DATASTORE)
        else:
            output.say("Warning: DataStore default is gone. `hangar down` and `up` restore it.")
        for cluster in session.hub.list(names.ETCD_CLUSTER)["items"]:
            with _only_warning():
                waiting.until_settled(session, names.ETCD_CLUSTER, key_of(cluster))
        for tenant in session.tenants():
            if not is_deleting(tenant):
                with _only_warning():
                    waiting.until_settled(session, names.TENANT, key_of(tenant))
    output.say(
        f"The hub is up at {session.hub.server}. `hangar kubeconfig` prints its kubeconfig."
    )


@click.command()
@click.option("--purge", is_flag=True, help="Also erase the home, with every tenant's data in it.")
@options.embedded_only
@options.timeout
def down(purge: bool) -> None:
    """Stop the hub and all tenants. `hangar up` brings them back."""
    session = options.session()
    session.require_embedded("down")
    stored = manifest.read(session.home)
    if stored is None:
        output.say(f"There is no hub in {session.home.root}.")
        return
    helper.prepare_to_shut_down(session.home, purge=purge)
    with output.progress() as progress:
        progress("Stopping the tenants and the hub.")
        lifecycle.stop(session.home, session.deadline, purge=purge)
    if purge:
        contexts.remove(lambda origin: origin.get("hub") == stored.address("hub").url)
    output.say(f"Erased {session.home.root}." if purge else "Everything is stopped.")


@click.command()
def manifests() -> None:
    """Print the CRDs and the manager's RBAC objects, for a cluster."""
    from hangar._api.manifests import etcd_crds, rbac, tenant_crds

    click.echo(yamltext.dump(*tenant_crds(), *etcd_crds(), *rbac()), nl=False)


COMMANDS = [up, down, manifests]
