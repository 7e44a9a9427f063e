import asyncio
import json

import psutil
import pytest

from hangar._kube.objects import CONFIG_MAP, SECRET, dig, encode_data
from hangar._storage.base import Account, Settings
from hangar._storage.kine import postgresql

from harness import eventually, tenant_manifest
from harness.databases import MariaDB, MySQL, Nats, PostgreSQL
from harness.killing import kill_manager
from harness.names import DATASTORE
from harness.objects import is_true

SQL = ["postgres", "maria"]


def login(hangar, name):
    config = hangar.secret(f"{name}-datastore-config")
    return [config[key].decode() for key in ("DB_SCHEMA", "DB_USER", "DB_PASSWORD")]


@pytest.mark.parametrize("store", [*SQL, "nats"])
def test_a_tenant_lives_on_it_and_leaves_nothing(hangar, store):
    hangar("create", "t", "--datastore", store)
    hangar.client("t").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
    hangar("stop", "t")
    hangar("start", "t")
    assert hangar.client("t").get(CONFIG_MAP, "default/note")

    status = hangar.datastore(store)["status"]
    assert status["tenants"] == 1 and status["latencyMilliseconds"] and "sizeBytes" in status
    assert is_true(hangar.datastore(store), "Isolated") == (store != "nats")
    schema, user, password = login(hangar, "t")
    seen = json.dumps(hangar.tenant("t")) + hangar("logs", "t").stdout
    seen += str([psutil.Process(pids[0]).cmdline() for pids in hangar.processes().values()])
    assert password not in seen and hangar.servers[store].password not in seen

    assert schema in (server := hangar.servers[store]).schemas()
    hangar("delete", "t", "--purge")
    assert schema not in server.schemas() and (store == "nats" or user not in server.users())


@pytest.mark.parametrize("store", SQL)
def test_a_tenants_credentials_open_no_other_database(hangar, store):
    # In MySQL's grants, the _ of one would match the other's letter.
    for name, schema in {"a": "x_1", "b": "xy1"}.items():
        hangar.put(tenant_manifest(name, dataStore=store, dataStoreSchema=schema))
    server, (own, *credentials) = hangar.servers[store], login(hangar, "a")
    assert server.opens(own, *credentials)
    assert not server.opens("xy1", *credentials) and not server.opens("kubehangar", *credentials)


def test_mysqls_grants_are_exact_with_and_without_partial_revokes(hangar):
    with MySQL() as server:
        hangar.apply(server.manifest("oracle"))
        hangar("create", "a", "--datastore=oracle", "--timeout=40s")
        hangar("stop", "a")
        for name, schema in {"b": "x_1", "c": "xy1"}.items():
            hangar.put(tenant_manifest(name, dataStore="oracle", dataStoreSchema=schema))
        own, *credentials = login(hangar, "b")
        assert server.opens(own, *credentials) and not server.opens("xy1", *credentials)

        server.sql("SET GLOBAL partial_revokes = OFF")
        kill_manager(hangar)
        eventually(lambda: not server.opens("xy1", *credentials))
        assert server.opens(own, *credentials)
        for name in "abc":
            hangar.drop(name)
        hangar.hub.delete(DATASTORE, "oracle")


def test_a_schema_with_capitals_is_the_one_that_kine_uses(hangar):
    hangar.put(tenant_manifest("t", 1, dataStore="postgres", dataStoreSchema="Team"), "Ready")
    server = hangar.servers["postgres"]
    assert server.sql("SELECT name FROM kine WHERE name = '/Team/namespaces/default'", "Team")


def test_postgresql_takes_one_change_from_several_managers_at_once(hangar):
    server, account = hangar.servers["postgres"], Account("contested", "contestant")
    endpoints, login = [f"{server.host}:{server.port}"], (server.user, server.password)
    settings = Settings("s", endpoints, server.ca.pair, server.client, "PostgreSQL", *login)
    managers = [postgresql.PostgreSQL(settings) for _ in range(3)]

    async def contest():
        for _ in range(10):
            await asyncio.gather(*(manager.run(manager.make_ledger) for manager in managers))
            await asyncio.gather(*(manager.set_up(account) for manager in managers))
            await asyncio.gather(*(manager.set_password(account, "word") for manager in managers))
        assert await managers[0].owns(account)
        await managers[0].tear_down(account, keep_data=False)

    asyncio.run(contest())


