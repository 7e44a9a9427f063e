"""What the last release has stored opens, whole, with the present code."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, SECRET

from harness import eventually, require
from harness.etcd_cluster import MUTUAL, ON_A_VOLUME, ManagedEtcd, fetch_etcd
from harness.home import Hangar, temporary_home
from harness.names import ENCRYPTION, ETCD_SNAPSHOT
from harness.objects import is_true, secret_data

RELEASED = "bd32d1c"
CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def released_program(tmp_path_factory):
    def run(*command, **options):
        return subprocess.run(command, capture_output=True, cwd=directory, **options)

    directory = tmp_path_factory.mktemp("released")
    archive = run("git", "-C", CHECKOUT, "archive", "--prefix=source/", RELEASED)
    require(not archive.returncode, f"a checkout with the commit {RELEASED}")
    run("tar", "-x", input=archive.stdout, check=True)
    run(sys.executable, "-m", "venv", "venv", check=True)
    done = run("venv/bin/pip", "install", "-c", "source/constraints.txt", "./source", text=True)
    assert not done.returncode, done.stderr
    return directory / "venv/bin/hangar"


def fill(client, name):
    for number in range(30):
        client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/note-{number}", data={"of": name}))
    client.create(SECRET, SECRET.new("default/word", stringData={"of": name}))
    return contents(client)


def contents(client):
    found = {c["metadata"]["uid"]: c["data"] for c in client.items(CONFIG_MAP, "default")}
    return found | {s["metadata"]["uid"]: secret_data(s) for s in client.items(SECRET, "default")}


@pytest.mark.timeout(1200)
def test_a_home_an_archive_and_a_snapshot_open_whole(released_program, fresh, tmp_path):
    fetch_etcd(fresh)
    fresh.env["HANGAR_PASSPHRASE"] = "correct horse"
    old = Hangar(tmp_path)
    old.env, old.program = fresh.env, released_program
    clients, written = {}, {}
    for name in ("plain", "encrypted", "stopped"):
        old("create", name)
        clients[name] = BlockingClient(old.access(name), "test")
        eventually(lambda name=name: clients[name].get(CONFIG_MAP, "default/kube-root-ca.crt"))
        written[name] = fill(clients[name], name)
    old("stop", "stopped")
    old("encrypt", "encrypted")
    old("backup", "encrypted", "--to", archive := tmp_path / "encrypted.hangar")
    ManagedEtcd(old, "store").create(1, tls=MUTUAL).ctl("put", "precious", "data")
    spec = {"clusterRef": {"name": "store"}, "destination": ON_A_VOLUME}
    old.apply(ETCD_SNAPSHOT.new("default/saved", spec=spec))
    assert not is_true(old.datastore(), "Isolated")

    assert "Run `hangar up` first" in fresh("delete", "plain", status=2).stderr
    fresh("up", "--timeout=10m")  # While all of it runs.
    for role, (pid, *_) in fresh.processes().items():
        assert str(released_program.parent) not in str(psutil.Process(pid).cmdline()), role
    eventually(lambda: is_true(fresh.datastore(), "Isolated"))
    assert "Stopped" in fresh("list").stdout
    fresh("down")
    fresh("up")
    fresh("start", "stopped")
    assert {name: contents(client) for name, client in clients.items()} == written
    eventually(lambda: is_true(fresh.hub.get(ENCRYPTION, "default/encrypted"), "Encrypted"))
    stored = fresh.etcdctl("get", f"/{fresh.schema('encrypted')}/secrets/default/word").stdout
    assert "k8s:enc:secretbox" in stored

    (store := ManagedEtcd(fresh, "store")).ctl("del", "precious")
    fresh("etcd", "restore", "store", "--snapshot=saved", "--accept-data-loss")
    assert store.get("precious") == "data"

    access = fresh.access("encrypted")
    fresh("down")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with temporary_home(elsewhere, HANGAR_PASSPHRASE="correct horse") as other:
        other("restore", "encrypted", "--from", archive)
        client = BlockingClient(access._replace(server=other.access("encrypted").server), "test")
        assert contents(client) == written["encrypted"]
