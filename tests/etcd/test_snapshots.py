import hashlib
import json
from itertools import pairwise

import pytest

from hangar._kube.objects import SECRET, dig

from harness import eventually, minio
from harness.etcd_cluster import FORMER_ETCD, MUTUAL, ManagedEtcd, etcd_manifest
from harness.names import ETCD_SNAPSHOT
from harness.objects import condition_of


@pytest.fixture(scope="module")
def origin(hangar):
    """Larger than one part of an upload."""
    etcd = ManagedEtcd(hangar, "origin").create(1, tls=MUTUAL, version=FORMER_ETCD)
    for number in range(10):
        etcd.ctl("put", f"bulk/{number}", input="x" * 10**6)
    etcd.ctl("put", "precious", "data")
    yield etcd
    etcd.delete()


@pytest.fixture(scope="module")
def bucket(hangar, tmp_path_factory):
    directory = tmp_path_factory.mktemp("minio")
    hangar.hub.apply(SECRET, minio.secret("s3"))
    with minio.running(minio.install(directory / "program"), directory) as place:
        yield place


def on_volume(path):
    return {"pvc": {"claimName": "backups", "subPath": path}}


def revision_of(etcd):
    return etcd.command("status")[0]["revision"]


def test_a_cluster_starts_from_a_volume_at_a_later_revision(origin, etcd):
    artifact = origin.snapshot("plain", on_volume("some dir/it's"))["status"]["artifact"]
    file = origin.volume("backups") / "some dir/it's/plain.db"
    assert artifact == {
        "uri": "pvc://backups/some dir/it's/plain.db",
        "revision": revision_of(origin),
        "sizeBytes": file.stat().st_size,
        "checksum": f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}",
    }
    assert file.stat().st_mode & 0o777 == 0o600

    restore = {"source": on_volume("some dir/it's/plain.db"), "checksum": artifact["checksum"]}
    etcd.create(2, bootstrap={"restore": restore})
    assert (
        etcd.get("precious") == "data" and etcd.status["clusterID"] != origin.status["clusterID"]
    )
    assert revision_of(etcd) > revision_of(origin) + 10**9
    assert "compacted" in etcd.attempt("get", "precious", f"--rev={revision_of(origin)}").stderr


def test_a_cluster_starts_from_s3(origin, bucket, etcd):
    taken = origin.snapshot("in-s3", {"s3": bucket | {"key": "nightly"}})
    assert taken["status"]["artifact"]["uri"] == "s3://backups/nightly/in-s3.db"
    source = {"s3": bucket | {"key": "nightly/in-s3.db"}}
    etcd.create(1, version=FORMER_ETCD, bootstrap={"restore": {"source": source}})
    assert etcd.get("precious") == "data" and len(etcd.get("bulk/9")) == 10**6


def test_a_session_token_is_used(origin, bucket):
    keys = {name: value.encode() for name, value in minio.session(bucket).items()}
    origin.hub.apply(SECRET, minio.secret("session", **keys))
    place = bucket | {"credentialsSecretRef": {"name": "session"}}
    taken = origin.snapshot("in-session", {"s3": place})
    assert taken["status"]["artifact"]["uri"] == "s3://backups/in-session.db"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bucket": "absent"}, "NoSuchBucket"),
        ({"credentialsSecretRef": {"name": "wrong"}}, "SignatureDoesNotMatch"),
        ({"endpoint": "http://127.0.0.1:9"}, "does not answer"),
    ],
    ids=["bucket", "secret", "endpoint"],
)
def test_a_bucket_that_refuses_fails_the_snapshot(origin, bucket, change, cause):
    origin.hub.apply(SECRET, minio.secret("wrong", AWS_SECRET_ACCESS_KEY=b"mistyped"))
    failed = origin.snapshot(
        f"bad-{next(iter(change)).lower()}", {"s3": bucket | change}, status=1
    )
    assert (
        failed["status"]["phase"] == "Failed" and cause in condition_of(failed, "Ready")["message"]
    )
    assert "mistyped" not in json.dumps(failed)