@pytest.mark.parametrize("store", SQL)
def test_names_that_are_taken_are_refused(hangar, store):
    server = hangar.servers[store]
    server.sql("CREATE DATABASE theirs")
    hangar.put(
        tenant_manifest(
            "first", dataStore=store, dataStoreSchema="1-st", dataStoreUsername="select"
        )
    )
    causes = [
        ({"dataStoreSchema": "1-st"}, "belongs to another"),
        ({"dataStoreSchema": "theirs"}, "not this tenant's"),
        ({"dataStoreSchema": "kubehangar"}, "reserved"),
        ({"dataStoreUsername": server.user}, "not this tenant's"),
        *[({"dataStoreUsername": "u" * 33}, "32 characters")] * (store == "maria"),
    ]
    for names, cause in causes:
        assert cause in hangar.put(tenant_manifest("t", dataStore=store, **names), "NameRefused")
        hangar.drop("t")
    for name in ("it's", 'a"; DROP', "a`b", "n" * 64):
        refusal = hangar.apply(
            tenant_manifest("t", dataStore=store, dataStoreSchema=name), status=2
        )
        assert "dataStoreSchema" in refusal.stderr
    assert "theirs" in server.schemas()
    server.sql("DROP DATABASE theirs")


@pytest.mark.parametrize("store", SQL)
def test_kept_data_and_half_done_accounts(hangar, store):
    server = hangar.servers[store]
    hangar.put(tenant_manifest("t", dataStore=store, dataStoreSchema="kept"))
    server.sql("INSERT INTO kine (name) VALUES ('mark')", "kept")
    hangar("delete", "t", "--keep-data")
    hangar.put(tenant_manifest("t", dataStore=store, dataStoreSchema="kept"))
    assert server.sql("SELECT name FROM kine", "kept") == ["mark"] and server.opens(
        *login(hangar, "t")
    )

    server.sql("DROP DATABASE kept")
    kill_manager(hangar)
    hangar.until("t", "DataMissing")
    user = login(hangar, "t")[1]
    hangar.drop("t")
    assert user not in server.users()


def test_a_changed_password_reaches_the_server_and_kine(hangar):
    hangar("create", "t", "--datastore=postgres")
    schema, user, old = login(hangar, "t")
    before = hangar.processes()
    hangar.hub.patch(
        SECRET,
        "default/t-datastore-config",
        {"data": encode_data({"DB_PASSWORD": b"another-one"})},
    )
    eventually(lambda: hangar.processes().keys() != before.keys())
    hangar("start", "t")
    server = hangar.servers["postgres"]
    assert server.opens(schema, user, "another-one") and not server.opens(schema, user, old)


def test_a_ca_key_that_is_added_gives_each_tenant_its_own_certificate(hangar, tmp_path):
    server = hangar.servers["postgres"]
    hangar.apply(server.manifest("signing"))
    hangar("create", "t", "--datastore=signing")
    assert hangar.secret("t-datastore-certificate")["server.key"] == server.client.key
    before = hangar.processes()
    hangar.apply(server.manifest("signing", signs=True))
    eventually(lambda: hangar.secret("t-datastore-certificate")["server.key"] != server.client.key)
    eventually(lambda: hangar.processes().keys() != before.keys())
    hangar("start", "t")
    hangar("backup", "t", "--to", tmp_path / "t.hangar")
    hangar("delete", "t", "--purge")
    hangar.hub.delete(DATASTORE, "signing")


@pytest.mark.parametrize("kind", [PostgreSQL, MariaDB, Nats])
def test_one_that_is_down_affects_only_its_own(hangar, kind):
    with kind() as server:
        server.password = "wrong"
        assert "DataStore plain" in hangar.apply(server.manifest("plain"), status=1).stderr
        server.password = hangar.servers["nats"].password
        hangar.apply(server.manifest("plain"), tenant_manifest("on-it", 1, dataStore="plain"))
        server.stop()
        assert "does not answer" in hangar.until("on-it", "DataStoreUnreachable")
        hangar.put(tenant_manifest("elsewhere", dataStore="postgres"))
        server.start()
        hangar.until("on-it", "Ready")
        hangar.drop("on-it")
        hangar.hub.delete(DATASTORE, "plain")


def test_tenants_spread_over_matching_shards_and_can_be_drained(hangar):
    def place_of(name):
        return dig(hangar.tenant(name), "status.storage.dataStoreName")

    for store in SQL:
        hangar.hub.patch(DATASTORE, store, {"metadata": {"labels": {"tier": "sql"}}})
    selecting = {"kubehangar.io/datastore-selector": "tier in (sql)"}
    hangar.apply(
        *(tenant_manifest(name, annotations=selecting) for name in "abcd"),
        tenant_manifest("plain"),
    )
    assert sorted(map(place_of, "abcd")) == sorted(SQL * 2) and place_of("plain") == "default"

    hangar.put(tenant_manifest("pinned", dataStore="maria"))
    try:
        assert "and stay: pinned" in hangar("datastore", "drain", "maria", status=1).stderr
        assert (
            set(map(place_of, "abcd")) == {"postgres"}
            and "draining" in hangar("datastore", "list").stdout
        )
        hangar.put(tenant_manifest("late", dataStore="maria"), "DataStoreCordoned")
        hangar.put(
            tenant_manifest("none", annotations={"kubehangar.io/datastore-selector": "a=b"}),
            "NoDataStore",
        )
    finally:
        hangar("datastore", "uncordon", "maria")
    hangar.until("late", "Stopped")
