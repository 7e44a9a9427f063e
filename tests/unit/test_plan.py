from datetime import timedelta

import pytest

from hangar._api.tenant import Tenant
from hangar._features.tenant import credentials
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.placement import Storage
from hangar._features.tenant.plan import addons, control_plane, kubeadm
from hangar._kube.merge import merged
from hangar._pki import keys
from hangar._pki.certificates import Authority
from hangar._support import flags
from hangar._support.address import Address
from hangar._support.errors import Stalled
from hangar._workload import Exposure, expand

from harness import tenant_manifest

ADDRESS = Address("127.0.0.1", 20001)
EXPOSURE = Exposure(ADDRESS, ADDRESS, ADDRESS, ADDRESS.host)
ROOTS = {name: root.complete(root.create(None)) for name, root in credentials.ROOTS.items()}
USUAL_LEAVES = set(credentials.LEAVES) - {*credentials.KONNECTIVITY_LEAVES, credentials.KWOK}
DATASTORE_CA = Authority.create("datastore")


def tenant_of(manifest):
    return TenantConfig.of(Tenant.parse(merged(manifest, {"metadata": {"uid": "uid"}})))


def leaves(manifest, current, roots=ROOTS, **options):
    draft = credentials.Leaves(tenant_of(manifest), current, **options)
    return credentials.plan_leaves(draft, EXPOSURE, roots, DATASTORE_CA, "user")


SECRETS = ROOTS | leaves(tenant_manifest("t"), {}).wanted


def plan(manifest):
    storage = Storage(["127.0.0.1:2379"], "/schema")
    return control_plane.plan_control_plane(tenant_of(manifest), EXPOSURE, storage, SECRETS)


@pytest.mark.parametrize(
    ("kubernetes", "tag"),
    [
        ("v1.34.3", "v1.12.1"),
        ("v1.35.0", "v1.13.1"),
        ("v1.36.2", "v1.14.2"),
        ("v1.37.0", "v1.14.6"),
    ],
)
def test_coredns_is_the_one_that_kubeadm_chooses(kubernetes, tag):
    asked = {"kubernetes": {"version": kubernetes, "kubelet": {}}, "addons": {"coreDNS": {}}}
    planned = addons.plan_addons(tenant_of(tenant_manifest("t", **asked)), EXPOSURE)["coreDNS"]
    (pod,) = [r["spec"]["template"]["spec"] for kind, r in planned if kind.name == "Deployment"]
    assert pod["containers"][0]["image"].endswith(f"/coredns/coredns:{tag}")


@pytest.mark.parametrize(
    ("version", "extra", "gates"),
    [
        ("v1.33.4", [], {}),
        ("v1.34.3", [], {"ListFromCacheSnapshot": False}),
        ("v1.37.3", ["--feature-gates=A=true"], {"ListFromCacheSnapshot": False, "A": True}),
        ("v1.34.3", ["--emulated-version=1.32"], {}),
    ],
)
def test_pages_come_from_an_etcd_that_compacts_itself(version, extra, gates):
    asked = {"kubernetes": {"version": version, "kubelet": {}}}
    manifest = tenant_manifest("t", deployment={"extraArgs": {"apiServer": extra}}, **asked)
    components = plan(manifest).workload.template.components
    (args,) = (one.args for one in components if one.name == "kube-apiserver")
    assert flags.feature_gates(args) == gates


def test_planning_again_changes_nothing():
    again = leaves(tenant_manifest("t"), SECRETS)
    assert (ROOTS | again.wanted, again.reissued) == (SECRETS, {})


def test_scaling_does_not_change_the_revision():
    one, three = (plan(tenant_manifest("t", n)).workload for n in (1, 3))
    assert one.template.revision == three.template.revision


def test_only_what_a_change_touches_is_reissued():
    manifest = tenant_manifest("t", networkProfile={"certSANs": ["*.example.test", "::1"]})
    assert list(leaves(manifest, SECRETS).reissued) == [credentials.API_SERVER]
    other_ca = credentials.ROOTS["ca"].create(None)
    reissued = leaves(tenant_manifest("t"), SECRETS, ROOTS | {"ca": other_ca}).reissued
    untouched = {credentials.FRONT_PROXY_CLIENT, credentials.DATASTORE_CERTIFICATE}
    assert set(reissued) == USUAL_LEAVES - untouched


@pytest.mark.parametrize("junk", [b"", b"\xff\x00", b"[1", b"- a", b"current-context: x"])
def test_damaged_leaves_are_replaced(junk):
    damaged = {name: dict.fromkeys(SECRETS[name], junk) for name in USUAL_LEAVES}
    assert set(leaves(tenant_manifest("t"), damaged).reissued) == USUAL_LEAVES


def test_a_replaced_service_account_key_is_trusted_beside_the_old_one():
    old, key = ROOTS[credentials.SERVICE_ACCOUNT_KEY], keys.generate()
    complete = credentials.ROOTS[credentials.SERVICE_ACCOUNT_KEY].complete
    data = complete(old | {"sa.key": keys.private_pem(key)})
    assert data["sa.pub"] == keys.public_pem(key) + old["sa.pub"]
    assert complete(data) == data


