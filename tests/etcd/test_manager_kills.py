import pytest

from hangar._kube.objects import dig

from harness import eventually
from harness.etcd_cluster import etcd_manifest
from harness.killing import killing
from harness.names import ETCD_CLUSTER


def step_of(request):
    """Without the members' names, which a pass that is refused makes anew."""
    written = request["object"]
    if written["kind"] == "EtcdMember":
        peers = written["spec"]["initialCluster"].count("=")
        return request["operation"], peers, dig(written, "spec.bootstrap")
    roster = dig(written, "status.members", [])
    return "clusterID" in written.get("status", {}), *((e["state"], e.get("role")) for e in roster)


@pytest.mark.timeout(600)
def test_a_cluster_grows_although_the_manager_dies_at_each_step(etcd, tmp_path):
    cluster_ids = set()

    def noting(request):
        cluster_ids.add(dig(request, "object.status.clusterID"))
        return step_of(request)

    with killing(etcd.hangar, tmp_path, ETCD_CLUSTER, ["/status", "etcdmembers"], noting) as tries:
        etcd.hangar.apply(etcd_manifest(etcd.key), flags=["--no-wait"])
        eventually(lambda: etcd.status.get("readyMembers") == 3, 500)
        etcd.until("Ready")
    leader, follower, learner = (("Member", role) for role in ("Leader", "Follower", "Learner"))
    for others in ([], [follower]):
        assert all(tries[True, leader, *others, new] >= 2 for new in (("Joining", None), learner))
    assert tries[True, leader, follower, follower] >= 2 and tries[False, ("Seed", None)] >= 2
    assert cluster_ids == {None, etcd.status["clusterID"]}
    assert etcd.listing() == dict.fromkeys(etcd.members, False) and len(etcd.members) == 3
    started = [role for role in etcd.hangar.processes() if etcd.name in role]
    assert len(started) == len(list(etcd.volume("").glob(f"data-{etcd.name}-*"))) == 3
