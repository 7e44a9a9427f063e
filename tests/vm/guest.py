"""Inside the virtual machine, where everything takes ten times as long or more."""

import json
from pathlib import Path

from hangar._kube.objects import dig

from harness import eventually, sandbox
from harness.cluster import Cluster, fetch, image_archive, pod, policy, service, serving

CGROUPS = Path("/sys/fs/cgroup")
PATIENCE = "--timeout=30m"
SECONDS = 900


def test_a_node(fresh):
    assert (CGROUPS / "cgroup.controllers").exists()
    file = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4"}
    file["networking"] = {"kubeProxyMode": "ipvs"}
    fresh("up", PATIENCE)
    assert (
        "Warning"
        not in fresh("create", "vm", "--config=-", PATIENCE, input=json.dumps(file)).stderr
    )
    fresh("load", "vm", image_archive(), PATIENCE)
    vm, limited = Cluster(fresh, "vm"), {"resources": {"limits": {"memory": "32Mi"}}}
    vm.apply(
        pod("web", serving("page")),
        service("web", {"port": 80}, type="LoadBalancer"),
        pod("client"),
        pod(
            "greedy",
            "exec dd if=/dev/zero of=/dev/null bs=200M",
            container=limited,
            restartPolicy="Never",
        ),
    )

    def from_a_pod():
        return vm.attempt("exec", "client", "--", "curl", "-sf", "-m", "10", "web").stdout.strip()

    def ending():
        statuses = dig(vm.pods("greedy")[0], "status.containerStatuses", [{}])
        return dig(statuses[0], "state.terminated.reason")

    address = vm.load_balancer("default/web")
    assert (
        eventually(from_a_pod, SECONDS)
        == eventually(lambda: fetch(80, address), SECONDS)
        == "page"
    )
    assert (
        "0A60000A:0035" in Path(f"/proc/{vm.processes('vm-worker')[0].pid}/net/ip_vs").read_text()
    )
    assert eventually(ending, SECONDS) == "OOMKilled"
    vm.apply(policy("deny", "web"))
    eventually(lambda: not (fetch(80, address) or from_a_pod()), SECONDS)
    vm.kubectl("delete", "networkpolicy", "deny")

    fresh("checkpoint", "vm", PATIENCE)  # It freezes the node's cgroup.
    fresh("stop", "vm", PATIENCE)
    assert not list(CGROUPS.glob("hangar-*")) and "hangar" not in sandbox.run("ip", "link")
    fresh("start", "vm", PATIENCE)
    assert eventually(from_a_pod, SECONDS) == "page"
