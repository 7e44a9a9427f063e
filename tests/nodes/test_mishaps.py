"""States from which a user has to find a way out."""

import re
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from hangar._kube.objects import CONFIG_MAP, VOLUME
from hangar._pki.certificates import Authority, Identity

from harness import eventually, sandbox
from harness.cluster import Cluster, helpers, pod
from harness.names import NODE_SET


@pytest.fixture(scope="module")
def odd(hangar):
    return Cluster.create(hangar, "odd", "--nodes=1", "--registry=5001")


def disk(cluster, path):
    uid = cluster.node_set()["metadata"]["uid"]
    (root,) = Path("/var/lib/hangar/v1").glob(f"*/{uid}/nodes/odd-worker/root")
    return root / path


def change(cluster, **spec):
    cluster.hangar.hub.patch(NODE_SET, "default/odd", {"spec": spec})


def test_a_registry_that_is_taken_away_leaves_no_trace(odd, hangar):
    hosts = disk(odd, "etc/containerd/certs.d/localhost:5001/hosts.toml")
    assert hosts.exists()
    hangar("scale", "odd", "--registry=none")
    assert not hosts.exists()
    assert not odd.client.get(CONFIG_MAP, "kube-public/local-registry-hosting")


def test_a_node_that_cannot_start_can_be_scaled_away(odd, hangar):
    mount = {"hostPath": "/dev/null/below", "nodePath": "/below"}
    change(odd, replicas=2, nodes=[{}, {"mounts": [mount]}])
    assert "On odd-worker2, the start fails" in hangar("start", "odd", status=1).stderr

    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["odd-worker2"]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Mi"},
        "local": {"path": "/a"},
    }
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    odd.apply(VOLUME.new("static", spec=spec))
    assert "erase PersistentVolume static" in hangar("scale", "odd", "--nodes=1", status=1).stderr
    odd.kubectl("delete", "pv", "static")
    hangar("scale", "odd", "--nodes=1")
    assert list(odd.nodes()) == ["odd-worker"]


def test_a_mounted_directory_can_become_a_file(odd, hangar, tmp_path):
    source = tmp_path / "config.json"
    change(odd, nodes=[{"mounts": [{"hostPath": str(source), "nodePath": "/config.json"}]}])
    hangar("start", "odd")
    hangar("stop", "odd")
    source.rmdir()
    source.write_text("now a file")
    hangar("start", "odd")
    mounts = {"volumeMounts": [{"name": "file", "mountPath": "/file"}]}
    volumes = [{"name": "file", "hostPath": {"path": "/config.json"}}]
    odd.apply(pod("reader", container=mounts, volumes=volumes))
    assert odd.shell("reader", "cat /file") == "now a file"


def test_a_node_whose_certificate_has_expired_joins_again(odd):
    boots = odd.boots()
    expired = Authority.create("any").issue(Identity("node"), validity=timedelta(0))
    for file in disk(odd, "var/lib/kubelet/pki").glob("kubelet-client-2*.pem"):
        file.write_bytes(expired.certificate + expired.key)
    eventually(lambda: odd.boots() != boots)
    assert eventually(lambda: odd.shell("reader", "echo back")) == "back"


def test_a_moved_home_says_how_to_move_the_disks(odd, hangar):
    hangar("down")
    eventually(lambda: not helpers(hangar))
    hangar.home = hangar.home.rename(hangar.home.with_name("moved"))
    hangar.env["HANGAR_HOME"] = str(hangar.home)
    remedy = re.search("run as root: (.*)", hangar("up").stderr)[1]
    subprocess.run(remedy, shell=True, check=True)
    hangar("start", "odd")
    assert eventually(lambda: odd.shell("reader", "echo moved")) == "moved"
    sandbox.run("rmdir", Path(remedy.split()[-2]).parent)
