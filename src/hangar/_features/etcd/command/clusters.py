"""The subcommands that read and write EtcdClusters."""

import re
import secrets
from typing import Any

import click

from hangar._api import names
from hangar._api.datastore import DataStore
from hangar._api.job import FAILED
from hangar._api.tenant import STOPPED
from hangar._binaries import catalog
from hangar._client import output, waiting
from hangar._client.session import Session, refusals
from hangar._command import logs as log_files
from hangar._command import options
from hangar._command.listing import listed
from hangar._command.options import Command
from hangar._features.etcd.command import scope
from hangar._features.etcd.resource.cluster import AVAILABLE, BACKED_UP, EtcdCluster, Recovery
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._kube.merge import with_removals
from hangar._kube.model import READY
from hangar._kube.objects import (
    Object,
)
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError


def _changing(command: Command) -> Command:
    return click.argument("name")(scope.of_hub(options.timeout(options.no_wait(command))))


def _refused(key: str, error: ApiError) -> HangarError:
    if error.code == 404:
        return BadInput(f"There is no namespace {key.partition('/')[0]}. Create it first.")
    return (
        BadInput(f"EtcdCluster {names.short(key)} is refused: {error.causes}.")
        if error.is_refusal
        else error
    )


@click.command()
@_changing
@click.option(
    "--etcd-version",
    metavar="V",
    default=catalog.CURRENT_ETCD,
    show_default=True,
    help="The version of etcd.",
)
@click.option(
    "--replicas",
    type=click.IntRange(1, 9),
    default=3,
    show_default=True,
    help="The number of members.",
)
@click.option("--size", default="8Gi", show_default=True, help="The size of each member's volume.")
@click.option("--datastore", is_flag=True, help="Also make it a DataStore of that name.")
def create(name: str, etcd_version: str, replicas: int, size: str, datastore: bool) -> None:
    """Create an EtcdCluster with mutual TLS from built-in CAs."""
    session = scope.session()
    version = session.resolve("etcd", etcd_version)
    if not session.external_hub:
        session.fetch([("etcd", version)])
        session.prepare()
    key = scope.key(session, name)
    if key in [one.key for one in scope.clusters(session, key.partition("/")[0])]:
        raise BadInput(f"EtcdCluster {name} exists. Change it with `hangar apply`.")
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([KMGTP]i|[kMGTP])?", size):
        raise BadInput(f"--size {size[:40]!r} is not like 8Gi.")
    spec: Object = {
        "version": version,
        "replicas": replicas,
        "storage": {"size": size},
        "tls": {"client": {"builtIn": {}}, "peer": {"builtIn": {}}},
        **({"dataStore": {}, "defragmentation": {}} if datastore else {}),
    }
    try:
        session.hub.create(EtcdCluster.KIND, EtcdCluster.KIND.new(key, spec=spec))
    except ApiError as error:
        raise _refused(key, error) from error
    if session.waits:
        status = waiting.until_settled(session, EtcdCluster, key).status
        output.say(
            f"EtcdCluster {name} serves at {status.endpoint}. "
            f"Secret {status.client_secret_name} has a client's certificate."
        )
        if store := status.data_store_name:
            output.say(f"Put a tenant on it with `hangar create NAME --datastore {store}`.")


@click.command("list")
@scope.of_hub
@options.output
def list_clusters(form: str | None) -> None:
    """List the EtcdClusters, and what any of them waits for."""
    session = scope.session()
    scope.clusters(session, namespace := scope.given("namespace") or "")  # It explains a 404.
    if_none = "There is no EtcdCluster. Make one with `hangar etcd create NAME`."
    if not (clusters := listed(session, EtcdCluster, form, if_none, namespace)):
        return
    rows = [
        (
            *(names.short(cluster.key), cluster.status.version or "-"),
            f"{cluster.status.ready_members or 0}/{cluster.spec.replicas}",
            *(cluster.reason or "Pending", cluster.status.endpoint or "-"),
            output.age(cluster.metadata.creation_timestamp),
        )
        for cluster in clusters
    ]
    output.show_table([("NAME", "VERSION", "READY", "STATUS", "ENDPOINT", "AGE"), *rows])
    for cluster in clusters:
        for found in map(cluster.condition, (READY, BACKED_UP)):
            if found and not found.holds and found.reason != STOPPED:
                output.say(f"{names.short(cluster.key)}: {found.message}")


@click.command()
@_changing
def delete(name: str) -> None:
    """Delete an EtcdCluster with its data. Its snapshots stay."""
    session = scope.session()
    if not (cluster := session.hub.read(EtcdCluster, scope.key(session, name))):
        output.say(f"There is no EtcdCluster {name}.")
        return
    store = cluster.status.data_store_name and session.hub.read(
        DataStore, cluster.status.data_store_name
    )
    # A deletion cannot be taken back, so it is not begun while it would have to wait.
    if users := store and store.status.used_by:
        raise BadInput(f"{cluster.title} holds the data of {', '.join(users)}. Delete them first.")
    session.hub.remove(cluster)
    if session.waits:
        waiting.until_deleted(session, cluster)
        output.say(f"{cluster.title} is deleted.")


