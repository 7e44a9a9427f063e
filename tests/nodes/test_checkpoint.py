from pathlib import Path

import pytest

from hangar._kube.objects import NODE, POD, dig

from harness import eventually
from harness.cluster import Cluster, claim, deployment, image_archive, mounting, pod

COUNTING = (
    "n=$(cat /data/a || echo 0); while :; do n=$((n+1)); "
    "echo $n > /data/next; mv /data/next /data/a; "
    "echo $n > /data/next; mv /data/next /data/b; done"
)


@pytest.fixture(scope="module")
def cluster(hangar):
    cluster = Cluster.create(hangar, "t", "--nodes=1")
    hangar("load", "t", image_archive("app:dev", "ls", "mv"))
    cluster.apply(claim("data"), deployment("db", image="app:dev", **mounting("data")))
    assert cluster.shell("db", "echo first > /data/rows; echo done") == "done"
    return cluster


def read(cluster, script):
    return eventually(lambda: cluster.shell("db", script), 120)


def test_a_reset_brings_back_volumes_images_and_labels_and_keeps_the_node(hangar, cluster):
    uids = [
        one["metadata"]["uid"] for one in (*cluster.running("db"), cluster.nodes()["t-worker"])
    ]
    hangar("checkpoint", "t", "first")
    cluster.shell("db", "echo second > /data/rows")
    hangar("checkpoint", "t", "second")
    hangar("load", "t", image_archive("app:dev", "du"))
    cluster.kubectl("cordon", "t-worker")
    cluster.kubectl("delete", "deployment/db", "pvc/data")
    eventually(lambda: not cluster.kubectl("get", "pv", "-o=name"))

    hangar("reset", "t", "first")
    assert not dig(cluster.client.get(NODE, "t-worker"), "spec.unschedulable")
    assert read(cluster, "cat /data/rows; ls /usr/local/bin/ls") == "first\n/usr/local/bin/ls"
    assert [
        one["metadata"]["uid"] for one in (*cluster.running("db"), cluster.nodes()["t-worker"])
    ] == uids
    cluster.apply(pod("new", image="app:dev"))
    assert cluster.shell("new", "ls /usr/local/bin/ls")
    hangar("reset", "t")
    assert read(cluster, "cat /data/rows") == "second" and not cluster.client.get(
        POD, "default/new"
    )

    for label in ("first", "second"):
        hangar("checkpoint", "t", label, "--delete")
    assert not list(Path("/var/lib/hangar").glob("v1/*/*/checkpoints/*"))


def test_the_files_of_a_checkpoint_are_of_one_moment(hangar, cluster):
    cluster.apply(
        claim("busy"), deployment("writer", COUNTING, image="app:dev", **mounting("busy"))
    )
    eventually(lambda: cluster.shell("writer", "cat /data/b"))
    hangar("checkpoint", "t", "busy")
    (saved,) = Path("/var/lib/hangar").glob(
        "v1/*/*/checkpoints/*/*/root/var/lib/hangar-volumes/*/a"
    )
    assert int(saved.read_text()) - int(saved.with_name("b").read_text()) in (0, 1)
    assert int(cluster.shell("writer", "sleep 0.2; cat /data/a")) > int(saved.read_text())
    cluster.kubectl("delete", "deployment/writer", "pvc/busy")
    hangar("checkpoint", "t", "busy", "--delete")


def test_an_archive_carries_volumes_into_a_tenant_that_is_made_again(hangar, cluster, tmp_path):
    cluster.shell("db", "echo archived > /data/rows")
    hangar("backup", "t", "--volumes", "--to", file := tmp_path / "t.hangar")
    cluster.shell("db", "echo later > /data/rows")
    hangar("restore", "t", "--from", file, "--accept-data-loss")
    assert read(cluster, "cat /data/rows") == "archived"

    hangar("delete", "t", "--purge")
    assert "left out" in hangar("restore", "other", "--from", file).stderr
    assert (
        "no local nodes"
        in hangar("backup", "other", "--volumes", "--to", tmp_path / "o", status=1).stderr
    )
    hangar("delete", "other", "--purge")
    hangar("restore", "t", "--from", file)
    hangar("load", "t", image_archive("app:dev", "ls", "mv"))
    assert read(Cluster(hangar, "t"), "cat /data/rows") == "archived"
