"""hangar manager. Its flags have the names of Kamaji's."""

import ipaddress
import json
import os
import re
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click

from hangar._api import names
from hangar._cli import options
from hangar._cli.options import Command
from hangar._client import output
from hangar._embedded import manifest
from hangar._kube import kubeconfig
from hangar._support.address import Address
from hangar._support.errors import BadInput, HangarError
from hangar._support.files import locked

_NEEDLESS = (
    *("disable-telemetry", "migrate-image", "pprof-bind-address"),
    *("serviceaccount-name", "tmp-directory", "webhook-ca-path", "webhook-service-name"),
    *("zap-devel", "zap-encoder", "zap-log-level", "zap-stacktrace-level", "zap-time-encoding"),
)


def _listening(text: str) -> list[Address]:
    if text in ("", "0"):
        return []
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([-.\w]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) >= 2**16:
        raise click.BadParameter(f"{text!r} is not like :8080 or 127.0.0.1:8080, or 0 for none.")
    return [Address(match[1] or match[2], int(match[3]))]


def _within(least: str, most: str) -> Any:
    def parse(text: str) -> float:
        if not options.seconds(least) <= (value := options.seconds(text)) <= options.seconds(most):
            raise click.BadParameter(f"Choose from {least} to {most}.")
        return value

    return parse


def _mapping(text: str) -> dict[str, Any]:
    if not isinstance(value := json.loads(text), dict):
        raise click.BadParameter("Write a JSON object.")
    return value


def _switch(name: str, default: bool, help: str) -> Callable[[Command], Command]:
    """As in Go: --name, or --name=false."""
    return click.option(
        name,
        type=bool,
        is_flag=False,
        flag_value="true",
        default=default,
        show_default=True,
        help=help,
    )


def _needless(command: Command) -> Command:
    def warn(_: click.Context, parameter: click.Parameter, value: str | None) -> None:
        if value is not None:
            output.say(f"Warning: {parameter.opts[0]} has no effect in Hangar.")

    for name in _NEEDLESS:
        command = click.option(
            f"--{name}",
            is_flag=False,
            flag_value="",
            hidden=True,
            expose_value=False,
            callback=warn,
        )(command)
    return command


