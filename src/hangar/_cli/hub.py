"""hangar up and down."""

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import click

from hangar._api.datastore import DEFAULT_DATASTORE, DataStore
from hangar._api.tenant import Tenant
from hangar._binaries import catalog, defaults
from hangar._client import contexts, output, waiting
from hangar._client.session import Session
from hangar._command import options
from hangar._embedded import lifecycle, manifest
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._helper import launch as helper
from hangar._support import ports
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


def _move_etcd(session: Session, asked: str | None) -> None:
    """To the version that is asked for, or else to this release's if that is newer."""
    wanted = session.resolve("etcd", asked)
    current = dict(lifecycle.required_tools(session.home, session.cache))["etcd"]
    if not asked and catalog.order(current) >= catalog.order(wanted):
        return
    from hangar._embedded import etcd_upgrade  # It needs gRPC, which is slow to import.

    try:
        stops = etcd_upgrade.route(current, wanted, lambda minor: session.resolve("etcd", minor))
        session.fetch([("etcd", version) for version in stops])
    except HangarError as error:
        if asked:
            raise
        output.say(f"Warning: this home stays on etcd {current} until the next `up`. {error}")
        return
    with output.progress() as progress:
        for version in stops:
            etcd_upgrade.move(session.home, session.cache, version, session.deadline, progress)


def _await_resources(session: Session) -> None:
    if not (datastore := session.hub.read(DataStore, DEFAULT_DATASTORE)):
        output.say("Warning: DataStore default is gone. `hangar down` and `up` restore it.")
    for resource in filter(
        None, [datastore, *session.hub.read_all(EtcdCluster), *session.tenants()]
    ):
        with _only_warning():
            if not (isinstance(resource, Tenant) and resource.is_deleting):
                waiting.until_settled(session, type(resource), resource.key)


def _gateway_address(session: Session, text: str) -> Address:
    try:
        address, stored = Address.parse(text), manifest.read(session.home)
        if ip_address(address.host).is_unspecified:
            raise ValueError("clients cannot dial that")
        if not (stored and stored.address("gateway") == address):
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
    help="Move the hub and the default datastore to this etcd, and not to the default one.",
)
@click.option(
    "--gateway-address",
    metavar="IP:PORT",
    help="Move the gateway's port for all tenants to this address. It is remembered.",
)
@options.embedded_only
@options.timeout
@options.no_wait
def up(etcd_version: str | None, gateway_address: str | None) -> None:
    """Start the hub and every tenant that was running, and bring the home's etcd up to date."""
    session = options.session()
    session.require_embedded("up")
    address = None if gateway_address is None else _gateway_address(session, gateway_address)
    existed = bool(manifest.read(session.home))
    if etcd_version and not existed:
        session.fetch([("etcd", version := session.resolve("etcd", etcd_version))])
        defaults.choose_kubernetes(session.cache)
        lifecycle.create(session.home, defaults.for_hub(session.cache), version)
    session.prepare(force=True)
    if address and (stored := manifest.read(session.home)):
        moved = stored._replace(
            gateway_host=address.host, ports=stored.ports | {"gateway": address.port}
        )
        manifest.write(session.home, moved)
        session.prepare(force=True)
    if existed:  # A new one has just had its try.
        lifecycle.replace_outdated_supervisor(session.home, session.deadline)
        _move_etcd(session, etcd_version)
    if existed or session.waits:  # A manager that was ready stays so while its hub restarts.
        with output.progress() as progress:
            lifecycle.wait_for(session.home, [system_workload("hub")], session.deadline, progress)
    with_nodes = {key for key, node_set in session.node_sets().items() if node_set.spec.replicas}
    if any(tenant.key in with_nodes and not tenant.is_stopped for tenant in session.tenants()):
        with _only_warning():
            session.prepare_nodes()
    if session.waits:
        _await_resources(session)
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
