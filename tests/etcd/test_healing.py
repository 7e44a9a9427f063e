import psutil
import pytest

from hangar._binaries.catalog import CONDA_ETCD, CURRENT_ETCD

from harness import eventually
from harness.etcd_cluster import FORMER_ETCD, MUTUAL, ManagedEtcd
from harness.names import ETCD_CLUSTER, ETCD_MEMBER
from harness.objects import condition_of, conditions_of, is_true


@pytest.fixture(scope="module")
def trio(hangar):
    etcd = ManagedEtcd(hangar, "trio").create()
    etcd.ctl("put", "precious", "data")
    yield etcd
    etcd.delete()


@pytest.fixture
def running(trio):
    """One cluster for several tests. Each leaves it whole."""
    cluster_id = trio.status["clusterID"]
    yield trio
    trio.change(replicas=3, replaceAfterSeconds=300)
    assert trio.listing() == dict.fromkeys(trio.members, False) and len(trio.members) == 3
    assert (trio.get("precious"), trio.status["clusterID"]) == ("data", cluster_id)
    volumes = trio.volume("").glob("data-trio-*")
    assert {volume.name for volume in volumes} == {f"data-{name}" for name in trio.members}


def test_a_seed_that_lost_its_data_is_replaced_and_founds_nothing(running):
    seed = running.members[0]
    assert running.member(seed)["spec"]["bootstrap"]
    running.destroy(seed)
    running.await_replacement(seed)
    assert f"Replacing {seed}: it has lost its data." in running.events()


def test_pruning_every_member_at_once_loses_nothing(running):
    members = running.members
    assert running.hangar.hub_kubectl("delete", "etcdmembers", *members).returncode == 0
    running.await_replacement(*members)


def test_a_member_that_hangs_is_reported_and_then_replaced(running):
    running.change(replaceAfterSeconds=8)
    running.process(hung := running.followers[0]).suspend()
    assert hung in running.until("MembersUnhealthy", "Degraded")
    assert condition_of(running.resource, "Available")["reason"] == "QuorumAvailable"
    running.await_replacement(hung)
    assert not running.process(hung)


def test_shrinking_takes_the_unhealthy_member_and_not_the_newest(running):
    running.process(oldest := running.followers[0]).suspend()
    running.until("MembersUnhealthy", "Degraded")
    kept = [name for name in running.members if name != oldest]
    running.change(replicas=2)
    assert running.members == kept


def test_a_member_that_was_removed_by_hand_is_replaced(running):
    name = running.followers[0]
    assert "Removed" in eventually(
        lambda: running.hangar.start("etcd", "leave", "--pod", name).communicate()[0]
    )
    running.await_replacement(name)


def test_a_pause_keeps_the_cluster_and_its_data(running):
    running.change("Stopped", replicas=0)
    (last,) = running.members
    assert not running.process(last) and running.member(last)["spec"]["dormant"]
    assert condition_of(running.resource, "Available")["reason"] == "Paused"


def test_options_roll_through_the_members(running):
    members = running.members
    running.change(options={"snapshotCount": 1234})
    assert running.members == members
    assert all("--snapshot-count=1234" in running.process(name).cmdline() for name in members)


def test_a_version_that_does_not_start_stops_at_one_member(running, tmp_path):
    (tmp_path / "etcd").write_text("#!/bin/sh\necho 'Error: it is broken' >&2; exit 1\n")
    (tmp_path / "etcd").chmod(0o755)
    running.hangar("tools", "add", tmp_path, "--version=3.6.9999")
    before, version = running.pids(), running.status["version"]
    assert "it is broken" in running.change("MemberFailing", version="3.6.9999")
    assert (
        sum(running.process(name).pid == before[name] for name in before if running.process(name))
        == 2
    )
    assert is_true(running.resource, "Available")
    running.change(version=version)
    assert running.members == list(before)


def test_what_others_write_in_a_status_stays(running):
    theirs = condition_of(running.resource, "Ready") | {"type": "Theirs"}
    listed = [*running.status["conditions"], theirs]
    running.hub.patch(
        ETCD_CLUSTER, running.key, {"status": {"conditions": listed}}, part="/status"
    )
    running.poke("Ready")
    assert conditions_of(running.resource)["Theirs"] == theirs