@click.command()
@options.hub
@click.option(
    "--datastore", metavar="DS", help="For tenants that name none. The default is `default`."
)
@click.option(
    "--datastore-selector",
    metavar="LABELS",
    help="Those tenants go to the least loaded match instead.",
)
@click.option("--kine-image", metavar="IMAGE", help="For tenants on PostgreSQL, MySQL and NATS.")
@click.option(
    "--backup-endpoint",
    multiple=True,
    metavar="URL",
    help="Of S3, that Backups and Restores may name.",
)
@click.option(
    "--max-concurrent-rollouts",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="Tenants that roll at once for a cause outside their own spec.",
)
@click.option(
    "--max-concurrent-tcp-reconciles", type=click.IntRange(1), help="Unlimited by default."
)
@click.option("--controller-reconcile-timeout", type=_within("1s", "24h"), metavar="DURATION")
@click.option(
    "--cache-resync-period", type=_within("1s", "8760h"), default="1h", metavar="DURATION"
)
@click.option(
    "--certificate-expiration-deadline",
    type=_within("24h", "7200h"),
    metavar="DURATION",
    help="Renew this long before expiry, if that is before two thirds of a certificate's life.",
)
@click.option(
    "--metrics-bind-address",
    type=_listening,
    default=":8080",
    show_default=True,
    metavar="ADDRESS",
)
@click.option(
    "--health-probe-bind-address",
    type=_listening,
    default=":8081",
    show_default=True,
    metavar="ADDRESS",
)
@click.option(
    "--pod-namespace",
    envvar="POD_NAMESPACE",
    default=names.SYSTEM_NAMESPACE,
    show_default=True,
    help="Where the Lease is.",
)
@click.option(
    "--external-ip-range",
    type=ipaddress.ip_network,
    multiple=True,
    metavar="CIDR",
    help="Addresses that allowAddressAsExternalIP may take. None by default.",
)
@click.option(
    "--operator-image",
    metavar="IMAGE",
    default="",
    help="Hangar's, for snapshots and KMS plugins.",
)
@click.option(
    "--etcd-image-repository", default="quay.io/coreos/etcd", show_default=True, metavar="NAME"
)
@click.option("--cluster-domain", default="cluster.local", show_default=True, metavar="NAME")
@click.option(
    "--cluster-issuer",
    multiple=True,
    metavar="NAME",
    help="A ClusterIssuer that EtcdClusters may use.",
)
@click.option(
    "--datastore-namespace",
    multiple=True,
    metavar="NAME",
    help="Besides the manager's own: where an EtcdCluster may make a DataStore.",
)
@click.option(
    "--datastore-etcd",
    type=_mapping,
    metavar="JSON",
    help="The spec of an EtcdCluster to keep as the default DataStore.",
)
@click.option(
    "--gateway-address",
    type=Address.parse,
    metavar="HOST:PORT",
    help="Where clients reach the chart's gateway. Without it, there is none.",
)
@click.option("--max-concurrent-wakes", type=click.IntRange(1), default=10, show_default=True)
@_switch("--tenants", True, "Run the controllers for Kamaji's kinds.")
@_switch("--etcd-operator", True, "Run the controllers for the etcd kinds.")
@_switch("--leader-elect", True, "Work only while holding the Lease.")
@_switch("--install-crds", True, "Install or update the CRDs at the start.")
@_switch("--beside-kamaji", False, "Manage only the tenants that have been adopted.")
@_needless
def manager(**given: Any) -> None:
    """Run the controllers in the foreground.

    With --hub or in a pod, they run tenants on that cluster. For the embedded hub, `hangar up`
    runs this command.
    """
    session = options.session()
    stored = None if session.external_hub else manifest.read(session.home)
    access = kubeconfig.load(session.external_hub) if session.external_hub else None
    if not (stored or (access := access or kubeconfig.in_pod())):
        raise HangarError(
            f"There is no hub in {session.home.root}. Run `hangar up`, or add --hub."
        )
    if session.external_hub and session.external_hub.resolve() == session.home.hub_kubeconfig:
        raise BadInput("That is the embedded hub, which runs no pods. Leave out --hub.")
    # gRPC would log past our JSON, and prepare for forks that never happen.
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    # structlog loads Rich if it can, for a console renderer that the manager does not use.
    sys.modules["rich"] = None  # type: ignore[assignment]
    import asyncio.sslproto

    from hangar._controllers.context import Policy

    # Each TLS connection holds a buffer of this size, by default 256 KiB, and each watch is one.
    asyncio.sslproto.SSLProtocol.max_size = 32 * 1024

    policy = Policy(
        default_datastore=given["datastore"] or names.DEFAULT_DATASTORE,
        passes_at_once=given["max_concurrent_tcp_reconciles"],
        pass_seconds=given["controller_reconcile_timeout"],
        resync_seconds=given["cache_resync_period"],
        renew_within=timedelta(seconds=given["certificate_expiration_deadline"] or 0),
        rollouts_at_once=given["max_concurrent_rollouts"],
        beside_kamaji=given["beside_kamaji"],
        datastore_selector=given["datastore_selector"],
        kine_image=given["kine_image"] or Policy().kine_image,
        hangar_image=given["operator_image"],
    )
    if access:
        from hangar._manager import cluster
        from hangar._plan.etcd.cluster import Site

        site = Site(
            etcd_repository=given["etcd_image_repository"],
            hangar_image=given["operator_image"],
            domain=given["cluster_domain"],
            cluster_issuers=given["cluster_issuer"],
            datastore_namespaces=(given["pod_namespace"], *given["datastore_namespace"]),
        )
        setup = cluster.Setup(
            access,
            in_pod=not session.external_hub,
            namespace=given["pod_namespace"],
            elects=given["leader_elect"],
            installs_crds=given["install_crds"],
            external_ranges=given["external_ip_range"],
            backup_endpoints=[url.rstrip("/") for url in given["backup_endpoint"]],
            runs_tenants=given["tenants"],
            etcd=site if given["etcd_operator"] else None,
            gateway=given["gateway_address"],
            wakes_at_once=given["max_concurrent_wakes"],
            datastore_spec=given["datastore_etcd"],
            addresses=list({*given["metrics_bind_address"], *given["health_probe_bind_address"]}),
        )
        return asyncio.run(cluster.run(setup, policy))
    assert stored
    try:
        with locked(session.home.run / "manager.lock", wait=False):
            from hangar._manager import local

            return asyncio.run(local.run(session.home, session.cache, stored, policy))
    except BlockingIOError:
        raise HangarError(
            f"{session.home.root} has a manager already. See `hangar logs --system manager`."
        ) from None


@click.command(hidden=True)
@click.option("--pod-namespace", default=names.SYSTEM_NAMESPACE)
def gateway(pod_namespace: str) -> None:
    """Run the gateway, in one of the chart's pods."""
    import uvloop

    from hangar._gateway import hosted

    if not (access := kubeconfig.in_pod()):
        raise BadInput("This command is for the chart's pods. A home's gateway comes with `up`.")
    uvloop.run(hosted.run(access, pod_namespace))


COMMANDS = [manager, gateway]
