"""What an EtcdCluster with a tenant on it goes through, on either runtime."""

import json

import pytest

from hangar._binaries.catalog import CURRENT_ETCD
from hangar._kube.objects import CONFIG_MAP

from harness import eventually, tenant_manifest
from harness.etcd_cluster import FORMER_ETCD, MUTUAL
from harness.names import ETCD_MEMBER
from harness.objects import is_true
from harness.watcher import Watcher
from harness.writer import Writer


def begin(etcd):
    etcd.create(version=FORMER_ETCD, tls=MUTUAL, dataStore={})
    etcd.hangar.apply(tenant_manifest("guest", 1, dataStore=etcd.name))
    yield etcd
    etcd.hangar("delete", "guest", "--purge")
    etcd.delete()
    assert not etcd.hangar.datastore(etcd.name)
    assert not etcd.hub.list(ETCD_MEMBER, etcd.namespace)["items"]


def names_in(client):
    return {item["metadata"]["name"] for item in client.list(CONFIG_MAP, "default")["items"]}


def takes_write(etcd, name):
    words = ["--request-timeout=5s", "apply", "-f", "-"]
    note = json.dumps(CONFIG_MAP.new(f"default/{name}"))
    process = etcd.hangar.start("kubectl", "guest", "--", *words)
    process.communicate(note)
    return process.returncode == 0


class Story:
    """Needs a fixture `etcd` that yields from `begin`."""

    @pytest.fixture
    def writer(self, etcd):
        cluster_id = etcd.status["clusterID"]
        with Writer(etcd.hangar.access("guest"), pause=0.02) as writer:
            yield writer
            writer.wait_for_more()
        assert not writer.lost(etcd.hangar.client("guest"))
        assert etcd.status["clusterID"] == cluster_id
        assert etcd.listing() == dict.fromkeys(etcd.members, False)

    def test_what_a_tenant_writes_is_found_by_etcdctl(self, etcd):
        etcd.hangar.client("guest").create(CONFIG_MAP, CONFIG_MAP.new("default/proof"))
        key = f"/{etcd.hangar.schema('guest')}/configmaps/default/proof"
        assert key in etcd.ctl("get", "", "--prefix", "--keys-only").split()
        assert is_true(etcd.hangar.datastore(etcd.name), "Isolated")

    def test_every_member_is_replaced_in_turn(self, etcd, writer):
        for name in etcd.members:
            etcd.hub.delete(ETCD_MEMBER, f"{etcd.namespace}/{name}")
            etcd.await_replacement(name)
            assert len(etcd.members) == 3 and not etcd.member(name)
            writer.wait_for_more()

    def test_three_five_three(self, etcd, writer):
        for replicas in (5, 3):
            scale = ["scale", f"etcdcluster/{etcd.name}", f"--replicas={replicas}"]
            assert etcd.hangar.hub_kubectl(*scale).returncode == 0
            etcd.until("Ready")
            assert len(etcd.listing()) == etcd.status["readyMembers"] == replicas

    def test_an_upgrade_rolls_with_the_leader_last(self, etcd, writer):
        members, leader = etcd.members, etcd.leader
        etcd.change(version=CURRENT_ETCD)
        assert {row["version"] for row in etcd.command("status")} == {CURRENT_ETCD}
        assert (etcd.members, etcd.status["version"]) == (members, CURRENT_ETCD)
        restarted = [text.split()[1] for text in etcd.events() if text.startswith("Restarting")]
        assert sorted(restarted) == sorted(members) and restarted[-1] == leader

    def test_the_leader_is_killed(self, etcd, writer):
        members, leader = etcd.members, etcd.leader
        (killed := etcd.process(leader)).kill()
        eventually(lambda: etcd.process(leader) not in (None, killed))
        eventually(lambda: etcd.attempt("endpoint", "health").returncode == 0)
        writer.wait_for_more()
        etcd.until("Ready")
        assert etcd.members == members

    def test_lost_quorum_is_reported_and_recovered_from_on_request(self, etcd):
        etcd.hangar.client("guest").create(CONFIG_MAP, CONFIG_MAP.new("default/kept"))
        before = etcd.status
        survivor, *others = etcd.leader, *etcd.followers
        etcd.destroy(*others)
        assert "Quorum is lost" in etcd.until("QuorumLost", "Available")
        eventually(lambda: survivor in etcd.until("QuorumLost").partition("rebuilds")[2])

        asking = etcd.hangar("etcd", "recover", etcd.key, status=2).stderr
        assert "loses any write" in asking and "--accept-data-loss" in asking
        assert etcd.members == [entry["name"] for entry in before["members"]]

        etcd.hangar("etcd", "recover", etcd.key, "--accept-data-loss", "--timeout=5m")
        assert len(etcd.listing()) == 3 and etcd.status["endpoint"] == before["endpoint"]
        # The longer etcd was away, the less often the API server tries to connect.
        eventually(lambda: takes_write(etcd, "recovered"))
        assert "kept" in names_in(etcd.hangar.client("guest"))

    def test_a_watcher_from_before_a_restore_sees_the_restored_state(self, etcd):
        client = etcd.hangar.client("guest")
        client.create(CONFIG_MAP, CONFIG_MAP.new("default/earlier"))
        etcd.snapshot("earlier")
        with Watcher(etcd.hangar.client("guest")) as seen:
            client.delete(CONFIG_MAP, "default/earlier")
            for number in range(50):
                client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/later-{number}"))
            eventually(lambda: "later-49" in seen.names)
            restore = ["restore", etcd.key, "--snapshot=earlier", "--accept-data-loss"]
            etcd.hangar("etcd", *restore, "--timeout=5m")
            eventually(
                lambda: "earlier" in seen.names and "later-0" not in seen.names,
                120,
            )
            client.create(CONFIG_MAP, CONFIG_MAP.new("default/afterwards"))
            eventually(lambda: "afterwards" in seen.names)
