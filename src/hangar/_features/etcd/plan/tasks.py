"""Tasks that save, restore and erase snapshots. They run in the user's namespace, so that the
manager opens no path and calls no address that a user chose."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from hangar._api import names
from hangar._features.etcd.plan import pods
from hangar._features.etcd.plan.cluster import Cluster
from hangar._features.etcd.plan.member import Member, data_volume
from hangar._features.etcd.resource.cluster import Recovery
from hangar._features.etcd.resource.location import Location
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._kube.objects import pruned
from hangar._support import flags
from hangar._workload import (
    HANGAR,
    RESULT_FILE,
    Component,
    File,
    Template,
    Tool,
    Volume,
    Workload,
    file_at,
    volume_at,
)

S3_TOKEN = "AWS_SESSION_TOKEN"

EMPTY = "empty"
_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
_LEAP = 10**9


class Mounted(NamedTuple):
    """Some keys of a Secret."""

    secret: str
    data: Mapping[str, bytes]

    def only(self, *keys: str) -> "Mounted":
        return Mounted(self.secret, {key: self.data[key] for key in keys})

    def files(self, directory: str) -> list[File]:
        return [File(f"{directory}/{k}", v, (self.secret, k)) for k, v in self.data.items()]


class _Needs(NamedTuple):
    settings: dict[str, str]
    files: Sequence[File] = ()
    volumes: Sequence[Volume] = ()


def _store(cluster: Cluster, location: Location, keys: Mounted | None) -> _Needs:
    if location.pvc:
        volume = Volume("store", cluster.beside(location.pvc.claim_name), "/store")
        return _Needs({"directory": volume_at("store")}, volumes=[volume])
    assert location.s3 and keys
    settings = {
        "endpoint": location.s3.endpoint,
        "bucket": location.s3.bucket,
        "region": location.s3.region,
        "path-style": str(bool(location.s3.force_path_style)),
        "keys": file_at("s3"),
    }
    return _Needs(pruned(settings), keys.files("s3"))


def _ours(command: str, settings: Mapping[str, str]) -> Component:
    return Component(command, ("task", command, *flags.render(settings)), HANGAR)


def snapshot_task(key: str) -> str:
    return names.workload("task", f"{key}-snapshot")


def erase_task(key: str) -> str:
    return names.workload("task", f"{key}-erase")


def restore_task(member_key: str) -> str:
    return names.workload("task", f"{member_key}-restore")


def inspect_task(member_key: str) -> str:
    return names.workload("task", f"{member_key}-inspect")


def inspect(cluster: Cluster, member: str) -> Workload:
    """Its result is EMPTY if the member's volume has no write-ahead log."""
    steps = (_ours("inspect", {"volume": volume_at("data"), "result": RESULT_FILE}),)
    pod = pods.task_pod(cluster, cluster.resource, steps)
    # Only one node at a time can have the volume.
    labels = cluster.selector | {"app.kubernetes.io/component": member}
    beside = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    pod.pod["affinity"] = {
        "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside]}
    }
    template = Template(steps, volumes=(data_volume(cluster, member),))
    return Workload(inspect_task(cluster.beside(member)), template, on_cluster=pod)


def _for_snapshot(
    name: str,
    command: str,
    cluster: Cluster,
    snapshot: EtcdSnapshot,
    keys: Mounted | None,
    more: _Needs,
) -> Workload:
    store = _store(cluster, location := snapshot.spec.destination, keys)
    which = {"path": location.file_for(snapshot.name), "uid": snapshot.uid}
    steps = (_ours(command, store.settings | which | more.settings),)
    template = Template(steps, (*store.files, *more.files), volumes=tuple(store.volumes))
    return Workload(name, template, on_cluster=pods.task_pod(cluster, snapshot, steps))


def save(
    cluster: Cluster,
    snapshot: EtcdSnapshot,
    keys: Mounted | None,
    tls: Mounted | None,
    password: Mounted | None,
) -> Workload:
    settings = {"etcd": cluster.resource.status.endpoint, "result": RESULT_FILE}
    files = []
    for directory, mounted in {"tls": tls, "root": password}.items():
        if mounted:
            settings[directory] = file_at(directory)
            files += mounted.files(directory)
    name = snapshot_task(snapshot.key)
    return _for_snapshot(name, "save", cluster, snapshot, keys, _Needs(settings, files))


def erase(cluster: Cluster, snapshot: EtcdSnapshot, keys: Mounted | None) -> Workload:
    return _for_snapshot(erase_task(snapshot.key), "erase", cluster, snapshot, keys, _Needs({}))


def bound_above(revision: int) -> int:
    """Coarse, so that it seldom has to be stored."""
    return (revision // _LEAP + 1) * _LEAP


def revision_bump(bound: int, of_source: int, now: datetime) -> int:
    """`bound` is above all that the cluster has shown, and `of_source` at most the source's.

    A new cluster has no bound. Its bump grows with time, so that a second restore of one
    snapshot overtakes the first.
    """
    if bound:
        return _LEAP + max(bound - of_source, 0)
    return _LEAP + 10**4 * max(int((now - _EPOCH).total_seconds()), 0)


def restore(
    member: Member, asked: Recovery, token: str, keys: Mounted | None, bump: int
) -> Workload:
    """Fills the volume of a member that has never run."""
    cluster, data = member.cluster, volume_at("data")
    settings = {
        "data-dir": f"{data}/restoring/data",
        "name": member.name,
        "initial-cluster": member.alone,
        "initial-cluster-token": token,
        "initial-advertise-peer-urls": member.url("peer"),
        # Watchers then find their revision compacted, and list again.
        "bump-revision": str(asked.bump_revision or bump),
        "mark-compacted": "true",
    }
    if asked.source:
        needs, file = _store(cluster, asked.source, keys), f"{data}/restoring/snapshot.db"
        needs.settings.update(pruned({"path": asked.source.path, "checksum": asked.checksum}))
    else:
        survivor = Volume("survivor", cluster.claim_key(asked.from_member), "/survivor")
        needs, file = (
            _Needs({"survivor": volume_at("survivor")}, volumes=[survivor]),
            f"{volume_at('survivor')}/member/snap/db",
        )
        settings["skip-hash-check"] = "true"  # Only snapshots have a hash.
    steps = (
        _ours("fetch", needs.settings | {"volume": data}),
        Component(
            "restore",
            ("snapshot", "restore", file, *flags.render(settings)),
            Tool("etcdutl", cluster.target.version),
        ),
        _ours("install", {"volume": data}),
    )
    volumes = (data_volume(cluster, member.name), *needs.volumes)
    return Workload(
        restore_task(cluster.beside(member.name)),
        Template(steps, tuple(needs.files), volumes=volumes),
        on_cluster=pods.task_pod(cluster, cluster.resource, steps, seeds=member.name),
    )
