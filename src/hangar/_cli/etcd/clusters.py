"""The subcommands that read and write EtcdClusters."""

import re
import secrets

import click

from hangar._api import names
from hangar._cli import logs as log_files
from hangar._cli import options
from hangar._cli.etcd import scope
from hangar._cli.options import Command
from hangar._client import output, waiting
from hangar._client.session import Session
from hangar._kube.objects import (
    Object,
    beside,
    condition_of,
    conditions_of,
    dig,
    is_deleting,
    key_of,
    pruned,
)
from hangar._kube.verbs import ApiError
from hangar._support.errors import BadInput, HangarError
from hangar._toolbox import catalog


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
@click.option("--etcd-version", metavar="V", default=catalog.CURRENT_ETCD, show_default=True)
@click.option("--replicas", type=click.IntRange(1, 9), default=3, show_default=True)
@click.option("--size", default="8Gi", show_default=True, help="Of each member's volume.")
@click.option("--datastore", is_flag=True, help="Also make it a DataStore of that name.")
def create(name: str, etcd_version: str, replicas: int, size: str, datastore: bool) -> None:
    """Create an EtcdCluster with mutual TLS from built-in CAs."""
    session = scope.session()
    version = session.resolve("etcd", etcd_version)
    if not session.external_hub:
        session.fetch([("etcd", version)])
        session.prepare()
    key = scope.key(session, name)
    if key in map(key_of, scope.clusters(session, key.partition("/")[0])):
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
        session.hub.create(names.ETCD_CLUSTER, names.ETCD_CLUSTER.new(key, spec=spec))
    except ApiError as error:
        raise _refused(key, error) from error
    if session.waits:
        status = waiting.until_settled(session, names.ETCD_CLUSTER, key)["status"]
        output.say(
            f"EtcdCluster {name} serves at {status['endpoint']}. "
            f"Secret {status['clientSecretName']} has a client's certificate."
        )
        if store := status.get("dataStoreName"):
            output.say(f"Put a tenant on it with `hangar create NAME --datastore {store}`.")


@click.command("list")
@scope.of_hub
@options.output
def list_clusters(form: str | None) -> None:
    """List the EtcdClusters, and what any of them waits for."""
    session = scope.session()
    clusters = scope.clusters(session, scope.given("namespace") or "")
    if form:
        return output.show_resources(clusters, form)
    if not clusters:
        return output.say("There is no EtcdCluster. Make one with `hangar etcd create NAME`.")
    rows = [
        (
            names.short(key_of(cluster)),
            dig(cluster, "status.version", "-"),
            f"{dig(cluster, 'status.readyMembers', 0)}/{cluster['spec']['replicas']}",
            condition_of(cluster, names.READY).get("reason", "Pending"),
            dig(cluster, "status.endpoint", "-"),
            output.age(cluster["metadata"]["creationTimestamp"]),
        )
        for cluster in clusters
    ]
    output.show_table([("NAME", "VERSION", "READY", "STATUS", "ENDPOINT", "AGE"), *rows])
    for cluster in clusters:
        for found in (condition_of(cluster, names.READY), condition_of(cluster, "BackedUp")):
            if found.get("status") == "False" and found["reason"] != names.STOPPED:
                output.say(f"{names.short(key_of(cluster))}: {found['message']}")
    return None


@click.command()
@_changing
def delete(name: str) -> None:
    """Delete an EtcdCluster with its data. Its snapshots stay."""
    session = scope.session()
    if not (cluster := session.hub.get(names.ETCD_CLUSTER, key := scope.key(session, name))):
        return output.say(f"There is no EtcdCluster {name}.")
    store = dig(cluster, "status.dataStoreName")
    # A deletion cannot be taken back, so it is not begun while it would have to wait.
    if users := store and dig(session.hub.get(names.DATASTORE, store), "status.usedBy"):
        raise BadInput(
            f"EtcdCluster {name} holds the data of {', '.join(users)}. Delete them first."
        )
    session.hub.delete(names.ETCD_CLUSTER, key, cluster["metadata"]["uid"])
    if session.waits:
        waiting.until_deleted(session, names.ETCD_CLUSTER, cluster)
        output.say(f"EtcdCluster {name} is deleted.")
    return None


