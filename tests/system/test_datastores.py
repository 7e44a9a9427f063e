import os
import re
import shutil
import subprocess
from contextlib import closing

import psutil
import pytest

from hangar._support import ports
from hangar._support.address import Address

from harness import eventually, tenant_manifest
from harness.names import DATASTORE, TENANT
from harness.objects import condition_of, is_true


def accounts(hangar):
    return [hangar.etcdctl(kind, "list").stdout for kind in ("user", "role")]


def test_the_default_datastore_is_isolated_and_streams_lists(hangar):
    datastore = hangar.datastore()
    assert datastore["status"]["ready"] and is_true(datastore, "Isolated")
    assert not condition_of(datastore, "WatchProgress")


def test_a_datastore_that_cannot_isolate_takes_one_tenant_until_its_owner_says_more(
    external, hangar
):
    hangar.apply(external.manifest("external"))
    rivals = [f"rival-{number}" for number in range(3)]
    for name in rivals:
        hangar.hub.apply(TENANT, tenant_manifest(name, dataStore="external"))

    def outcomes():
        reasons = [condition_of(hangar.tenant(name), "Ready").get("reason") for name in rivals]
        return set(reasons) <= {"Stopped", "DataStoreNotIsolated"} and sorted(reasons)

    assert eventually(outcomes) == ["DataStoreNotIsolated"] * 2 + ["Stopped"]
    hangar.put(tenant_manifest("mover"))
    refusal = hangar("migrate", "mover", "--to=external", status=1).stderr
    assert "Authentication is off" in refusal and "allow-unisolated-tenants=true" in refusal

    def allow(value):
        annotations = {"kubehangar.io/allow-unisolated-tenants": value}
        hangar.hub.patch(DATASTORE, "external", {"metadata": {"annotations": annotations}})

    allow("true")
    for name in rivals:
        hangar.until(name, "Stopped")
    allow(None)
    hangar.put(tenant_manifest("late", dataStore="external"), "DataStoreNotIsolated")
    for name in rivals:  # Those that are there are still managed.
        hangar("scale", name, "--replicas=0", "--sleep-after=1h")
        hangar.until(name, "Stopped")


def test_tenants_come_and_go_without_a_change_to_etcds_users(hangar):
    before, names = accounts(hangar), [f"passing-{number}" for number in range(5)]
    hangar.apply(*map(tenant_manifest, names))
    schemas = {hangar.schema(name) for name in names}
    assert len(schemas) == 5
    assert all(re.fullmatch(r"[a-z][a-z0-9_]{1,31}", schema) for schema in schemas)
    for name in names:
        hangar.drop(name)
    assert accounts(hangar) == before
    hangar.put(tenant_manifest(names[0]))
    assert hangar.schema(names[0]) not in schemas


@pytest.mark.parametrize(
    ("chosen", "why"),
    [
        ({"dataStoreUsername": "root"}, "is reserved"),
        ({"dataStoreSchema": "registry"}, "is reserved"),
        ({"dataStoreSchema": "foreign"}, "holds data that is not this tenant's"),
        ({"dataStoreUsername": "backup"}, "is a user or role that is not this tenant's"),
        ({"dataStoreSchema": "DEMO"}, "belongs to another tenant"),
        ({"dataStoreUsername": "DEMO"}, "belongs to another tenant"),
    ],
)
def test_a_name_that_is_not_the_tenants_is_refused(hangar, chosen, why):
    hangar.etcdctl("put", "/foreign/key", "value")
    hangar.etcdctl("role", "add", "backup")
    demo = hangar.schema("demo")
    chosen = {field: name.replace("DEMO", demo) for field, name in chosen.items()}
    assert why in hangar.put(tenant_manifest("greedy", **chosen), "NameRefused")
    assert not hangar.secret("greedy-datastore-certificate")
    hangar.drop("greedy")
    assert hangar.keys("/foreign/") and hangar.keys(f"/{demo}/")


def test_of_several_claims_to_one_schema_one_wins_even_through_two_datastores(external, hangar):
    external.enable_auth()
    for name in ("external", "twin"):
        hangar.apply(external.manifest(name))
    stores = {f"rival-{n}": ("external", "twin")[n % 2] for n in range(4)}
    for name, store in stores.items():
        hangar.hub.apply(TENANT, tenant_manifest(name, dataStore=store, dataStoreSchema="prize"))

    def outcomes():
        reasons = [condition_of(hangar.tenant(name), "Ready").get("reason") for name in stores]
        return set(reasons) <= {"Stopped", "NameRefused"} and sorted(reasons)

    assert eventually(outcomes) == ["NameRefused"] * 3 + ["Stopped"]
    hangar.hub.delete(DATASTORE, "twin")


