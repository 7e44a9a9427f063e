"""Clusters made from kind's files."""

import json

import pytest

from hangar._kube.objects import NODE, SERVICE
from hangar._kube.verbs import Request

from harness import eventually, sandbox
from harness.cluster import (
    Cluster,
    deployment,
    fetch,
    image_archive,
    pod,
    policy,
    service,
    serving,
)
from harness.objects import is_true

EVERYTHING = """
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: full
featureGates: {ImageVolume: true}
runtimeConfig: {batch/v1: "true", storagemigration.k8s.io/v1alpha1: false}
networking:
  ipFamily: dual
  podSubnet: 10.50.0.0/16,fd00:50::/56
  serviceSubnet: 10.60.0.0/16,fd00:60::/112
  apiServerPort: 16444
  kubeProxyMode: nftables
  dnsSearch: [corp.test]
containerdConfigPatches:
- |-
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."images.test"]
    endpoint = ["http://outside.test:5000"]
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."localhost:5001"]
    endpoint = ["http://kind-registry:5000"]
kubeadmConfigPatches:
- |
  kind: ClusterConfiguration
  apiServer:
    certSANs: [api.corp.test]
    extraArgs: {service-node-port-range: 100-200}
  etcd: {local: {dataDir: /tmp/etcd}}
nodes:
- role: control-plane
  image: kindest/node:v1.33.4@sha256:0123
  kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    nodeRegistration:
      kubeletExtraArgs: {node-labels: "ingress-ready=true", max-pods: "42"}
  extraPortMappings:
  - {containerPort: 80, hostPort: 8088}
  - {containerPort: 81}
- role: worker
  extraMounts:
  - {hostPath: shared, containerPath: /shared, propagation: HostToContainer}
  - {hostPath: kind.yaml, containerPath: /etc/kind.yaml, readOnly: true}
- role: worker
  labels: {tier: back}
"""


def create(hangar, name, text):
    (hangar.directory / "kind.yaml").write_text(text)
    return Cluster.create(hangar, name, "--config=kind.yaml")


def small(networking):
    header = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4"}
    return json.dumps(header | {"networking": networking})


def push(name):
    source = f"docker-archive:{image_archive()}"
    sandbox.run("skopeo", "copy", "--dest-tls-verify=false", source, f"docker://{name}")


@pytest.mark.tools("coredns 1.12.0")
def test_a_file_with_everything(hangar, outside):
    full = create(hangar, "full", EVERYTHING)
    (warning,) = [line for line in full.created.stderr.splitlines() if "Warning" in line]
    assert "kubeadmConfigPatches[0] ClusterConfiguration.etcd.local" in warning
    for flags in ([], ["--registry=localhost:5001"], ["--nodes=2"]):
        again = hangar("create", "--config=kind.yaml", *flags).stderr
        assert "Warning" not in again.replace(warning, "")

    first, second = full.nodes().values()
    assert first["metadata"]["labels"]["ingress-ready"] == "true"
    assert second["metadata"]["labels"]["tier"] == "back"
    assert [node["status"]["capacity"]["pods"] for node in (first, second)] == ["42", "110"]
    assert first["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.33.4")
    settings = full.client.send(Request("GET", NODE.path("full-worker") + "/proxy/configz"))
    assert settings["kubeletconfig"]["featureGates"] == {"ImageVolume": True}
    assert full.client.server == "https://127.0.0.1:16444"
    full.kubectl("--tls-server-name=api.corp.test", "get", "namespaces")

    push(f"{sandbox.OUTSIDE}:5000/far:1")
    push("localhost:5001/near:1")
    mounts = {"/shared": "shared", "/etc/kind.yaml": "file"}
    front = {
        "ports": [{"containerPort": 80, "hostPort": 80}],
        "volumeMounts": [
            {"name": name, "mountPath": path, "mountPropagation": "HostToContainer"}
            for path, name in mounts.items()
        ],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for path, name in mounts.items()]
    full.apply(
        pod("front", serving("front"), "full-worker", "images.test/far:1", front, volumes=volumes),
        deployment("back", serving("back"), "full-worker2", "localhost:5001/near:1"),
        service(
            "back",
            {"port": 80, "nodePort": 150},
            type="NodePort",
            ipFamilyPolicy="RequireDualStack",
        ),
    )
    assert eventually(lambda: fetch(8088)) == "front"
    assert sandbox.run(*outside, "curl", "-s", f"{sandbox.UPLINK}:8088") == "front\n"
    addresses = [entry["ip"] for entry in full.running("back")[0]["status"]["podIPs"]]
    assert [address[:6] for address in addresses] == ["10.50.", "fd00:5"]
    for family in "46":
        assert (
            eventually(lambda f=family: full.shell("front", f"curl -sf -m 2 -{f} back")) == "back"
        )
    both = {"type": "LoadBalancer", "ipFamilyPolicy": "RequireDualStack"}
    full.apply(service("back", {"port": 80, "nodePort": 150}, **both))
    full.load_balancer("default/back")
    balanced = full.client.get(SERVICE, "default/back")["status"]["loadBalancer"]["ingress"]
    assert [eventually(lambda one=one: fetch(80, one["ip"])) for one in balanced] == ["back"] * 2
    full.apply(policy("deny", "back"))
    for family in "46":
        eventually(lambda f=family: not full.shell("front", f"curl -sf -m 1 -{f} back"))
    assert "corp.test" in full.shell("front", "cat /etc/resolv.conf")

    assert full.shell("front", "echo out > /shared/file; echo > /etc/kind.yaml") is None
    shared = hangar.directory / "shared"
    assert (shared / "file").read_text() == "out\n"
    (late := shared / "late").mkdir()
    sandbox.run("mount", "-t", "tmpfs", "tmpfs", late)
    (late / "file").write_text("in")
    assert full.shell("front", "cat /shared/late/file") == "in"
    sandbox.run("umount", late)
    hangar("delete", "full")
    assert (shared / "file").exists()


