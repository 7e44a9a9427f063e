import pytest

from hangar._kube.objects import CONFIG_MAP, EVENT, SECRET, dig

from harness import eventually, tenant_manifest
from harness.etcd import ExternalEtcd
from harness.killing import kill_manager, killing
from harness.names import DATASTORE, NAME_LABEL, PROJECT_LABEL, TENANT
from harness.watcher import Watcher
from harness.writer import Writer


def uids(client):
    return {
        c["metadata"]["name"]: c["metadata"]["uid"]
        for c in client.list(CONFIG_MAP, "default")["items"]
    }


def place_of(hangar, name="t"):
    return dig(hangar.tenant(name), "status.storage.dataStoreName")


def takes_writes(client, name):
    return client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/{name}"))


def test_a_tenant_tours_every_driver_while_it_is_written_and_watched(hangar):
    hangar("create", "t")
    client, schema = hangar.client("t"), hangar.schema("t")
    for number in range(4):
        takes_writes(client, f"doomed-{number}")
    event = {"involvedObject": {"namespace": "default"}, "message": "expiring"}
    client.create(EVENT, EVENT.new("default/brief", **event))
    before = uids(client)
    with Watcher(hangar.client("t")) as seen, Writer(hangar.access("t"), pause=0.01) as writer:
        for number, store in enumerate(["postgres", "maria", "nats", "other"]):
            assert "Writes paused" in hangar("migrate", "t", "--to", store).stderr
            client.delete(CONFIG_MAP, f"default/doomed-{number}")
            writer.wait_for_more()
            eventually(lambda last=writer.acknowledged[-1]: last in seen.names)
        writer.__exit__()
        eventually(lambda: seen.names == uids(client).keys())
    assert not writer.lost(client) and not any("doomed" in name for name in seen.names)
    assert uids(client)["kube-root-ca.crt"] == before["kube-root-ca.crt"]
    assert (
        '"lease"'
        in hangar.servers["other"].ctl("get", f"/{schema}/events/default/brief", "-w=json").stdout
    )
    assert hangar.keys(f"/{schema}/")
    hangar.purge_retained()
    assert not hangar.keys(f"/{schema}/")
    assert not any(
        schema in hangar.servers[name].schemas() for name in ("postgres", "maria", "nats")
    )

    hangar("migrate", "t", "--to=default")
    assert hangar.schema("t") == schema and not writer.lost(client)


def test_the_manager_dies_in_each_phase(hangar, tmp_path):
    def phase_of(request):
        return dig(request, "object.status.migration.phase")

    hangar("create", "t")
    client = hangar.client("t")
    with Writer(hangar.access("t"), pause=0.02) as writer:
        with killing(hangar, tmp_path, TENANT, ["/status"], phase_of) as tries:
            hangar("migrate", "t", "--to=postgres")
        writer.wait_for_more()
    assert all(tries[p] >= 2 for p in ("Copying", "Freezing", "Switching", "Cleaning", "Complete"))
    assert not writer.lost(client) and place_of(hangar) == "postgres"


def test_a_tenant_that_does_not_start_on_the_target_returns(hangar):
    bad = {"extraArgs": {"kine": ["--no-such-flag"]}}
    hangar.apply(tenant_manifest("t", 1, deployment=bad))
    takes_writes(client := hangar.client("t"), "before")
    assert "kine keeps exiting" in hangar("migrate", "t", "--to=maria", status=1).stderr
    hangar.until("t", "Ready")
    assert (
        place_of(hangar) == "default"
        and takes_writes(client, "after")
        and "before" in uids(client)
    )
    assert hangar.schema("t") not in hangar.servers["maria"].schemas()


@pytest.fixture
def etcd(home, tmp_path):
    """Without authentication. Ask for it before `hangar`."""
    yield (server := ExternalEtcd(home, tmp_path))
    server.stop()
    home.hub.delete(DATASTORE, "third")
    eventually(lambda: not home.datastore("third"))


def test_a_source_that_cannot_refuse_writes_has_its_tenant_stopped(etcd, hangar):
    etcd.start()
    hangar.apply(etcd.manifest("third"), tenant_manifest("t", 1, dataStore="third"))
    with Writer(hangar.access("t")) as writer:
        hangar("migrate", "t", "--to=default")
        writer.wait_for_more()
    assert not writer.lost(hangar.client("t"))


