"""hangar manager and manifests. The flags have the names of Kamaji's."""

import ipaddress
import json
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import click
import uvloop

from hangar._api import names
from hangar._api.datastore import DEFAULT_DATASTORE
from hangar._client import output
from hangar._command import options
from hangar._command.options import Command
from hangar._controller.options import Options
from hangar._embedded import manifest
from hangar._features.etcd.plan.cluster import EtcdOptions
from hangar._features.tenant.plan import kine
from hangar._kube import kubeconfig
from hangar._manager import cluster, local
from hangar._manager.manifests import crds, rbac
from hangar._support import yamltext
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
    "--datastore",
    metavar="DS",
    help="The DataStore for tenants that name none. The default is `default`.",
)
@click.option(
    "--datastore-selector",
    metavar="LABELS",
    help="Put those tenants on the least loaded DataStore with these labels instead.",
)
@click.option(
    "--kine-image",
    metavar="IMAGE",
    help=f"The kine image for tenants on PostgreSQL, MySQL and NATS. The default is {kine.IMAGE}. "
    "A tenant's additional container named kine overrides it.",
)
@click.option(
    "--backup-endpoint",
    multiple=True,
    metavar="URL",
    help="An S3 endpoint that Backups and Restores are allowed to call. Give it once for each.",
)
@click.option(
    "--max-concurrent-rollouts",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    help="How many tenants may roll at once for a cause outside their own spec.",
)
@click.option(
    "--max-concurrent-tcp-reconciles",
    type=click.IntRange(1),
    help="How many tenants may be reconciled at once. By default there is no limit.",
)
@click.option(
    "--controller-reconcile-timeout",
    type=_within("1s", "24h"),
    metavar="DURATION",
    help="How long one reconcile of a tenant may take.",
)
@click.option(
    "--cache-resync-period",
    type=_within("1s", "8760h"),
    default="1h",
    show_default=True,
    metavar="DURATION",
    help="How often every tenant is reconciled without a cause.",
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
    help="Where to serve /metrics, over plain HTTP. 0 turns that off.",
)
@click.option(
    "--health-probe-bind-address",
    type=_listening,
    default=":8081",
    show_default=True,
    metavar="ADDRESS",
    help="Where to serve /healthz and /readyz. 0 turns that off.",
)
@click.option(
    "--pod-namespace",
    envvar="POD_NAMESPACE",
    default=names.SYSTEM_NAMESPACE,
    show_default=True,
    help="The manager's own namespace, which has the Leases.",
)
@click.option(
    "--external-ip-range",
    type=ipaddress.ip_network,
    multiple=True,
    metavar="CIDR",
    help="A range of addresses that allowAddressAsExternalIP may use. By default there is none.",
)
@click.option(
    "--operator-image",
    metavar="IMAGE",
    default="",
    help="Hangar's own image, which snapshot tasks and KMS plugins run.",
)
@click.option(
    "--etcd-image-repository",
    default="quay.io/coreos/etcd",
    show_default=True,
    metavar="NAME",
    help="The image of EtcdClusters' members, without its tag. It needs etcd and etcdutl on its "
    "PATH.",
)
@click.option(
    "--cluster-domain",
    default="cluster.local",
    show_default=True,
    metavar="NAME",
    help="The hub's DNS domain, for etcd's certificates.",
)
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
    help="A namespace, besides the manager's own, whose EtcdClusters may make DataStores.",
)
@click.option(
    "--datastore-etcd",
    type=_mapping,
    metavar="JSON",
    help="The spec of the EtcdCluster `datastore`, which is kept as the default DataStore.",
)
@click.option(
    "--gateway-address",
    type=Address.parse,
    metavar="HOST:PORT",
    help="Where clients reach the chart's gateway. Without it, there is none.",
)
@click.option(
    "--max-concurrent-wakes",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="How many sleeping tenants may wake at once.",
)
@click.option(
    "--extra-egress",
    type=_mapping,
    multiple=True,
    metavar="JSON",
    help="An egress rule to add to every control plane's NetworkPolicy. Repeat it for more.",
)
@click.option(
    "--shards",
    type=click.IntRange(1, 64),
    default=1,
    show_default=True,
    help="How many managers share the hub's namespaces. Give all of them the same number.",
)
@_switch("--network-policies", True, "Limit what control planes' pods can reach.")
@_switch("--tenants", True, "Run the controllers for Kamaji's kinds.")
@_switch("--etcd-operator", True, "Run the controllers for the etcd kinds.")
@_switch("--leader-elect", True, "Work only while holding a Lease.")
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
    access = session.hub_access if session.external_hub else None
    if not (stored or (access := access or kubeconfig.in_pod())):
        raise HangarError(
            f"There is no hub in {session.home.root}. Run `hangar up`, or add --hub."
        )
    if session.external_hub and session.external_hub.resolve() == session.home.hub_kubeconfig:
        raise BadInput("That is the embedded hub, which runs no pods. Leave out --hub.")
    if given["shards"] > 1 and not (access and given["leader_elect"]):
        raise BadInput("--shards takes a cluster and leader election. Leave it out.")
    settings = Options(
        default_datastore=given["datastore"] or DEFAULT_DATASTORE,
        concurrent_reconciles=given["max_concurrent_tcp_reconciles"],
        reconcile_seconds=given["controller_reconcile_timeout"],
        resync_seconds=given["cache_resync_period"],
        renew_within=timedelta(seconds=given["certificate_expiration_deadline"] or 0),
        concurrent_rollouts=given["max_concurrent_rollouts"],
        beside_kamaji=given["beside_kamaji"],
        datastore_selector=given["datastore_selector"],
        kine_image=given["kine_image"] or "",
        hangar_image=given["operator_image"],
        namespace=given["pod_namespace"] if access else names.SYSTEM_NAMESPACE,
    )
    if access:
        etcd = EtcdOptions(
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
            shards=given["shards"] if given["leader_elect"] else None,
            installs_crds=given["install_crds"],
            external_ranges=given["external_ip_range"],
            backup_endpoints=[url.rstrip("/") for url in given["backup_endpoint"]],
            runs_tenants=given["tenants"],
            etcd=etcd if given["etcd_operator"] else None,
            gateway=given["gateway_address"],
            wakes_at_once=given["max_concurrent_wakes"],
            extra_egress=given["extra_egress"] if given["network_policies"] else None,
            datastore_spec=given["datastore_etcd"],
            addresses=list({*given["metrics_bind_address"], *given["health_probe_bind_address"]}),
        )
        return uvloop.run(cluster.run(setup, settings))
    assert stored
    try:
        with locked(session.home.run / "manager.lock", wait=False):
            os.umask(0o077)  # Tasks, such as taking a snapshot, inherit it.
            return uvloop.run(local.run(session.home, session.cache, stored, settings))
    except BlockingIOError:
        raise HangarError(
            f"{session.home.root} has a manager already. See `hangar logs --system manager`."
        ) from None


@click.command()
def manifests() -> None:
    """Print the CRDs and the manager's RBAC objects, to install them on a cluster."""
    click.echo(yamltext.dump(*crds(), *rbac()), nl=False)