def test_ipv6_alone(hangar):
    six = create(hangar, "six", small({"ipFamily": "ipv6"}))
    six.apply(pod("web", serving("six")), service("web", {"port": 80}), pod("client"))
    assert six.running("web")[0]["status"]["podIP"].startswith("fd00:10:244:")
    assert eventually(lambda: six.shell("client", "curl -sf -m 2 web")) == "six"
    assert six.shell("client", "curl -skf https://kubernetes.default/livez") == "ok"
    hangar("delete", "six")


def test_room_for_another_cni_and_a_proxy_for_pulls(hangar, sandbox_directory):
    push(f"{sandbox.OUTSIDE}:5000/proxied:1")
    mirror = '[plugins."io.containerd.grpc.v1.cri".registry.mirrors."images.test"]\n'
    mirror += 'endpoint = ["http://outside.test:5000"]'
    file = json.loads(small({"disableDefaultCNI": True, "kubeProxyMode": "none"}))
    usual = hangar.env
    hangar.env = usual | dict.fromkeys(
        ("http_proxy", "HTTPS_PROXY"), "http://someone:hunter2@localhost:3128"
    )
    try:
        bare = create(hangar, "bare", json.dumps(file | {"containerdConfigPatches": [mirror]}))
    finally:
        hangar.env = usual
    assert not is_true(bare.nodes()["bare-worker"], "Ready")
    assert bare.kubectl("get", "daemonsets", "-A") == ""

    plugin = {"cniVersion": "1.0.0", "name": "own", "type": "bridge"}
    plugin["ipam"] = {"type": "host-local", "subnet": "10.244.0.0/24"}
    installer = pod(
        "cni",
        f"echo '{json.dumps(plugin)}' > /cni/10-own.conf; sleep 9999",
        image="images.test/proxied:1",
        container={"volumeMounts": [{"name": "cni", "mountPath": "/cni"}]},
        volumes=[{"name": "cni", "hostPath": {"path": "/etc/cni/net.d"}}],
        hostNetwork=True,
        tolerations=[{"operator": "Exists"}],
    )
    bare.apply(installer)
    eventually(lambda: is_true(bare.nodes()["bare-worker"], "Ready"))
    assert "/v2/proxied/" in (sandbox_directory / "proxy.log").read_text()
    logs = "".join(log.read_text(errors="replace") for log in hangar.home.glob("logs/*/*.log"))
    assert "hunter2" not in logs + json.dumps(bare.node_set()) + sandbox.run(
        "ps", "-eww", "-o", "args"
    )
    hangar("delete", "bare")
