import json
from collections import Counter

import pytest

from hangar import BadInput, HangarError

from harness import eventually

ZONE = "topology.kubernetes.io/zone"


def pod_spec(**more):
    return {"containers": [{"name": "main", "image": "example.com/none"}], **more}


def job(name, **annotations):
    metadata = {
        "annotations": {f"kubehangar.io/{k.replace('_', '-')}": v for k, v in annotations.items()}
    }
    template = {"metadata": metadata, "spec": pod_spec(restartPolicy="Never")}
    spec = {"backoffLimit": 0, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def small(hangar_hub):
    with hangar_hub.create(
        simulated_nodes=2,
        simulated_resources={"cpu": 2, "example.com/gpu": 1},
        simulated_labels={"tier": "gold"},
        simulated_taints=["spot=yes:PreferNoSchedule"],
    ) as tenant:
        yield tenant


def test_a_deployment_rolls_out_and_leaves_a_failed_zone(hangar, hangar_hub):
    hangar("create", "t", "--simulated-nodes", 100, "--simulated-zones", "a,b,c", "--no-merge")
    assert "100(simulated)" in hangar("list").stdout
    cluster = hangar_hub.tenant("t")
    zone_of = {n["metadata"]["name"]: n["metadata"]["labels"][ZONE] for n in cluster.find("nodes")}
    assert cluster.kubectl("get", "nodes").count(" Ready    simulated ") == len(zone_of) == 100
    cluster.kubectl("create", "deployment", "web", "--image=example.com/none", "--replicas=300")
    cluster.kubectl("rollout", "status", "deployment/web", "--timeout=3m")

    def running():
        pods = [pod for pod in cluster.find("pods") if pod["status"]["phase"] == "Running"]
        assert len({pod["status"]["podIP"] for pod in pods}) == len(pods)
        return Counter(zone_of[pod["spec"]["nodeName"]] for pod in pods)

    assert running().keys() == {"a", "b", "c"}
    assert hangar("simulate", "fail", "t", "zone/a").stderr == "Failed 34 nodes.\n"
    eventually(lambda: (now := running()).keys() == {"b", "c"} and now.total() == 300, 120)
    assert cluster.kubectl("get", "nodes").count("NotReady") == 34
    hangar("simulate", "recover", "t", "zone/a")
    eventually(lambda: not any(node["spec"].get("taints") for node in cluster.find("nodes")))

    hangar("scale", "t", "--simulated-nodes", 3)
    assert len(cluster.find("nodes")) == 3
    eventually(lambda: len(cluster.find("pods")) == running().total() == 300, 120)


def test_nodes_have_their_settings_and_heartbeats(small):
    node = small.get("node/simulated-2")
    assert node["status"]["allocatable"].items() >= {"cpu": "2", "example.com/gpu": "1"}.items()
    assert node["metadata"]["labels"]["tier"] == "gold"
    assert {"key": "spot", "value": "yes", "effect": "PreferNoSchedule"} in node["spec"]["taints"]
    own = {"name": "own", "labels": {"kubehangar.io/simulated": "true"}}
    small.apply({"apiVersion": "v1", "kind": "Node", "metadata": own})
    small.wait("node/own", timeout=30)
    small.remove("node/own")
    small.wait(
        "lease/simulated-2", "jsonpath={.spec.renewTime}", namespace="kube-node-lease", timeout=120
    )


def test_jobs_end_as_their_pods_say_and_a_pod_can_be_failed(small):
    small.apply(
        job("good"),
        job("bad", exit_code="3"),
        job("slow", run_for="1h"),
        job("gone", run_for="1h"),
    )
    small.wait("job/good", "condition=Complete", timeout=60)
    small.wait("job/bad", "condition=Failed", timeout=60)
    (pod,) = small.find("pods", selector="job-name=bad")
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    with pytest.raises(BadInput, match="not running on a simulated node"):
        small.fail(f"pod/{pod['metadata']['name']}")
    name = small.wait("pods", selector="job-name=slow", timeout=60)["metadata"]["name"]
    with pytest.raises(HangarError, match="invalid port"):
        small.kubectl("logs", name)
    small.fail(f"pod/{name}")
    small.wait("job/slow", "condition=Failed", timeout=60)
    small.kubectl("delete", "pods", "-l", "job-name=gone", "--timeout=60s")


def test_a_pods_finalizer_is_left_to_its_owner(small):
    sidecar = {"name": "side", "image": "example.com/none", "restartPolicy": "Always"}
    spec = pod_spec(initContainers=[sidecar, {"name": "init", "image": "example.com/none"}])
    metadata = {"name": "held", "finalizers": ["example.com/hold"]}
    small.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    states = small.wait("pod/held", timeout=60)["status"]["initContainerStatuses"]
    assert [list(one["state"]) for one in states] == [["running"], ["terminated"]]
    small.remove("pod/held")
    eventually(lambda: small.get("pod/held")["metadata"]["deletionGracePeriodSeconds"] == 0)
    small.kubectl("patch", "pod", "held", "-p", json.dumps({"metadata": {"finalizers": None}}))
    small.wait("pod/held", "delete", timeout=60)


def test_a_pod_is_unready_only_while_its_node_has_failed(small):
    spec = pod_spec(nodeName="simulated-2")
    small.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stays"}, "spec": spec})
    small.wait("pod/stays", timeout=20)
    small.fail("node/simulated-2", evict=False)
    small.settle()
    small.wait("pod/stays", "condition=Ready=False", timeout=1)
    small.recover("node/simulated-2")
    small.wait("pod/stays", timeout=20)
    for name, status in (("pod/stays", "False"), ("node/simulated-2", "Unknown")):
        missed = json.dumps({"status": {"conditions": [{"type": "Ready", "status": status}]}})
        small.kubectl("patch", name, "--subresource=status", "-p", missed)
        small.wait(name, timeout=20)


def test_pods_start_at_once_after_a_reset_and_after_a_restart(small):
    small.checkpoint()
    small.fail("node/simulated-1", evict=False)
    small.reset()
    small.stop()
    small.start()
    spec = pod_spec(nodeName="simulated-1")
    small.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "later"}, "spec": spec})
    small.wait("pod/later", timeout=20)
    small.wait("node/simulated-1", timeout=20)