def test_it_comes_back_with_the_hub(running):
    members = running.members
    running.hangar("down")
    assert not running.process(members[0])
    running.hangar("up")
    assert running.get("precious") == "data" and running.members == members


def test_a_lone_member_that_is_deleted_hands_its_data_on(etcd):
    etcd.create(1).ctl("put", "precious", "data")
    (lone,) = etcd.members
    etcd.hub.delete(ETCD_MEMBER, f"default/{lone}")
    etcd.await_replacement(lone)
    assert etcd.get("precious") == "data"


def test_a_lone_member_without_data_does_not_begin_anew(etcd):
    etcd.create(1).destroy(*etcd.members)
    # On a busy machine, quorum is given up before the member has said why it fails.
    eventually(lambda: "hangar etcd restore" in etcd.until("QuorumLost"))
    assert etcd.attempt("get", "x", "--command-timeout=1s", "--dial-timeout=1s").returncode


def test_a_cluster_goes_from_the_oldest_etcd_to_the_current_one(etcd):
    etcd.create(2, version=CONDA_ETCD).ctl("put", "precious", "data")
    for version in (FORMER_ETCD, CURRENT_ETCD):
        etcd.change(version=version)
    assert (etcd.status["version"], etcd.get("precious")) == (CURRENT_ETCD, "data")


def test_one_that_is_created_at_zero_waits(etcd):
    assert "clusterID" not in etcd.create(0).status
    etcd.change(replicas=1)
    assert etcd.status["clusterID"]


def test_orphaned_members_serve_on_and_are_adopted_again(etcd):
    etcd.create(1).ctl("put", "precious", "data")
    pids, cluster_id = etcd.pids(), etcd.status["clusterID"]
    orphaning = ["delete", "etcdcluster", etcd.name, "--cascade=orphan"]
    assert etcd.hangar.hub_kubectl(*orphaning).returncode == 0
    etcd.create(1)
    assert (etcd.pids(), etcd.status["clusterID"]) == (pids, cluster_id)
    assert etcd.get("precious") == "data"


def test_data_that_is_left_without_its_resources_is_adopted(etcd):
    etcd.create(1, tls=MUTUAL).ctl("put", "precious", "data")
    before = etcd.members, etcd.status["clusterID"], etcd.client_files["ca.crt"]
    (manager,) = (
        pids[0] for role, pids in etcd.hangar.processes().items() if "system.manager" in role
    )
    psutil.Process(manager).suspend()
    etcd.hub.patch(ETCD_CLUSTER, etcd.key, {"metadata": {"finalizers": None}})
    etcd.hub.delete(ETCD_CLUSTER, etcd.key)
    psutil.Process(manager).kill()
    eventually(lambda: not etcd.member(*before[0]) and not etcd.process(*before[0]))
    etcd.create(1, tls=MUTUAL)
    assert (etcd.members, etcd.status["clusterID"], etcd.client_files["ca.crt"]) == before
    assert etcd.get("precious") == "data"


def test_a_member_that_was_down_before_a_roll_is_replaced_all_the_same(etcd):
    broken = etcd.create(replaceAfterSeconds=10).followers[0]
    (process := etcd.process(broken)).suspend()
    for log in etcd.volume(f"data-{broken}").glob("member/wal/*.wal"):
        log.write_bytes(b"damaged" * 1000)
    process.kill()
    etcd.until("MembersUnhealthy", "Degraded")
    etcd.change(options={"snapshotCount": 1234})
    assert broken not in etcd.members


def test_a_recovery_is_refused_while_there_is_quorum(etcd):
    (member,) = etcd.create(1).members
    asked = {"id": "1", "clusterID": etcd.status["clusterID"], "fromMember": member}
    etcd.change(recovery=asked)
    record = eventually(lambda: etcd.status.get("recovery"))
    assert "Quorum is not lost" in record["message"] and etcd.members == [member]
