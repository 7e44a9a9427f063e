"""DataStores without a tlsConfig."""

import pytest

from hangar._kube.objects import CONFIG_MAP

from harness import eventually, tenant_manifest
from harness.databases import MariaDB, Nats, PostgreSQL
from harness.killing import kill_manager
from harness.names import DATASTORE
from harness.objects import condition_of, is_true

ALLOW = "kubehangar.io/allow-plain-text"


def from_afar(server, name):
    """Linux takes 0.0.0.0 for this machine, though it is no loopback address."""
    manifest = server.manifest(name)
    manifest["spec"]["endpoints"] = [f"0.0.0.0:{server.port}"]
    return manifest


def allow(hangar, name, value):
    hangar.hub.patch(DATASTORE, name, {"metadata": {"annotations": {ALLOW: value}}})


def reason(hangar, name, condition):
    return condition_of(hangar.datastore(name), condition).get("reason")


@pytest.fixture
def name(hangar, request):
    yield (name := f"without-ca-{request.node.callspec.id.lower()}")
    hangar.hub.delete(DATASTORE, name)
    eventually(lambda: not hangar.datastore(name))


@pytest.fixture
def server(kind, hangar, name):
    with kind() as server:
        yield server
        for tenant in ("t", "second"):
            hangar.drop(tenant)


def restart(server, *, offers_tls):
    server.stop()
    server.offers_tls = offers_tls
    server.start()


@pytest.mark.parametrize("kind", [PostgreSQL, MariaDB])
def test_tls_is_used_when_offered_and_then_insisted_on(hangar, server, name):
    restart(server, offers_tls=True)
    hangar.apply(from_afar(server, name), tenant_manifest("t", 1, dataStore=name))
    user = hangar.secret("t-datastore-config")["DB_USER"].decode()
    assert set(server.connections(user)) == {True} and all(server.connections(server.user))
    assert is_true(hangar.datastore(name), "Isolated")

    restart(server, offers_tls=False)
    # A server that is starting is unreachable too, with another message.
    eventually(lambda: ALLOW in hangar.until("t", "DataStoreUnreachable"), 120)
    assert not server.connections(user) and not server.connections(server.user)
    restart(server, offers_tls=True)


@pytest.mark.parametrize("kind", [PostgreSQL, MariaDB, Nats])
def test_plain_text_beyond_loopback_takes_the_owners_word(hangar, server, name):
    assert ALLOW in hangar.apply(from_afar(server, name), status=1).stderr
    assert "kubehangar" not in server.schemas()
    allow(hangar, name, "true")
    hangar.put(tenant_manifest("t", dataStore=name))
    isolated = condition_of(hangar.datastore(name), "Isolated")
    assert isolated["status"] == "False" and "plain text" in isolated["message"]


@pytest.mark.parametrize("kind", [MariaDB])
def test_tenants_that_are_there_in_plain_text_serve_on_and_move_to_tls(hangar, server, name):
    manifest = from_afar(server, name)
    manifest["metadata"]["annotations"] = {ALLOW: "true"}
    hangar.apply(manifest, tenant_manifest("t", 1, dataStore=name))
    before = {role: pids for role, pids in hangar.processes().items() if "tenant" in role}

    # Without the annotation, and with the conditions that the first release wrote.
    allow(hangar, name, None)
    conditions = [
        condition | {"status": "True", "reason": condition["type"]}
        for condition in hangar.datastore(name)["status"]["conditions"]
        if condition["type"] in ("Ready", "Isolated")
    ]
    hangar.hub.patch(DATASTORE, name, {"status": {"conditions": conditions}}, part="/status")
    kill_manager(hangar)
    eventually(lambda: reason(hangar, name, "Isolated") == "PlainText", 30)
    assert ALLOW in hangar.put(tenant_manifest("second", dataStore=name), "PlainText")
    hangar.until("t", "Ready")
    hangar.client("t").create(CONFIG_MAP, CONFIG_MAP.new("default/note"))
    assert before.items() <= hangar.processes().items()

    restart(server, offers_tls=True)
    hangar.until("second", "Stopped")
    user = hangar.secret("t-datastore-config")["DB_USER"].decode()
    eventually(lambda: any(server.connections(user)))
