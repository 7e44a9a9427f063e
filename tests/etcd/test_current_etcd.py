"""Which etcd a home runs."""

import json
import shutil
import struct
from pathlib import Path

import psutil
import pytest

from hangar._binaries.cache import Cache
from hangar._binaries.catalog import CONDA_ETCD, CONTROL_PLANE, CURRENT_ETCD
from hangar._kube.objects import CONFIG_MAP

from harness import eventually, tenant_manifest
from harness.etcd_cluster import FORMER_ETCD
from harness.names import ETCD_CLUSTER
from harness.objects import condition_of, is_true


def versions(hangar):
    roles = ("system.hub/0/etcd", "system.datastore/0/etcd")
    return {Path(psutil.Process(hangar.processes()[role][0]).exe()).parent.name for role in roles}


def test_without_a_current_etcd_each_tenant_gets_an_old_one_of_its_own(fresh, tmp_path):
    cache = Cache(tmp_path / "cache")
    for tool in (*CONTROL_PLANE, "kubectl"):
        cache.link(tool, "1.34.3", Path(fresh.tool(tool)))
    cache.link("etcd", CONDA_ETCD, Path(fresh.tool("etcd", f"--version={CONDA_ETCD}")))
    without_go = fresh.env["HANGAR_KUBERNETES_RELEASES"]
    fresh.env |= {"HANGAR_CACHE": str(cache.root), "HANGAR_CONDA_CHANNEL": without_go}

    assert f"this home runs {CONDA_ETCD}" in fresh("create", "one").stderr
    fresh.client("one").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
    fresh.apply(tenant_manifest("two"))
    assert versions(fresh) == {CONDA_ETCD}
    stores = {fresh.tenant(name)["status"]["storage"]["dataStoreName"] for name in ("one", "two")}
    assert (
        len({fresh.datastore(name)["spec"]["endpoints"][0] for name in {*stores, "default"}}) == 3
    )

    fresh.put(tenant_manifest("first", dataStore="default"))
    refusal = fresh.put(tenant_manifest("second", dataStore="default"), "DataStoreNotIsolated")
    assert "past its key range" in refusal
    fresh.drop("two")
    eventually(lambda: len(fresh.hub.list(ETCD_CLUSTER)["items"]) == 1)
    assert f"stays on etcd {CONDA_ETCD}" in fresh("up").stderr
    assert fresh.client("one").get(CONFIG_MAP, "default/note")


@pytest.mark.timeout(1200)
def test_up_moves_an_old_home_by_itself_and_may_be_killed_at_each_step(fresh):
    for version in (FORMER_ETCD, CURRENT_ETCD):
        fresh.tool("etcd", f"--version={version}")
    fresh("up", "--etcd-version=3.4")
    fresh("create", "demo", "--datastore=default")
    fresh.client("demo").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
    assert condition_of(fresh.datastore(), "Isolated")["reason"] == "RangeBypass"

    def stored():
        return json.loads((fresh.home / "home.json").read_text())["etcdVersion"]

    def snapshots():
        return len(list(fresh.home.glob("volumes/system.*/etcd-3.*.db")))

    def is_shedding_its_log():
        record = fresh.home / "workloads/system.hub/record.json"
        return "snapshot-count" in record.read_text() or stored() == CURRENT_ETCD

    for reached in (
        snapshots,
        lambda: stored() != CONDA_ETCD,
        lambda: snapshots() > 2,
        is_shedding_its_log,
        lambda: stored() == CURRENT_ETCD,
    ):
        with fresh.start("up", "--timeout=15m") as command:
            eventually(reached, 300)
            command.kill()
    fresh("up")
    assert (versions(fresh), snapshots()) == ({CURRENT_ETCD}, 4)
    eventually(lambda: is_true(fresh.datastore(), "Isolated"))

    fresh("down")
    fresh("up")
    assert fresh.client("demo").get(CONFIG_MAP, "default/note")
    fresh.put(tenant_manifest("second"))
    assert fresh.tenant("second")["status"]["storage"]["dataStoreName"] == "default"
    assert "Stay on 3.6" in fresh("up", "--etcd-version=3.5", status=2).stderr


def test_an_etcd_that_was_stopped_in_its_first_start_elects_itself(fresh):
    fresh("up")
    fresh("down")
    # As a kill leaves it just after the log is made: three records, and no database.
    member = fresh.home / "volumes/system.datastore/etcd/member"
    shutil.rmtree(member / "snap")
    (segment,) = member.glob("wal/*.wal")
    with segment.open("r+b") as file:
        size = segment.stat().st_size
        for _ in range(3):
            (frame,) = struct.unpack("<Q", file.read(8))
            file.seek((frame & 0xFFFFFFFF) + (frame >> 56 & 7), 1)
        file.truncate()
        file.truncate(size)

    fresh("up", "--timeout=60s")
    fresh.put(tenant_manifest("demo"))
    assert is_true(fresh.datastore(), "Isolated")
