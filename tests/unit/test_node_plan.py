import json
import random
import tomllib
from ipaddress import IPv4Network

import pytest
import yaml

from hangar._api.tenant import Tenant
from hangar._features.nodes import containerd
from hangar._features.nodes.plan import NodePlanner, node_name
from hangar._features.nodes.resource import NodeSetSpec
from hangar._features.nodes.status import Observed
from hangar._features.tenant.config import LocalNodes, TenantConfig
from hangar._helper import rootfs, subnets
from hangar._kube.models import Node
from hangar._local_cluster import NodeStatus, Subnet
from hangar._support.address import Address
from hangar._support.errors import HangarError, Stalled

from harness import tenant_manifest

SUBNET = "10.213.0.0/24"
NODES = LocalNodes("id", Subnet(SUBNET), 1, "iptables", "1.12.1")
CRI = f'[plugins."{containerd.CRI}"'


def planner(spec=None, proxies=None, **tenant):
    return NodePlanner(
        TenantConfig.of(Tenant.parse(tenant_manifest("t", **tenant)), NODES),
        NodeSetSpec.parse(spec or {}),
        Subnet(SUBNET),
        Address("10.213.0.1", 20001),
        "sha256:ca",
        proxies or {},
    )


def boot(*arguments, number=1, **options):
    return planner(*arguments, **options).node(number, {}, []).boot


def containerd_config(**spec):
    return tomllib.loads(boot(spec).files["/etc/containerd/config.toml"])


def cri(config):
    return config["plugins"][containerd.CRI]


@pytest.mark.parametrize(
    ("spec", "restarts"),
    [
        ({"replicas": 5}, False),
        ({"template": {"labels": {"a": "b"}}}, False),
        ({"nodes": [{"ports": [{"hostPort": 80, "nodePort": 80}]}]}, False),
        ({"images": [{"path": "/a.tar"}]}, False),
        ({"registryPorts": [5001]}, False),
        ({"nodes": [{}, {"kubeletExtraArgs": ["--v=2"]}]}, False),
        ({"nodes": [{"kubeletExtraArgs": ["--v=2"]}]}, True),
        ({"template": {"mounts": [{"hostPath": "/a", "nodePath": "/b"}]}}, True),
        ({"containerd": {"patches": ["oom_score = 1"]}}, True),
    ],
)
def test_which_changes_restart_the_first_node(spec, restarts):
    assert (boot(spec).revision != boot().revision) == restarts


def test_a_nodes_own_kubelet_settings_win():
    spec = {
        "template": {"kubeletConfiguration": {"maxPods": 50, "failSwapOn": True}},
        "nodes": [{"kubeletConfiguration": {"maxPods": 60}}],
    }
    files = [boot(spec, number=n).files["/etc/hangar/kubelet/hangar.conf"] for n in (1, 2)]
    settings = [(c["maxPods"], c["failSwapOn"]) for c in map(yaml.safe_load, files)]
    assert settings == [(60, True), (50, True)]


def test_the_kubelets_wiring_cannot_be_replaced():
    with pytest.raises(Stalled, match="Only Hangar sets --node-ip"):
        boot({"template": {"kubeletExtraArgs": ["--node-ip=10.0.0.1"]}})


def test_what_a_kubelet_would_register_is_on_the_node_made_for_it():
    flags = ["--register-with-taints=a=b:NoSchedule,c:NoExecute", "--node-labels=d=e"]
    plan = planner({"template": {"kubeletExtraArgs": flags}})
    assert plan.node_object(1)["metadata"]["labels"]["d"] == "e"
    taints = [tuple(taint.values()) for taint in plan.first_spec(1, [])["taints"]]
    assert taints == [("a", "b", "NoSchedule"), ("c", "", "NoExecute")]


def test_a_mount_that_would_spread_to_the_host_is_refused():
    outer = {"hostPath": "/a", "nodePath": "/data", "propagation": "Bidirectional"}
    with pytest.raises(Stalled, match="/data/in is under"):
        boot({"template": {"mounts": [{"hostPath": "/b", "nodePath": "/data/in"}, outer]}})


def test_links_in_a_node_do_not_lead_writes_out_of_it(tmp_path):
    (root := tmp_path / "root").mkdir()
    (outside := tmp_path / "file").write_text("the host's")
    (root / "file").symlink_to(outside)
    (root / "out").symlink_to(tmp_path)
    rootfs.write(root, "/file", "the node's")
    for path in ("/out/file", "../file"):
        with pytest.raises(HangarError, match="out of the node"):
            rootfs.write(root, path, "the node's")
    assert (outside.read_text(), (root / "file").read_text()) == ("the host's", "the node's")


def test_the_longest_names_still_fit_a_label():
    assert node_name("dev", 1) == "dev-worker"
    assert len(node_name("a" * 63, 32)) == 63


