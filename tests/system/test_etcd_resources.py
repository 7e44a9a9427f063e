"""What the hub refuses. The etcd here is the one that needs no compiler."""

import pytest

from hangar._binaries.catalog import CONDA_ETCD
from hangar._kube.verbs import ApiError

from harness.etcd_cluster import MUTUAL, SERVER_ONLY, ManagedEtcd, etcd_manifest
from harness.names import ETCD_CLUSTER, ETCD_MEMBER
from harness.objects import condition_of


@pytest.fixture(scope="module")
def etcd(shared_home):
    etcd = ManagedEtcd(shared_home, "small").create(1, version=CONDA_ETCD, tls=MUTUAL)
    yield etcd
    etcd.delete()


def restoring(**place):
    return {"bootstrap": {"restore": {"source": {"pvc": {"claimName": "a", **place}}}}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"storage": {"size": "1023Mi"}}, "cannot shrink"),
        ({"storage": {"medium": "Memory"}}, "storage.medium cannot be changed"),
        ({"storage": {"storageClassName": ""}}, "storageClassName cannot be changed"),
        ({"version": "3.6.17"}, "or of the next"),
        ({"tls": None}, "cannot be turned on or off"),
        ({"tls": SERVER_ONLY}, "cannot be turned on or off"),
        ({"auth": {"enabled": True}}, "auth.enabled cannot be changed"),
        (restoring(subPath="a.db"), "restore cannot be changed"),
    ],
    ids=str,
)
def test_a_change_is_refused(etcd, change, cause):
    with pytest.raises(ApiError, match=cause):
        etcd.hub.patch(ETCD_CLUSTER, etcd.key, {"spec": change})


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"version": "v3.6"}, "such as 3.6.17"),
        ({"replicas": 10}, "less than or equal to 9"),
        ({"storage": {"size": "0"}}, "above 0"),
        ({"storage": {"size": "lots"}}, "storage.size"),
        ({"replicas": 0, "storage": {"medium": "Memory"}}, "cannot be paused"),
        ({"auth": {"enabled": True}}, "auth needs"),
        ({"dataStore": {}, "tls": SERVER_ONLY}, "dataStore needs mutual"),
        ({"tls": {"peer": {"builtIn": {}, "secretRef": {"name": "a"}}}}, "give one of"),
        ({"options": {"autoCompactionRetention": "1h --other-flag"}}, "autoCompactionRetention"),
        (restoring(), "must name the snapshot's file"),
        (restoring(subPath="../../pki/hub.key"), "relative path"),
    ],
    ids=str,
)
def test_a_new_cluster_is_refused(shared_home, spec, cause):
    assert cause in shared_home.apply(etcd_manifest("bad", **spec), status=2).stderr
    assert not shared_home.hub.get(ETCD_CLUSTER, "default/bad")


def test_a_field_for_pods_is_reported_and_restarts_nothing(etcd):
    pids = etcd.pids()
    etcd.change(tolerations=[{"operator": "Exists"}])
    assert "spec.tolerations" in condition_of(etcd.resource, "FullyApplied")["message"]
    assert etcd.pids() == pids


def test_a_pass_over_a_steady_cluster_writes_nothing_else(etcd):
    etcd.poke("Ready")
    before, events = etcd.hub.list(ETCD_MEMBER)["items"], etcd.events()
    conditions = [c | {"observedGeneration": 0} for c in etcd.status["conditions"]]
    etcd.poke("Ready")
    assert (etcd.hub.list(ETCD_MEMBER)["items"], etcd.events()) == (before, events)
    assert [c | {"observedGeneration": 0} for c in etcd.status["conditions"]] == conditions


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["status", "--cluster=absent"], "no EtcdCluster absent"),
        (["status", "--pod=absent"], "no pod or running member"),
        (["status", "--pod=../a"], "names nothing"),
        (["remove-member", "xyz"], "not a hexadecimal"),
        (["remove-member", "1"], "no member 1"),
        (["leave"], "--pod"),
        (["recover", "small"], "has not lost quorum"),
        (["restore", "small", "--snapshot=absent"], "no complete EtcdSnapshot"),
        (["create", "small", "--etcd-version=3.4"], "exists"),
    ],
    ids=str,
)
def test_a_command_is_refused(etcd, words, cause):
    assert cause in etcd.hangar("etcd", *words, status=2).stderr
