"""What is particular to members that are pods."""

import json
from pathlib import Path

import pytest

from hangar._kube import objects
from hangar._kube.objects import NAMESPACE, POD, SECRET, VOLUME_CLAIM, dig
from hangar._kube.verbs import ApiError, Request

from harness import eventually, minio, sandbox
from harness.etcd_cluster import MUTUAL, SERVER_ONLY, HostedEtcd, etcd_manifest, plugin
from harness.names import ETCD_CLUSTER, ETCD_SNAPSHOT
from harness.objects import condition_of


@pytest.fixture
def host(with_etcd_images, host):
    return host


@pytest.fixture
def etcd(host):
    yield (etcd := HostedEtcd(host.hangar, "pods"))
    etcd.delete()
    eventually(lambda: not etcd.claims())


@pytest.fixture(scope="module")
def trio(with_etcd_images):
    etcd = HostedEtcd(with_etcd_images.hangar, "trio").create(tls=MUTUAL)
    etcd.ctl("put", "precious", "data")
    yield etcd
    etcd.delete()


@pytest.fixture
def running(trio, host):
    yield trio
    trio.change(replaceAfterSeconds=300)
    assert trio.get("precious") == "data"
    eventually(lambda: trio.claims() == {f"data-{name}" for name in trio.members})


def evict(etcd, name):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = POD.path(f"default/{name}") + "/eviction"
    etcd.hub.send(Request("POST", path, json.dumps(body).encode()))


def test_one_member_can_be_evicted_and_comes_back_as_itself(running):
    members, (first, second) = running.members, running.followers
    budget = objects.DISRUPTION_BUDGET
    eventually(lambda: dig(running.hub.get(budget, running.key), "status.disruptionsAllowed") == 1)
    uid = running.pod(first)["metadata"]["uid"]
    evict(running, first)
    with pytest.raises(ApiError, match="disruption budget"):
        evict(running, second)
    eventually(lambda: dig(running.pod(first), "metadata.uid") not in (None, uid))
    running.poke("Ready")
    assert running.members == members


def test_a_member_whose_volume_is_deleted_is_replaced_first(running):
    running.hub.delete(VOLUME_CLAIM, f"default/data-{(name := running.members[0])}")
    running.await_replacement(name)
    assert running.events().index(f"Promoting {running.members[-1]}.") < running.events().index(
        f"Removing {name}."
    )


def test_a_member_that_no_node_takes_is_replaced(running):
    name, hub = running.followers[0], running.hub
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    refusal = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": f"request.name != '{name}'"}],
    }
    binding = {"policyName": "unplaced", "validationActions": ["Deny"]}
    guards = {objects.ADMISSION_POLICY: refusal, objects.ADMISSION_POLICY_BINDING: binding}
    for kind, spec in guards.items():
        hub.create(kind, kind.new("unplaced", spec=spec))
    running.change(replaceAfterSeconds=20)
    hub.delete(POD, f"default/{name}")
    running.await_replacement(name)
    assert any(f"Replacing {name}: it has been unwell" in text for text in running.events())
    for kind in guards:
        hub.delete(kind, "unplaced")


def test_resources_roll_and_a_pod_that_does_not_fit_stops_at_one(running):
    def requests():
        pods = map(running.pod, running.members)
        return sorted(
            dig(p, "spec.containers", [{}])[0]["resources"]["requests"]["cpu"] for p in pods
        )

    members = running.members
    running.hub.patch(
        ETCD_CLUSTER, running.key, {"spec": {"resources": {"requests": {"cpu": "999"}}}}
    )
    eventually(
        lambda: "Insufficient cpu" in condition_of(running.resource, "Ready").get("message", "")
    )
    assert requests() == ["100m", "100m", "999"] and running.get("precious") == "data"
    running.change(resources={"requests": {"cpu": "50m"}})
    assert requests() == ["50m"] * 3 and running.members == members


