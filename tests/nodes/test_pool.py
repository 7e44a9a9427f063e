"""A Pool whose tenants have a real node, and simulated ones beside it."""

import json

from hangar import Hub

from harness.names import POOL


def test_a_claimed_tenant_has_both_kinds_of_nodes_and_real_pods_stay_on_the_real_one(hangar):
    template = {"metadata": {"annotations": {"kubehangar.io/simulated-nodes": "5"}}, "spec": {}}
    pool = POOL.new("default/warm", spec={"size": 1, "nodes": 1, "template": template})
    hangar.apply(pool, flags=["--no-wait"])
    with Hub(home=hangar.home) as hub:
        hub.wait("tenants", "condition=Ready", selector="kubehangar.io/pool")
        cluster = hub.claim("warm")
        hub.remove("pool/warm")
        nodes = cluster.kubectl("get", "nodes")
        assert (nodes.count(" Ready "), nodes.count(" simulated ")) == (6, 5)
        assert "1/1+5(simulated)" in hangar("list").stdout
        dns = cluster.find("pods", selector="k8s-app=kube-dns", namespace="kube-system")
        assert dns and not any(pod["spec"]["nodeName"].startswith("simulated") for pod in dns)
        cluster.kubectl("create", "deployment", "web", "--image=example.com/none", "--replicas=0")
        placement = {
            "nodeSelector": {"kubehangar.io/simulated": "true"},
            "tolerations": [{"key": "kubehangar.io/simulated", "operator": "Exists"}],
        }
        patch = {"spec": {"replicas": 10, "template": {"spec": placement}}}
        cluster.kubectl("patch", "deployment", "web", "-p", json.dumps(patch))
        cluster.wait("deployment/web", timeout=60)
        cluster.delete()
        hub.wait("nodesets", "delete", selector="kubehangar.io/pool")