def _recovery(cluster: EtcdCluster, **origin: Any) -> Recovery:
    return Recovery(secrets.token_hex(4), cluster.status.cluster_id, **origin)


def _rebuild(
    session: Session, cluster: EtcdCluster, asked: Recovery, loss: str, accepted: bool
) -> None:
    if not accepted:
        raise BadInput(f"{loss} To go ahead, add --accept-data-loss.")
    version = cluster.status.observed.version if cluster.status.observed else ""
    if not session.external_hub and version >= "3.5":
        session.fetch([("etcdutl", version)])
    former = cluster.spec.recovery and cluster.spec.recovery.to_dict()
    with refusals(cluster.title):
        session.hub.change(cluster, {"spec": {"recovery": with_removals(former, asked.to_dict())}})
    if not session.waits:
        return

    def is_over(now: EtcdCluster) -> object:
        return now.status.recovery and now.status.recovery.id == asked.id and not now.is_recovering

    record = waiting.until(session, EtcdCluster, cluster.key, is_over).status.recovery
    assert record
    if record.phase == FAILED:
        raise HangarError(f"{cluster.title}: {record.message}")
    if not cluster.is_deleting:
        waiting.until_settled(session, EtcdCluster, cluster.key)
    output.say(f"{cluster.title}: {record.message}")


_accepting = click.option(
    "--accept-data-loss",
    "accepted",
    is_flag=True,
    help="Go ahead. Without this, the command only says what would be lost.",
)


@click.command()
@_changing
@click.option(
    "--from",
    "member",
    metavar="MEMBER",
    help="The member whose data is kept. The default is the one with the highest revision.",
)
@_accepting
def recover(name: str, member: str | None, accepted: bool) -> None:
    """After quorum is lost for good, rebuild the cluster from a member that still has data."""
    session = scope.session()
    cluster = scope.cluster(session, name)
    available, entries = cluster.last_condition(AVAILABLE), cluster.status.members
    reason, message = (available.reason, available.message) if available else ("", "")
    if reason != "QuorumLost" and not any(entry.state == "Restored" for entry in entries):
        raise BadInput(f"EtcdCluster {name} has not lost quorum. {message}")
    survivors = {
        entry.name: entry.revision
        for entry in entries
        if entry.state in ("Member", "Leaving", "Retired") and not entry.data_lost
    }
    if not survivors:
        raise HangarError(f"EtcdCluster {name}: {message}")
    if not member and (len(survivors) == 1 or any(survivors.values())):
        member = max(survivors, key=survivors.__getitem__)
    if member not in survivors:
        raise BadInput(
            f"Say with --from whose data EtcdCluster {name} is to keep: {', '.join(survivors)}."
        )
    loss = f"{message}\nThis keeps what {member} has, and erases the other members."
    _rebuild(session, cluster, _recovery(cluster, from_member=member), loss, accepted)


@click.command()
@_changing
@click.option(
    "--snapshot", required=True, metavar="NAME", help="An EtcdSnapshot in the cluster's namespace."
)
@_accepting
def restore(name: str, snapshot: str, accepted: bool) -> None:
    """Replace the cluster's data by a snapshot's. Its endpoint and certificates stay."""
    session = scope.session()
    cluster = scope.cluster(session, name)
    found = session.hub.read(EtcdSnapshot, key := scope.key(session, cluster.beside(snapshot)))
    if not (found and (artifact := found.status.artifact)):
        raise BadInput(f"There is no complete EtcdSnapshot {names.short(key)}. Check the name.")
    source = found.spec.destination.at(artifact.uri.split("/", 3)[3])
    loss = (
        f"All that was written to {name} after {found.metadata.creation_timestamp} will be lost."
    )
    if (of := found.spec.cluster_ref.name) != cluster.name:
        loss = f"That is a snapshot of EtcdCluster {of}. All that {name} holds will be lost."
    asked = _recovery(cluster, source=source, checksum=artifact.checksum)
    _rebuild(session, cluster, asked, loss, accepted)


@click.command()
@click.argument("member")
@click.option(
    "--tail",
    type=click.IntRange(0),
    metavar="N",
    help="Print only this many lines from the end of the log.",
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines.")
@scope.of_hub
def logs(member: str, tail: int | None, follow: bool) -> None:
    """Print a member's log."""
    session = scope.session()
    key = scope.key(session, member)
    directory = session.home.logs / names.workload("member", key)
    if not session.hub.get(EtcdMember.KIND, key):
        raise BadInput(f"There is no EtcdMember {member}. See `hangar etcd status`.")
    if directory.exists():
        return log_files.show_files(directory, member, None, tail, follow)
    namespace, _, name = key.partition("/")
    selector = f"{names.ETCD_CLUSTER_LABEL},app.kubernetes.io/component={name}"
    return log_files.show_pods(session, namespace, selector, member, None, tail, follow)
