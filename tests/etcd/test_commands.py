"""kubectl-etcd, in each mode of client TLS."""

import json

import pytest

from hangar._kube.objects import SECRET, encode_data

from harness import eventually
from harness.etcd_cluster import MUTUAL, SERVER_ONLY, ManagedEtcd, plugin


@pytest.mark.parametrize("tls", [{}, SERVER_ONLY, MUTUAL], ids=["none", "server", "mutual"])
def test_each_subcommand(etcd, tls, tmp_path):
    etcd.create(2, tls=tls).ctl("put", "key", "value")
    leader, (follower,) = etcd.leader, etcd.followers

    def on(member, *arguments):
        return json.loads(
            plugin(etcd.hangar, "-n", "default", "-p", member, *arguments, "-o=json")
        )

    assert leader in plugin(etcd.hangar, "status", "--cluster", etcd.name)
    assert [row["revision"] for row in on(leader, "status")] == [2]
    assert {row["hostname"] for row in on(leader, "members")} == {leader, follower}
    assert on(leader, "compact") == {"revision": 2}
    assert on(follower, "defrag")[0]["dbSizeAfter"]
    assert on(leader, "alarm", "list") == on(leader, "alarm", "disarm") == []
    assert (
        on(leader, "snapshot", tmp_path / "a.db")["sizeBytes"]
        == (tmp_path / "a.db").stat().st_size
    )
    saved = (tmp_path / "a.db").read_bytes()
    assert "exists" in plugin(etcd.hangar, "snapshot", tmp_path / "a.db", "-p", leader, status=2)
    assert (tmp_path / "a.db").read_bytes() == saved
    assert "not the leader" in plugin(etcd.hangar, "forfeit-leadership", "-p", follower, status=1)
    assert on(leader, "forfeit-leadership")["hostname"] == follower == etcd.leader


def test_a_member_is_added_and_removed_by_hand(etcd):
    def succeeding(*arguments):
        """etcd refuses changes for some seconds after a member has connected."""
        words = ["etcd", *arguments, "--cluster", etcd.name, "-o", "json"]
        return json.loads(eventually(lambda: etcd.hangar.start(*words).communicate()[0]))

    members = etcd.create(2).members
    added = succeeding("add-member", "http://127.0.0.1:9")
    assert not added["learner"] and len(etcd.listing()) == 3
    succeeding("remove-member", added["id"])
    assert list(etcd.listing().values()) == [False] * 2 and etcd.members == members


def test_a_password_guards_a_cluster_without_client_certificates(etcd):
    for name, password in {"root": b"s3cret \"'", "wrong": b"other"}.items():
        etcd.hub.apply(
            SECRET, SECRET.new(f"default/{name}", data=encode_data({"password": password}))
        )
    auth = {"enabled": True, "rootCredentialsSecretRef": {"name": "root"}}
    etcd.create(2, tls=SERVER_ONLY, auth=auth)
    assert etcd.status["authEnabled"] and "user name is empty" in etcd.attempt("get", "x").stderr
    assert etcd.ctl("put", "x", "y", "--user=root:s3cret \"'") == "OK\n"
    asking = ["compact", "--cluster", etcd.name]
    assert "Compacted" in plugin(etcd.hangar, *asking) + plugin(etcd.hangar, *asking, "-s", "root")
    assert "credentials" in plugin(etcd.hangar, *asking, "-s", "default/wrong", status=1)
    assert etcd.snapshot("with-a-password")["status"]["phase"] == "Complete"
    told = json.dumps(etcd.resource) + etcd.hangar("logs", "--system", "manager").stdout
    assert "s3cret" not in told


def test_one_command_makes_an_isolated_datastore(hangar):
    hangar("etcd", "create", "quick", "--replicas=1", "--datastore")
    etcd = ManagedEtcd(hangar, "quick")
    hangar("create", "guest", "--datastore=quick", "--replicas=0")
    etcd.until("Isolated", "Isolated")
    assert "quick" in hangar("etcd", "list").stdout
    assert "ready to serve" in hangar("etcd", "logs", *etcd.members).stdout
    assert "default/guest" in hangar("etcd", "delete", "quick", status=2).stderr

    hangar.hub_kubectl("delete", "etcdcluster", "quick", "--wait=false")
    assert "default/guest" in etcd.until("InUse") and etcd.ctl("put", "still", "serving")
    hangar("delete", "guest", "--purge")
    eventually(lambda: not etcd.resource and not hangar.datastore("quick"))