def _rebuild(session: Session, cluster: Object, origin: Object, loss: str, accepted: bool) -> None:
    key = key_of(cluster)
    if not accepted:
        raise BadInput(f"{loss} To go ahead, add --accept-data-loss.")
    if (
        not session.external_hub
        and (version := dig(cluster, "status.observed.version", "")) >= "3.5"
    ):
        session.fetch([("etcdutl", version)])
    asked = dict.fromkeys(dig(cluster, "spec.recovery", {})) | origin
    asked |= {"id": secrets.token_hex(4), "clusterID": dig(cluster, "status.clusterID", "")}
    try:
        session.hub.patch(names.ETCD_CLUSTER, key, {"spec": {"recovery": asked}})
    except ApiError as error:
        raise _refused(key, error) from error
    if not session.waits:
        return

    def is_over(current: Object) -> bool:
        record = dig(current, "status.recovery", {})
        return bool(record.get("id") == asked["id"] and record["phase"] != "Running")

    record = waiting.until(session, names.ETCD_CLUSTER, key, is_over)["status"]["recovery"]
    if record["phase"] == "Failed":
        raise HangarError(f"EtcdCluster {names.short(key)}: {record['message']}")
    if not is_deleting(cluster):
        waiting.until_settled(session, names.ETCD_CLUSTER, key)
    output.say(f"EtcdCluster {names.short(key)}: {record['message']}")


_accepting = click.option(
    "--accept-data-loss", "accepted", is_flag=True, help="Without it, only say what would be lost."
)


@click.command()
@_changing
@click.option(
    "--from", "member", metavar="MEMBER", help="By default, the one that is furthest on."
)
@_accepting
def recover(name: str, member: str | None, accepted: bool) -> None:
    """After quorum is lost for good, rebuild the cluster from a member that still has data."""
    session = scope.session()
    cluster = scope.cluster(session, name)
    available = dig(conditions_of(cluster), "Available", {})
    roster = dig(cluster, "status.members", [])
    half_restored = any(entry["state"] == "Restored" for entry in roster)
    if available.get("reason") != "QuorumLost" and not half_restored:
        raise BadInput(f"EtcdCluster {name} has not lost quorum. {available.get('message', '')}")
    survivors = {
        entry["name"]: entry.get("revision", 0)
        for entry in roster
        if entry["state"] in ("Member", "Leaving", "Retired") and not entry.get("dataLost")
    }
    if not survivors:
        raise HangarError(f"EtcdCluster {name}: {available['message']}")
    if not member and (len(survivors) == 1 or any(survivors.values())):
        member = max(survivors, key=survivors.__getitem__)
    if member not in survivors:
        raise BadInput(
            f"Say with --from whose data EtcdCluster {name} is to keep: {', '.join(survivors)}."
        )
    loss = f"{available['message']}\nThis keeps what {member} has, and erases the other members."
    _rebuild(session, cluster, {"fromMember": member}, loss, accepted)


@click.command()
@_changing
@click.option(
    "--snapshot", required=True, metavar="NAME", help="An EtcdSnapshot in its namespace."
)
@_accepting
def restore(name: str, snapshot: str, accepted: bool) -> None:
    """Replace the cluster's data by a snapshot's. Its endpoint and certificates stay."""
    session = scope.session()
    cluster = scope.cluster(session, name)
    key = scope.key(session, beside(cluster, snapshot))
    found = session.hub.get(names.ETCD_SNAPSHOT, key)
    if dig(found, "status.phase") != "Complete":
        raise BadInput(f"There is no complete EtcdSnapshot {names.short(key)}. Check the name.")
    ((kind, place),) = found["spec"]["destination"].items()
    artifact = found["status"]["artifact"]
    file = {"key" if kind == "s3" else "subPath": artifact["uri"].split("/", 3)[3]}
    source = {
        "s3": None,
        "pvc": None,
        kind: dict.fromkeys(dig(cluster, f"spec.recovery.source.{kind}", {})) | place | file,
    }
    origin = pruned({"source": source, "checksum": artifact.get("checksum")})
    taken = found["metadata"]["creationTimestamp"]
    loss = f"All that was written to {name} after {taken} will be lost."
    if (of := found["spec"]["clusterRef"]["name"]) != cluster["metadata"]["name"]:
        loss = f"That is a snapshot of EtcdCluster {of}. All that {name} holds will be lost."
    _rebuild(session, cluster, origin, loss, accepted)


@click.command()
@click.argument("member")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last lines.")
@click.option("-f", "--follow", is_flag=True, help="Keep printing what is added.")
@scope.of_hub
def logs(member: str, tail: int | None, follow: bool) -> None:
    """Print a member's log."""
    session = scope.session()
    key = scope.key(session, member)
    directory = session.home.logs / names.workload("member", key)
    if not session.hub.get(names.ETCD_MEMBER, key):
        raise BadInput(f"There is no EtcdMember {member}. See `hangar etcd status`.")
    if directory.exists():
        return log_files.show_files(directory, member, None, tail, follow)
    namespace, _, name = key.partition("/")
    selector = f"{names.ETCD_CLUSTER_LABEL},app.kubernetes.io/component={name}"
    return log_files.show_pods(session, namespace, selector, member, None, tail, follow)


COMMANDS = [create, list_clusters, delete, recover, restore, logs]
