"""The CRDs, as a real API server reads them."""

import json

import pytest

from hangar._kube.objects import includes
from hangar._kube.verbs import ApiError

from harness import tenant_manifest
from harness.names import DATASTORE, KUBECONFIG_GENERATOR, TENANT
from harness.objects import condition_of


def test_defaults(hangar):
    manifest = tenant_manifest("defaults", networkProfile={}, addons={"konnectivity": {}})
    del manifest["spec"]["controlPlane"]["deployment"]["replicas"]
    spec = hangar.hub.apply(TENANT, manifest, dry_run=True)["spec"]
    assert spec["networkProfile"] == {
        "port": 6443,
        "clusterDomain": "cluster.local",
        "serviceCidr": "10.96.0.0/16",
        "podCidr": "10.244.0.0/16",
    }
    assert len(spec["kubernetes"]["admissionControllers"]) == 17
    assert includes(
        spec,
        {
            "controlPlane": {
                "deployment": {"replicas": 2, "registrySettings": {"registry": "registry.k8s.io"}}
            },
            "addons": {
                "konnectivity": {"server": {"port": 8132}, "agent": {"hostNetwork": False}}
            },
        },
    )


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"networkProfile": {"clusterDomain": "other.local"}}, "cannot be changed"),
        ({"kubernetes": {"version": "v1.36.0"}}, "cannot skip a minor"),
        ({"kubernetes": {"version": "v1.33.4"}}, "cannot go back a minor"),
        ({"kubernetes": {"version": "1.34"}}, "full Kubernetes version"),
        ({"dataStoreSchema": "later"}, "cannot be chosen once"),
        ({"dataStoreSchema": "a/b"}, "only letters, digits"),
        ({"dataStoreUsername": 'x"; drop'}, "only letters, digits"),
        ({"networkProfile": {"serviceCidr": "10.0.0.0"}}, "write a CIDR"),
        ({"networkProfile": {"advertiseAddress": "name"}}, "write an IP"),
        ({"networkProfile": {"certSANs": ["no spaces"]}}, "IP address or a DNS name"),
        ({"networkProfile": {"loadBalancerClass": "x"}}, "needs the serviceType LoadBalancer"),
        ({"controlPlane": {"ingress": {}, "gateway": {}}}, "either ingress or gateway"),
        ({"controlPlane": {"deployment": {"replicas": -1}}}, "greater than or equal to 0"),
        ({"addons": {"konnectivity": {"agent": {"replicas": 2}}}}, "0 for a DaemonSet"),
    ],
)
def test_refused_changes(hangar, changes, complaint):
    with pytest.raises(ApiError, match=complaint):
        hangar.hub.patch(TENANT, "default/demo", {"spec": changes}, dry_run=True)


@pytest.mark.parametrize("version", ["v1.35.0", "1.34.0", "v1.34.9"])
def test_allowed_versions(hangar, version):
    changes = {"spec": {"kubernetes": {"version": version}}}
    assert includes(hangar.hub.patch(TENANT, "default/demo", changes, dry_run=True), changes)


def test_schema_and_driver_are_immutable(hangar):
    hangar.put(tenant_manifest("fixed", dataStore="default", dataStoreSchema="fixed"))
    with pytest.raises(ApiError, match="dataStore cannot be removed"):
        hangar.hub.patch(TENANT, "default/fixed", {"spec": {"dataStore": None}})
    for value in ("other", None):
        with pytest.raises(ApiError, match="cannot be"):
            hangar.hub.patch(TENANT, "default/fixed", {"spec": {"dataStoreSchema": value}})
    with pytest.raises(ApiError, match="driver cannot be changed"):
        hangar.hub.patch(DATASTORE, "default", {"spec": {"driver": "NATS"}}, dry_run=True)


def test_kubectl_applies_lists_and_scales(hangar):
    manifest = tenant_manifest("scaled", deployment={"tolerations": [{"operator": "Exists"}]})
    manifest["spec"]["addons"] = {"konnectivity": {"server": {"port": 1, "image": "mine"}}}
    assert hangar.hub_kubectl("apply", "-f", "-", input=json.dumps(manifest)).returncode == 0
    hangar.until("scaled", "Stopped")
    ignored = condition_of(hangar.tenant("scaled"), "FullyApplied")["message"]
    assert "deployment.tolerations" in ignored and "konnectivity.server.image" in ignored

    header, row = hangar.hub_kubectl("get", "tcp", "demo").stdout.splitlines()
    columns = (
        "NAME VERSION INSTALLED VERSION STATUS CONTROL-PLANE ENDPOINT KUBECONFIG DATASTORE AGE"
    )
    assert header.split() == columns.split()
    assert row.split()[1:4] == ["v1.34.3", "v1.34.3", "Ready"]

    assert hangar.hub_kubectl("scale", "tcp", "scaled", "--replicas=99").returncode == 0
    assert "at most 16 replicas" in hangar.until("scaled", "InvalidSpec")


def test_manifests_apply_and_a_generator_refuses_a_malformed_selector(hangar):
    hangar("apply", "-f", "-", "--dry-run", input=hangar("manifests").stdout)
    spec = {"user": {"stringValue": "me"}, "namespaceSelector": {"team": "a"}}
    refusal = hangar.apply(KUBECONFIG_GENERATOR.new("all", spec=spec), status=1).stderr
    assert "only a mapping matchLabels" in refusal and not hangar.secret("demo-all")
    hangar.hub.delete(KUBECONFIG_GENERATOR, "all")


def test_a_partial_manifest_keeps_what_create_has_set(hangar):
    hangar("create", "partial", "--replicas=0", "--feature-gates=AllAlpha=false", "--no-merge")
    changes = TENANT.new("default/partial", spec={"networkProfile": {"certSANs": ["a.test"]}})
    hangar.apply(changes)
    deployment = hangar.tenant("partial")["spec"]["controlPlane"]["deployment"]
    assert deployment["extraArgs"]["scheduler"] == ["--feature-gates=AllAlpha=false"]


def test_a_datastore_may_spell_out_null_but_needs_its_credentials(hangar):
    spec = hangar.datastore()["spec"] | {"basicAuth": None}
    hangar.hub.apply(DATASTORE, DATASTORE.new("copy", spec=spec), dry_run=True)
    with pytest.raises(ApiError, match="etcd needs a tlsConfig"):
        without = spec | {"tlsConfig": None}
        hangar.hub.apply(DATASTORE, DATASTORE.new("copy", spec=without), dry_run=True)


def test_hangar_and_kubectl_take_turns_applying(hangar):
    def manifest(**arguments):
        return tenant_manifest("shared", deployment={"extraArgs": arguments})

    def stored():
        return hangar.tenant("shared")["spec"]["controlPlane"]["deployment"]["extraArgs"]

    hangar.apply(manifest(apiServer=["--v=1"]))
    hangar.hub_kubectl("apply", "-f", "-", input=json.dumps(manifest(scheduler=["--v=2"])))
    assert stored() == {"scheduler": ["--v=2"]}
    hangar.apply(manifest())
    assert stored() == {}
    complaint = hangar.apply(manifest(sheduler=["--v=3"]), status=2).stderr
    assert "sheduler" in complaint and "--v=3" not in complaint
