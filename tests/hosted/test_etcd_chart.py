import pytest

from hangar._kube.objects import VOLUME_CLAIM, dig

from harness import eventually, tenant_manifest
from harness.etcd_cluster import HostedEtcd
from harness.hosting import SYSTEM
from harness.names import DATASTORE, TENANT
from harness.objects import is_true


@pytest.fixture
def host(with_etcd_images, host):
    yield host
    host.check_logs()
    host.install()


def test_the_chart_brings_its_own_isolated_datastore(host):
    host.install(**{"etcd.datastore.enabled": "true", "defaultDatastore": "built-in"})
    etcd = HostedEtcd(host.hangar, f"{SYSTEM}/datastore")
    host.hangar("create", "on-built-in", "--replicas=1", "--timeout=3m")
    etcd.until("Ready")
    assert host.hangar.schema("on-built-in") in etcd.ctl("get", "/", "--prefix", "--keys-only")
    assert is_true(host.hangar.datastore("built-in"), "Isolated") and len(etcd.members) == 3
    eventually(lambda: is_true(etcd.resource, "BackedUp"))
    host.hangar("delete", "on-built-in", "--purge")
    host.install()
    assert etcd.poke("Ready")
    etcd.delete()
    assert host.hangar.hub.delete(VOLUME_CLAIM, f"{SYSTEM}/datastore-snapshots")


def test_the_etcd_operator_runs_alone_and_leaves_kamajis_kinds_to_kamaji(host):
    hangar = host.hangar
    host.install(tenants="false")
    hangar.hub.apply(TENANT, tenant_manifest("kamajis"))
    hangar("etcd", "create", "alone", "--replicas=1", "--datastore")
    datastore = hangar.datastore("alone")
    assert datastore["spec"]["endpoints"] == ["alone-client.default.svc:2379"]
    for untouched in (datastore, hangar.tenant("kamajis")):
        assert "status" not in untouched and not dig(untouched, "metadata.finalizers")
    hangar.hub.delete(TENANT, "default/kamajis")
    hangar("etcd", "delete", "alone")
    eventually(lambda: not hangar.hub.get(DATASTORE, "alone"))