@pytest.mark.parametrize("component", ["apiServer", "controllerManager", "scheduler"])
def test_extra_args_follow_one_rule_and_stay_text(component):
    mine = ["--x=$(PORT) ${a} {b}", "--x=2", "--requestheader-group-headers=G"]
    arguments = {component: ["--secure-port=1", *mine]}
    planned = plan(tenant_manifest("t", deployment={"extraArgs": arguments}))
    (args,) = (c.args for c in planned.workload.template.components if "--x=2" in c.args)
    assert [expand(arg, lambda *_: "?") for arg in args[-3:]] == mine
    assert "--secure-port=1" not in args and "--secure-port" in planned.ignored_flags[0]
    assert sum(arg.startswith("--requestheader-group-headers") for arg in args) == 1


def test_an_authorization_file_displaces_the_default_mode():
    arguments = {"apiServer": ["--authorization-config=/a"]}
    server = plan(tenant_manifest("t", deployment={"extraArgs": arguments})).workload
    assert not [a for a in server.template.components[0].args if "authorization-mode" in a]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"networkProfile": {"address": "example.test"}}, "not one IP address"),
        ({"networkProfile": {"address": "0.0.0.0"}}, "not one IP address"),
        ({"networkProfile": {"serviceCidr": "10.0.0.0/30"}}, "fewer than 32"),
        ({"networkProfile": {"dnsServiceIPs": ["10.1.0.10"]}}, "outside the service range"),
        ({"annotations": {"kubehangar.io/key-algorithm": "DSA"}}, "Choose from ECDSA-P256"),
        ({"deployment": {"extraArgs": {"scheduler": ["\0file:ca.key\0"]}}}, "NUL"),
    ],
)
def test_invalid_specs(fields, complaint):
    with pytest.raises(Stalled, match=complaint):
        plan(tenant_manifest("t", **fields))


def test_dual_stack():
    profile = {"serviceCidrs": ["10.96.0.0/16", "fd00::/120"], "advertiseAddress": "fd00:1::1"}
    tenant = tenant_of(tenant_manifest("t", networkProfile=profile))
    assert tenant.dns_addresses == ["10.96.0.10", "fd00::10"]
    assert {"10.96.0.1", "fd00::1", "fd00:1::1"} <= credentials.serving_hosts(tenant, EXPOSURE)
    assert "https://[fd00:1::1]:20001" in str(kubeadm.plan_bootstrap(tenant, EXPOSURE, b"ca"))


@pytest.mark.parametrize(("version", "api"), [("v1.30.3", "v1beta3"), ("v1.31.4", "v1beta4")])
def test_kubeadm_gets_a_configuration_that_its_version_reads(version, api):
    tenant = tenant_of(tenant_manifest("t", kubernetes={"version": version, "kubelet": {}}))
    assert (
        f"kubeadm.k8s.io/{api}" in kubeadm.hub_config_map(tenant, ADDRESS)["ClusterConfiguration"]
    )


def test_an_early_deadline_renews_all_but_paused_secrets():
    options = {"renew_within": timedelta(days=366), "never_renewed": [credentials.ADMIN]}
    reissued = leaves(tenant_manifest("t"), SECRETS, **options).reissued
    assert set(reissued) == USUAL_LEAVES - {credentials.ADMIN}


def kubelet(*patches):
    kubernetes = {"version": "v1.34.3", "kubelet": {"configurationJSONPatches": list(patches)}}
    return kubeadm.kubelet_configuration(tenant_of(tenant_manifest("t", kubernetes=kubernetes)))


@pytest.mark.parametrize(
    ("op", "path", "value", "changes"),
    [
        ("replace", "/cgroupDriver", "cgroupfs", {"cgroupDriver": "cgroupfs"}),
        ("replace", "/maxPods", 50, {"maxPods": 50}),
        ("add", "/featureGates/A", True, {"featureGates": {"A": True}}),
        ("add", "/clusterDNS/-", "10.0.0.1", {"clusterDNS": ["10.96.0.10", "10.0.0.1"]}),
        ("add", "/tlsCipherSuites/-", "A", {"tlsCipherSuites": ["A"]}),
        ("remove", "/imageMaximumGCAge", None, {}),
        ("remove", "/logging/options/json", None, {}),
    ],
)
def test_kubelet_patches_may_name_defaults_that_are_left_out(op, path, value, changes):
    assert kubelet({"op": op, "path": path, "value": value}) == kubelet() | changes


@pytest.mark.parametrize(
    "patch",
    [
        {"op": "add", "path": "maxPods", "value": 1},
        {"op": "add", "path": "/maxPods"},
        {"op": "add", "path": "/kind/deeper", "value": 1},
        {"op": "test", "path": "/kind", "value": "Other"},
        {"op": "move", "path": "/a", "from": "/none"},
        {"op": "replace", "path": "", "value": 1},
    ],
)
def test_bad_kubelet_patches_are_named(patch):
    with pytest.raises(Stalled, match=r"configurationJSONPatches\[0\] cannot"):
        kubelet(patch)


def test_kubelet_patches_cannot_grow_without_bound():
    doubling = [
        {"op": "copy", "from": "/authentication", "path": f"/authentication/{n}"}
        for n in range(60)
    ]
    with pytest.raises(Stalled, match="may have 128 steps"):
        kubelet(*doubling)


@pytest.mark.parametrize(
    ("asked", "surge"),
    [
        ({}, "100%"),
        ({"rollingUpdate": {"maxSurge": 1}}, 1),
        ({"type": "Recreate", "rollingUpdate": {"maxSurge": 1}}, None),
    ],
)
def test_a_strategy_is_completed_as_kamaji_does(asked, surge):
    workload = plan(tenant_manifest("t", deployment={"strategy": asked})).workload
    assert workload.on_cluster.strategy.get("rollingUpdate", {}).get("maxSurge") == surge
