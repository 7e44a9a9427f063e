import threading

import pytest

from hangar._kube.objects import NODE, dig

from harness import eventually
from harness.cluster import Cluster, claim, deployment, fetch, mounting, pod, service, serving
from harness.names import NODE_SET, TENANT

pytestmark = pytest.mark.tools("coredns 1.12.0")


@pytest.fixture(scope="module")
def old(hangar):
    return Cluster.create(
        hangar, "old", "--kubernetes-version=1.33", "--nodes=2", "--port=8080:30080"
    )


def versions(cluster):
    return sorted(
        dig(node, "status.nodeInfo.kubeletVersion")[:5] for node in cluster.nodes().values()
    )


def test_nodes_follow_the_control_plane_one_at_a_time(old, hangar):
    old.apply(
        claim("data"),
        deployment("keeper", **mounting("data")),
        deployment("web", serving("web"), replicas=2),
        service("web", {"port": 80, "nodePort": 30080}, type="NodePort"),
        pod("bare"),
    )
    assert old.shell("keeper", "echo kept > /data/file; echo done")
    old.running("web", 2)
    assert versions(old) == ["v1.33", "v1.33"]

    history, done = [], threading.Event()

    def record():
        while not done.is_set():
            for (node_set,) in hangar.hub.follow_all(
                NODE_SET, "default", fieldSelector="metadata.name=old"
            ):
                installed = dig(hangar.tenant("old"), "status.kubernetesResources.version.version")
                nodes = node_set["status"]["nodes"]
                history.append(
                    (
                        installed[:5],
                        [n["version"][:5] for n in nodes],
                        sum(n["ready"] for n in nodes),
                    )
                )

    (recorder := threading.Thread(target=record)).start()
    try:
        hangar("upgrade", "old", "--kubernetes-version=1.34")
    finally:
        done.set()
        recorder.join()

    assert versions(old) == ["v1.34", "v1.34"]
    assert min(ready for _, _, ready in history) == 1
    assert all(installed == "v1.34" for installed, nodes, _ in history if "v1.34" in nodes)
    assert not any(dig(node, "spec.unschedulable") for node in old.nodes().values())
    old.running("web", 2)
    assert eventually(lambda: fetch(8080)) == "web"
    assert eventually(lambda: old.shell("keeper", "cat /data/file")) == "kept"
    assert eventually(lambda: old.shell("bare", "curl -sf web")) == "web"
    old.kubectl("-n", "kube-system", "rollout", "status", "daemonset/kube-proxy")
    images = {
        p["spec"]["containers"][0]["image"]
        for p in old.pods("kube-proxy", "kube-system", "k8s-app")
    }
    assert images == {"hangar.invalid/kube-proxy:v1.34.3"}
    eventually(lambda: "coredns:v1.12.1" in old.kubectl("get", "deployments", "-A", "-o", "wide"))
    old.kubectl("-n", "kube-system", "rollout", "status", "deployment/coredns")


def test_a_flag_that_ends_the_kubelet_stops_the_roll_and_can_be_taken_back(old, hangar):
    def set_flags(flags):
        hangar.hub.patch(
            NODE_SET, "default/old", {"spec": {"template": {"kubeletExtraArgs": flags}}}
        )

    untouched = old.boots()["old-worker2"]
    set_flags(["--no-such-flag"])
    failure = hangar("start", "old", status=1).stderr
    assert "On old-worker, kubelet keeps exiting" in failure
    assert "unknown flag: --no-such-flag" in failure
    set_flags(None)
    hangar("start", "old")
    assert old.boots()["old-worker2"] == untouched


def test_labels_change_live_and_a_deleted_node_object_returns(old, hangar):
    def set_labels(labels):
        hangar.hub.patch(NODE_SET, "default/old", {"spec": {"template": {"labels": labels}}})
        hangar("start", "old")
        return old.nodes()["old-worker"]["metadata"]["labels"]

    boots, ranges = old.boots(), old.nodes()["old-worker"]["spec"]["podCIDRs"]
    assert "node-role.kubernetes.io/edge" in set_labels({"node-role.kubernetes.io/edge": ""})
    assert "node-role.kubernetes.io/edge" not in set_labels(None)
    old.client.delete(NODE, "old-worker")
    eventually(lambda: old.boots() == boots)
    assert old.nodes()["old-worker"]["spec"]["podCIDRs"] == ranges


def test_nodes_follow_a_changed_endpoint(old, hangar):
    profile = {"address": "127.0.0.1", "port": 16443}
    hangar.hub.patch(TENANT, "default/old", {"spec": {"networkProfile": profile}})
    hangar("start", "old")
    moved = Cluster(hangar, "old")
    assert eventually(lambda: moved.shell("keeper", "cat /data/file")) == "kept"


def test_kept_data_includes_the_volumes(old, hangar):
    manifest = TENANT.new("default/old", spec=hangar.tenant("old")["spec"])
    manifest["spec"]["dataStoreSchema"] = hangar.schema("old")
    assert "disks stay" in hangar("delete", "old", "--keep-data").stderr
    assert "left its nodes' disks" in hangar("create", "old", status=2).stderr
    hangar.apply(manifest)
    again = Cluster(hangar, "old")
    assert eventually(lambda: again.shell("keeper", "cat /data/file"), 120) == "kept"