def test_a_snapshot_goes_to_s3_and_founds_a_cluster(running, etcd, host, tmp_path):
    etcd.hub.apply(SECRET, minio.secret("s3"))
    program = host.home.directory / "minio/bin/minio"
    with minio.running(program, tmp_path, sandbox.UPLINK) as bucket:
        artifact = running.snapshot("far", {"s3": bucket})["status"]["artifact"]
        restore = {"source": {"s3": bucket | {"key": "far.db"}}, "checksum": artifact["checksum"]}
        etcd.create(1, bootstrap={"restore": restore})
        assert "NoSuchBucket" in str(
            running.snapshot("bad", {"s3": bucket | {"bucket": "none"}}, 1)
        )
    assert etcd.get("precious") == "data"
    for name in ("far", "bad"):
        etcd.hub.delete(ETCD_SNAPSHOT, f"default/{name}")


@pytest.mark.parametrize("tls", [{}, SERVER_ONLY, MUTUAL], ids=["none", "server", "mutual"])
def test_the_plugin_finds_out_how_to_talk_to_a_pod(etcd, tls, tmp_path):
    (name,) = etcd.create(1, tls=tls).members
    assert etcd.member(name)["status"]["memberID"] in plugin(etcd.hangar, "status", "-p", name)
    assert "Saved" in plugin(etcd.hangar, "-c", etcd.name, "snapshot", tmp_path / "a.db")
    assert "ready to serve" in etcd.hangar("etcd", "logs", name).stdout


def test_a_member_in_memory_is_replaced_when_its_pod_goes(etcd):
    etcd.create(storage={"medium": "Memory", "size": "512Mi"}).ctl("put", "precious", "data")
    assert not etcd.claims()
    etcd.hub.delete(POD, f"default/{(name := etcd.members[0])}")
    etcd.await_replacement(name)
    assert etcd.get("precious") == "data"


def test_a_lone_member_in_memory_keeps_its_data_through_a_change(etcd):
    etcd.create(1, storage={"medium": "Memory", "size": "512Mi"}).ctl("put", "precious", "data")
    etcd.change(options={"snapshotCount": 1234})
    assert "--snapshot-count=1234" in etcd.process(*etcd.members).cmdline()
    assert etcd.get("precious") == "data"


def test_a_refused_claim_does_not_keep_the_others_from_healing(etcd, host):
    (name,) = etcd.create(1).members
    host.cluster.kubectl("create", "quota", "none", "--hard=persistentvolumeclaims=0")
    try:
        eventually(lambda: "/0" in host.cluster.kubectl("get", "quota"))
        assert "quota" in etcd.change("HubRefused", replicas=2)
        uid = etcd.pod(name)["metadata"]["uid"]
        etcd.hub.delete(POD, f"default/{name}")
        eventually(lambda: dig(etcd.pod(name), "metadata.uid") not in (None, uid))
        etcd.change(replicas=1)
        assert etcd.members == [name]
    finally:
        host.cluster.kubectl("delete", "quota", "none")


def test_certificates_renew_in_a_running_pod(etcd):
    (name,) = etcd.create(1, tls={"client": {"builtIn": {"validitySeconds": 30}}}).members
    process = etcd.process(name)
    file = f"/proc/{process.pid}/root/etc/etcd/tls/client/tls.crt"
    served = set()
    eventually(lambda: served.add(Path(file).read_bytes()) or len(served) == 3)
    assert etcd.poke("Ready") and etcd.process(name) == process


def test_a_namespace_gets_nothing_that_is_the_whole_clusters(host):
    host.hangar.hub.apply(NAMESPACE, NAMESPACE.new("team"))
    issuer = {"issuerRef": {"name": "company", "kind": "ClusterIssuer"}}
    asked = {
        "etcd.clusterIssuers": {"tls": {"peer": {"certManager": issuer}}},
        "etcd.dataStoreNamespaces": {"tls": MUTUAL, "dataStore": {}},
    }
    for value, spec in asked.items():
        assert value in host.hangar.apply(etcd_manifest("team/own", 1, **spec), status=1).stderr
        assert not host.hangar.datastore("own")
        HostedEtcd(host.hangar, "team/own").delete()


def test_an_earlier_clusters_quota_is_lowered_to_fit_its_volume(etcd):
    etcd.create(1).ctl("put", "precious", "data")
    etcd.hub.patch(ETCD_CLUSTER, etcd.key, {"status": {"quotaBackendBytes": None}}, part="/status")
    etcd.poke("Ready")
    (container,) = etcd.pod(*etcd.members)["spec"]["containers"]
    assert f"--quota-backend-bytes={320 * 2**20}" in container["args"]
    assert etcd.get("precious") == "data"