@pytest.mark.parametrize(
    ("proxy", "in_the_node", "lent"),
    [
        ("http://proxy.test:3128", "http://proxy.test:3128", ()),
        ("http://me:p%40ss@localhost:3128/", "http://me:p%40ss@10.213.0.1:3128/", (3128,)),
        ("127.0.0.1:8080", "http://10.213.0.1:8080", (8080,)),
        ("socks5://localhost", "socks5://10.213.0.1:1080", (1080,)),
    ],
)
def test_a_proxy_on_loopback_is_lent_to_the_nodes(proxy, in_the_node, lent):
    proxies = {"HTTPS_PROXY": proxy, "NO_PROXY": "corp.test"}
    env = boot(proxies=proxies).env
    assert env["HTTPS_PROXY"] == in_the_node
    assert {"corp.test", SUBNET, "10.96.0.0/16", ".svc"} <= set(env["NO_PROXY"].split(","))
    assert planner(proxies=proxies).cluster([], [], "/logs").loopback_ports == lent


def test_a_malformed_proxy_is_not_repeated():
    with pytest.raises(Stalled, match="is not a URL") as refusal:
        boot(proxies={"HTTP_PROXY": "http://me:hunter2@localhost:port"})
    assert "hunter2" not in str(refusal.value)


def test_a_range_over_the_nodes_subnet_is_refused():
    with pytest.raises(Stalled, match=r"10\.212\.0\.0/15 overlaps"):
        planner(networkProfile={"podCidr": "10.212.0.0/15"}).check()


def test_pods_get_addresses_from_their_nodes_ranges():
    ranges = ["10.244.1.0/24", "fd00:1::/64"]
    files = planner().node(1, {}, ranges).files
    ipam = json.loads(files["/etc/cni/net.d/50-hangar.conflist"])["plugins"][0]["ipam"]
    assert [entry["subnet"] for (entry,) in ipam["ranges"]] == ranges
    without = planner({"network": {"defaultCNI": False}}).node(1, {}, ranges)
    assert not [path for path in without.files if "cni" in path]


def test_containerd_patches_merge_in_order_and_only_in_its_dialect():
    patches = [f"{CRI}]\nstats_collect_period = {n}" for n in (1, 2)]
    patches.append("version = 3\nroot = '/elsewhere'")
    step = {"op": "remove", "path": f"/plugins/{containerd.CRI}/disable_apparmor"}
    config = containerd_config(containerd={"patches": patches, "jsonPatches": [step]})
    assert cri(config)["stats_collect_period"] == 2
    assert "sandbox_image" in cri(config) and "disable_apparmor" not in cri(config)
    assert "root" not in config


def test_a_local_registry_follows_the_style_of_the_patches():
    older = {"patches": [f'{CRI}.registry.mirrors."a.test"]\nendpoint = ["http://b.test"]']}
    registry = cri(containerd_config(registryPorts=[5001], containerd=older))["registry"]
    assert list(registry) == ["mirrors"]
    assert registry["mirrors"]["localhost:5001"] == {"endpoint": ["http://10.213.0.1:5001"]}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"patches": ["a = "]}, r"patches\[0\] is not TOML"),
        ({"patches": ["plugins = 1"]}, "no usable configuration"),
        ({"jsonPatches": [{"op": "remove", "path": "/none"}]}, "cannot remove /none"),
        ({"jsonPatches": [{"op": "add", "path": "/a", "value": None}]}, "no usable configuration"),
    ],
)
def test_bad_containerd_patches_are_named(settings, complaint):
    with pytest.raises(Stalled, match=complaint):
        containerd_config(containerd=settings)


@pytest.mark.parametrize(("boot_id", "up"), [("this", True), ("next", False), ("", False)])
def test_ready_counts_only_from_the_boot_that_runs(boot_id, up):
    status = {"nodeInfo": {"bootID": "this"}, "conditions": [{"type": "Ready", "status": "True"}]}
    resource = Node.parse({"metadata": {}, "status": status})
    node = Observed(1, "n", "10.213.0.2", NodeStatus(boot_id), resource, None)
    assert node.is_up() == up


@pytest.mark.parametrize("seed", range(10))
def test_subnets_avoid_whatever_is_taken(seed):
    chance, taken = random.Random(seed), {}
    for _ in range(30):
        near = int(IPv4Network("10.213.0.0/16")[chance.randrange(2**14)])
        taken[IPv4Network((near, chance.choice([8, *range(20, 33)])), strict=False)] = "a route"
        chosen = IPv4Network(subnets.choose(None, taken))
        assert chosen.prefixlen == 24 and not any(map(chosen.overlaps, taken))
        taken[chosen] = "a cluster"


def test_a_requested_subnet_that_is_taken_says_by_what():
    with pytest.raises(Stalled, match="overlaps the office"):
        subnets.choose("10.1.2.0/24", {IPv4Network("10.1.0.0/16"): "the office"})