def test_another_snapshots_file_is_not_overwritten(origin):
    first = origin.snapshot("twice")["status"]["artifact"]
    origin.hub.delete(ETCD_SNAPSHOT, "default/twice")
    origin.ctl("put", "later", "data")
    assert "exists" in condition_of(origin.snapshot("twice", status=1), "Ready")["message"]
    kept = (origin.volume("backups") / "twice.db").read_bytes()
    assert first["checksum"].endswith(hashlib.sha256(kept).hexdigest())


@pytest.mark.parametrize(
    ("damage", "checksum", "cause"),
    [
        (lambda whole: whole[: len(whole) // 2], None, "truncated or damaged"),
        (lambda whole: whole[:-32], None, "truncated or damaged"),
        (lambda whole: whole.replace(b"precious", b"spurious"), None, "truncated or damaged"),
        (lambda whole: whole, f"sha256:{'0' * 64}", "not the one given"),
    ],
    ids=["half", "no-hash", "altered", "other"],
)
def test_a_bad_snapshot_starts_no_member(origin, etcd, damage, checksum, cause):
    origin.snapshot("whole")
    backups = origin.volume("backups")
    (backups / "bad.db").write_bytes(damage((backups / "whole.db").read_bytes()))
    restore = {"source": on_volume("bad.db"), "checksum": checksum}
    etcd.hangar.apply(etcd_manifest(etcd.key, bootstrap={"restore": restore}), flags=["--no-wait"])
    assert cause in etcd.until("BootstrapFailed")
    assert not any(map(etcd.process, etcd.members))


def test_a_bad_snapshot_leaves_a_running_cluster_alone(origin):
    origin.snapshot("spoilt")
    (origin.volume("backups") / "spoilt.db").write_bytes(b"")
    pids = origin.pids()
    restore = ["etcd", "restore", "origin", "--snapshot=spoilt"]
    assert "will be lost" in origin.hangar(*restore, status=2).stderr
    assert "truncated" in origin.hangar(*restore, "--accept-data-loss", status=1).stderr
    origin.until("Ready")
    assert origin.pids() == pids and origin.get("precious") == "data"


def test_each_restore_moves_the_revision_forward_also_to_an_older_snapshot(etcd):
    revisions = [revision_of(etcd.create(1))]
    for name, is_new in (("older", True), ("newer", True), ("older", False)):
        if is_new:
            etcd.snapshot(name)
        etcd.hangar("etcd", "restore", etcd.name, f"--snapshot={name}", "--accept-data-loss")
        revisions.append(revision_of(etcd))
    assert all(10**9 <= after - before < 3 * 10**9 for before, after in pairwise(revisions))


def test_a_restore_that_never_serves_can_be_taken_back(etcd, hangar):
    locked = ManagedEtcd(hangar, "locked").create(1, tls=MUTUAL, auth={"enabled": True})
    locked.snapshot("locked")
    locked.delete()
    etcd.create(1).ctl("put", "precious", "data")
    restore = ["etcd", "restore", etcd.name, "--snapshot=locked"]
    assert "of EtcdCluster locked" in hangar(*restore, status=2).stderr
    assert "hangar etcd recover" in hangar(*restore, "--accept-data-loss", status=1).stderr
    hangar("etcd", "recover", etcd.name, "--accept-data-loss")
    assert etcd.get("precious") == "data" and len(etcd.members) == 1


def test_a_schedule_keeps_the_newest(etcd):
    def taken():
        listed = etcd.hub.list(ETCD_SNAPSHOT, "default")["items"]
        ours = [found for found in listed if found["spec"]["clusterRef"]["name"] == etcd.name]
        return {s["metadata"]["name"] for s in ours if dig(s, "status.phase") == "Complete"}

    def files():
        return {file.stem for file in (etcd.volume("backups") / "kept").glob("*.db")}

    etcd.create(
        1, snapshots={"schedule": "*/2 * * * * *", "keep": 2, "destination": on_volume("kept")}
    )
    ever = set()
    eventually(lambda: ever.update(taken()) or len(ever) >= 4)
    etcd.change(snapshots={"schedule": "0 0 1 1 *"})
    eventually(lambda: ever.update(taken()) or taken() == files() == set(sorted(ever)[-2:]))
    assert condition_of(etcd.resource, "BackedUp")["status"] == "True"
    assert "cron expression" in etcd.change("InvalidSchedule", snapshots={"schedule": "often"})