def test_kept_data_goes_back_only_to_a_tenant_of_the_same_name(hangar):
    hangar.put(tenant_manifest("keeper"))
    schema = hangar.schema("keeper")
    assert hangar.etcdctl("put", f"/{schema}/note", "kept", tenant="keeper").returncode == 0
    assert schema in hangar("delete", "keeper", "--keep-data").stderr
    assert schema not in accounts(hangar)[0]

    hangar.put(tenant_manifest("thief", dataStoreSchema=schema), "NameRefused")
    hangar.put(tenant_manifest("keeper", dataStoreSchema=schema))
    assert "kept" in hangar.etcdctl("get", f"/{schema}/note", tenant="keeper").stdout
    hangar.drop("keeper")
    assert not hangar.keys(f"/{schema}/")


def test_an_external_etcd_from_auth_off_to_deletion(external, hangar):
    dead = f"127.0.0.1:{ports.allocate(())}"
    hangar.apply(external.manifest("external", [dead, external.endpoint]))
    assert condition_of(hangar.datastore("external"), "Isolated")["reason"] == "AuthDisabled"
    external.enable_auth()
    hangar.apply(external.manifest("external"))
    assert is_true(hangar.datastore("external"), "Isolated")

    hangar("create", "outsider", "--datastore=external", "--no-merge")
    schema = hangar.schema("outsider")
    assert external.ctl("get", "--keys-only", f"/{schema}/namespaces/default").stdout.strip()
    assert not hangar.keys(f"/{schema}/")

    hangar.hub.delete(DATASTORE, "external")
    blocked = eventually(
        lambda: condition_of(
            hangar.datastore("external"), "kamaji.clastix.io/DataStoreAllowedDeletion"
        )
    )
    assert blocked["status"] == "False" and "default/outsider" in blocked["message"]
    hangar.put(tenant_manifest("late", dataStore="external"), "DataStoreDeleting")
    hangar.drop("late")

    hangar("delete", "outsider", "--purge")
    eventually(lambda: not hangar.datastore("external"))
    assert not external.ctl("get", "--keys-only", "--prefix", f"/{schema}/").stdout.strip()


def test_retired_users_are_revoked_once_nobody_can_be_disturbed(external, hangar):
    hangar.apply(external.manifest("external"), tenant_manifest("last", dataStore="external"))
    user = hangar.schema("last")
    assert user in external.ctl("user", "list").stdout
    hangar.drop("last")
    eventually(lambda: user not in external.ctl("user", "list").stdout)


def test_a_tenant_is_not_restarted_empty_in_silence(external, hangar):
    hangar.apply(external.manifest("external"), tenant_manifest("rooted", dataStore="external"))
    config = hangar.secret("rooted-datastore-config")
    external.stop()
    shutil.rmtree(external.directory / "default.etcd")
    external.endpoint = f"127.0.0.1:{ports.allocate(())}"
    hangar.hub.apply(DATASTORE, external.manifest("external"))
    hangar.until("rooted", "DataStoreUnreachable")
    external.start()
    assert hangar.schema("rooted") in hangar.until("rooted", "DataMissing")
    assert hangar.secret("rooted-datastore-config") == config


def test_correcting_an_endpoint_that_hangs(external, hangar):
    hangar.apply(external.manifest("external"), tenant_manifest("steady", dataStore="external"))
    with closing(ports.bind(Address("127.0.0.1", 0))) as silent:
        hanging = f"127.0.0.1:{silent.getsockname()[1]}"
        hangar.hub.apply(DATASTORE, external.manifest("external", [hanging]))
        hangar.until("steady", "DataStoreUnreachable")
        hangar.hub.apply(DATASTORE, external.manifest("external"))
        hangar.until("steady", "Stopped")


def test_the_default_datastore_gets_the_cpu_first_where_that_is_allowed(hangar):
    def niceness(role):
        threads = psutil.Process(hangar.processes()[role][0]).threads()
        return {os.getpriority(os.PRIO_PROCESS, thread.id) for thread in threads}

    allowed = not subprocess.run(["nice", "-n", "-10", "true"], capture_output=True).stderr
    usual = niceness("system.hub/0/etcd")
    assert niceness("system.datastore/0/etcd") == ({-10} if allowed else usual)
