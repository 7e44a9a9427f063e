import psutil
import pytest

from hangar._kube.objects import CONFIG_MAP, condition_of, is_true
from hangar._toolbox.catalog import CURRENT_ETCD

from harness import eventually, tenant_manifest
from harness.etcd import ExternalEtcd


@pytest.mark.timeout(1200)
def test_a_tenant_on_a_current_etcd_is_isolated(fresh, tmp_path):
    etcd = ExternalEtcd(fresh, tmp_path, fresh.tool("etcd", "--version=3.6"))
    etcd.start()
    try:
        fresh.apply(etcd.manifest("current"))
        assert condition_of(fresh.datastore("current"), "Isolated")["reason"] == "AuthDisabled"
        etcd.enable_auth()
        datastore = etcd.manifest("current", [etcd.endpoint] * 2)  # A change, to be checked now.
        fresh.apply(datastore, tenant_manifest("demo", 1, dataStore="current"))
        assert is_true(fresh.datastore("current"), "Isolated")

        fresh.client("demo").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
        key = f"/{fresh.schema('demo')}/configmaps/default/note"
        assert key in etcd.ctl("get", "--keys-only", key).stdout
        fresh("delete", "demo")
        assert not etcd.ctl("get", "--keys-only", key).stdout
    finally:
        etcd.stop()


@pytest.mark.timeout(1200)
def test_one_command_moves_a_home_to_a_current_etcd(fresh):
    fresh("create", "demo")
    fresh.client("demo").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
    assert condition_of(fresh.datastore(), "Isolated")["status"] == "False"

    fresh("up", "--etcd-version=3.6", "--timeout=15m")
    running = [
        psutil.Process(pid) for role, (pid,) in fresh.processes().items() if "/etcd" in role
    ]
    assert [CURRENT_ETCD in process.exe() for process in running] == [True, True]
    assert len(list(fresh.home.glob("volumes/system.*/etcd-3.*.db"))) == 4
    eventually(lambda: is_true(fresh.datastore(), "Isolated"))

    fresh("down")
    fresh("up")
    assert fresh.client("demo").get(CONFIG_MAP, "default/note")
    fresh("create", "second")
    assert "Stay on 3.6" in fresh("up", "--etcd-version=3.5", status=2).stderr