# etcd learns its size when it commits. If that is rare, it takes the whole copy.
@pytest.mark.parametrize("commits_every", ["1ms", "60s"])
def test_a_full_or_unreachable_target_changes_nothing(etcd, hangar, commits_every):
    etcd.start("--quota-backend-bytes=2000000", f"--backend-batch-interval={commits_every}")
    hangar.apply(etcd.manifest("third"), tenant_manifest("t", 1))
    client = hangar.client("t")
    for number in range(5):
        client.create(
            CONFIG_MAP, CONFIG_MAP.new(f"default/big-{number}", data={"a": "x" * 500_000})
        )
    replicas = hangar.processes().keys()
    assert "Make room" in hangar("migrate", "t", "--to=third", status=1).stderr
    etcd.stop()
    assert "DataStore third" in hangar("migrate", "t", "--to=third", status=1).stderr
    assert takes_writes(client, "after") and hangar.processes().keys() == replicas

    etcd.start()
    assert etcd.ctl("alarm", "disarm").returncode == 0
    hangar.until("t", "Ready")
    assert place_of(hangar) == "default" and not etcd.keys("/")


def test_another_name_for_the_same_database_is_no_target(hangar):
    hangar.apply(
        hangar.servers["postgres"].manifest("alias"), tenant_manifest("t", dataStore="postgres")
    )
    assert "same database" in hangar("migrate", "t", "--to=alias", status=1).stderr
    assert hangar.schema("t") in hangar.servers["postgres"].schemas()
    hangar.hub.delete(DATASTORE, "alias")


def test_a_gap_in_revisions_that_etcd_cannot_close_is_told_first(hangar, tmp_path):
    hangar.put(tenant_manifest("t", dataStore="postgres"))
    leap = "INSERT INTO kine (id, name, deleted) VALUES (5000000000, 'gap-5000000000', 1)"
    hangar.servers["postgres"].sql(leap, hangar.schema("t"))
    hangar("migrate", "t", "--to=maria")
    hangar("start", "t")
    assert int(hangar.client("t").list(CONFIG_MAP)["metadata"]["resourceVersion"]) > 5 * 10**9
    assert "--accept-lower-revision" in hangar("migrate", "t", "--to=other", status=1).stderr
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    hangar("migrate", "t", "--to=other", "--accept-lower-revision")
    assert place_of(hangar) == "other"

    hangar("migrate", "t", "--to=other")  # This takes the acceptance back.
    restore = "restore", "t", "--from", file, "--accept-data-loss"
    assert "--accept-lower-revision" in hangar(*restore, status=1).stderr
    hangar(*restore, "--accept-lower-revision")


def as_kamaji_leaves_it(hangar, name, store):
    """A database and a user, and the Secret that names them."""
    server, user = hangar.servers[store], f"{name}_user"
    if store == "postgres":
        server.sql(f"CREATE ROLE {user} LOGIN PASSWORD 'kamajis-password'")
        server.sql(f"CREATE DATABASE {name} OWNER {user}")
    else:
        server.sql(f"CREATE USER {user} IDENTIFIED BY 'kamajis-password'; CREATE DATABASE {name}")
        server.sql(f"GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, INDEX ON {name}.* TO {user}")
    config = {"DB_SCHEMA": name, "DB_USER": user, "DB_PASSWORD": "kamajis-password"}
    labels = {"labels": {PROJECT_LABEL: "kamaji", NAME_LABEL: name}}
    hangar.hub.create(
        SECRET, SECRET.new(f"default/{name}-datastore-config", labels, stringData=config)
    )


def test_two_tenants_under_registry_move_into_one_etcd(hangar):
    stores = {"one": "postgres", "two": "maria"}
    for name, store in stores.items():
        as_kamaji_leaves_it(hangar, name, store)
        hangar.apply(tenant_manifest(name, 1, dataStore=store))
        takes_writes(hangar.client(name), f"of-{name}")
        stored = hangar.servers[store].sql("SELECT name FROM kine", name)
        assert f"/registry/configmaps/default/of-{name}" in stored
        hangar("migrate", name, "--to=other")
    for name in stores:
        assert uids(hangar.client(name)).keys() == {f"of-{name}", "kube-root-ca.crt"}
    assert not hangar.servers["other"].keys("/registry")


def test_a_migration_spares_kept_data_and_a_copy_that_may_be_the_last(hangar):
    hangar.put(tenant_manifest("t", dataStore="other", dataStoreSchema="kept"))
    hangar("delete", "t", "--keep-data")
    hangar.put(tenant_manifest("t", dataStore="default", dataStoreSchema="kept"))
    assert "keeps a deleted tenant's data" in hangar("migrate", "t", "--to=other", status=1).stderr

    before = hangar.tenant("t")["status"]
    hangar("migrate", "t", "--to=maria")
    record = hangar.tenant("t")["status"]["migration"] | {"phase": "Copying"}
    as_restored = {
        "status": {"storage": before["storage"] | {"prefix": None}, "migration": record}
    }
    hangar.hub.patch(TENANT, "default/t", as_restored, part="/status")
    kill_manager(hangar)
    eventually(lambda: hangar.tenant("t")["status"]["migration"]["phase"] == "Returning")
    hangar.until("t", "DataMissing")
    kill_manager(hangar)
    hangar.put(tenant_manifest("marker"))
    assert "kept" in hangar.servers["maria"].schemas()
