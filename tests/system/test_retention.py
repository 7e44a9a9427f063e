"""A deleted tenant is kept for a day."""

import itertools
import json
from datetime import datetime, timedelta

import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, EVENT, NAMESPACE, SECRET, key_of

from harness import eventually, tenant_manifest
from harness.names import DATASTORE, ENCRYPTION, RETAINED_TENANT, TENANT
from harness.objects import is_true, secret_data

RETENTION = "kubehangar.io/retention"


def with_note(hangar, name, note, **spec):
    """A stopped tenant with one key."""
    hangar.put(tenant_manifest(name, **spec))
    assert hangar.etcdctl("put", f"/{hangar.schema(name)}/note", note, tenant=name).returncode == 0
    return hangar.schema(name)


def note_of(hangar, name):
    answer = hangar.etcdctl(
        "get", "--print-value-only", f"/{hangar.schema(name)}/note", tenant=name
    )
    assert answer.returncode == 0, answer.stderr
    return answer.stdout.strip()


def test_every_write_is_back_through_the_old_kubeconfig_after_the_namespace_was_deleted(hangar):
    hangar("create", "team/t")
    hangar("encrypt", "team/t")
    old = BlockingClient(hangar.access("team/t"), "test")
    notes = [old.create(CONFIG_MAP, CONFIG_MAP.new(f"default/note-{n}")) for n in range(20)]
    old.create(SECRET, SECRET.new("default/secret", stringData={"word": "precious"}))
    keys = hangar.hub.get(ENCRYPTION, "team/t")["status"]["keys"]

    hangar.hub.delete(NAMESPACE, "team")
    eventually(lambda: not hangar.hub.get(NAMESPACE, "team"))
    assert hangar("list", "--deleted").stdout.splitlines()[1].split()[:2] == ["team/t", "Deleted"]
    hangar("undelete", "team/t")

    assert [old.get(CONFIG_MAP, key_of(note)) for note in notes] == notes
    assert secret_data(old.get(SECRET, "default/secret")) == {"word": b"precious"}
    eventually(lambda: is_true(hangar.hub.get(ENCRYPTION, "team/t"), "Ready"))
    assert [key["keyID"] for key in hangar.hub.get(ENCRYPTION, "team/t")["status"]["keys"]] == [
        key["keyID"] for key in keys
    ]
    assert "hangar-team.t" in hangar.kubeconfig.read_text()
    eventually(lambda: not hangar.retained())
    assert old.create(CONFIG_MAP, CONFIG_MAP.new("default/afterwards"))


@pytest.mark.parametrize("names", [{}, {"dataStoreSchema": "mine", "dataStoreUsername": "me"}])
def test_a_new_tenant_of_the_name_starts_empty_and_either_can_come_back(hangar, names):
    with_note(hangar, "t", "first", **names)
    ca = hangar.secret("t-ca")
    hangar.hub.delete(TENANT, "default/t", propagationPolicy="Foreground")
    eventually(lambda: not hangar.tenant("t"))
    (first,) = hangar.retained()
    begin, end = (datetime.fromisoformat(first["spec"][f]) for f in ("retainedAt", "expiresAt"))
    assert abs(end - begin - timedelta(hours=24)) < timedelta(seconds=1)

    hangar.put(tenant_manifest("t", **names))
    assert not note_of(hangar, "t") and hangar.secret("t-ca") != ca
    with_note(hangar, "t", "second", **names)
    assert f"--id {key_of(first)}" in hangar("undelete", "t", status=2).stderr

    assert "`hangar undelete t` brings it back" in hangar("delete", "t").stderr
    hangar("undelete", "t", "--id", key_of(first), "--no-merge")
    assert (note_of(hangar, "t"), hangar.secret("t-ca")) == ("first", ca)
    eventually(lambda: len(hangar.retained()) == 1)
    hangar("delete", "t", "--purge")  # Only this one of the two.
    hangar("undelete", "t", "--no-merge")
    assert note_of(hangar, "t") == "second"


def test_purging_erases_the_data_and_the_keys_at_once(hangar):
    def saved_keys():
        held = hangar.hub.items(SECRET, "hangar-system")
        return [key_of(secret) for secret in held if "retained." in key_of(secret)]

    live, deleted = (with_note(hangar, name, "note") for name in ("live", "deleted"))
    hangar("delete", "deleted")
    assert hangar.keys(f"/{deleted}/") and len(saved_keys()) == 1
    assert json.loads(hangar("list", "--deleted", "-o", "json").stdout)["items"]
    for name in ("live", "deleted"):
        hangar("delete", name, "--purge")
    assert not (hangar.keys(f"/{live}/") or hangar.keys(f"/{deleted}/") or saved_keys())
    assert "No tenant deleted is kept" in hangar("undelete", "deleted", status=2).stderr


def test_it_is_erased_when_its_time_is_up_and_a_temporary_one_at_once(hangar):
    brief = with_note(hangar, "brief", "note", annotations={RETENTION: "2s"})
    mistyped = with_note(hangar, "mistyped", "note", annotations={RETENTION: "two days"})
    temporary = with_note(hangar, "temporary", "note")
    label = {"metadata": {"labels": {"kubehangar.io/temporary": "run"}}}
    hangar.hub.patch(TENANT, "default/temporary", label)
    for name in ("brief", "mistyped", "temporary"):
        hangar("delete", name)
    assert not hangar.keys(f"/{temporary}/") and not hangar.retained("temporary")
    eventually(lambda: not (hangar.retained("brief") or hangar.keys(f"/{brief}/")))
    assert hangar.keys(f"/{mistyped}/")


def test_a_resource_alone_undeletes_once_nothing_is_in_the_way(hangar):
    with_note(hangar, "t", "first")
    hangar("delete", "t")
    hangar.put(tenant_manifest("t"))
    name = key_of(hangar.retained()[0])
    hangar.hub.patch(RETAINED_TENANT, name, {"spec": {"undelete": True}})
    eventually(lambda: "t exists" in json.dumps(hangar.hub.get(RETAINED_TENANT, name)))
    hangar.hub.delete(TENANT, "default/t")
    eventually(lambda: not hangar.hub.get(RETAINED_TENANT, name))
    hangar.until("t", "Stopped")
    assert note_of(hangar, "t") == "first"


def test_the_oldest_gives_way_before_the_datastore_is_full(external, hangar):
    def fill(name, mebibytes):
        hangar.put(tenant_manifest(name, dataStore="external"))
        schema = hangar.schema(name)
        for number in range(mebibytes):
            assert not external.ctl("put", f"/{schema}/{number}", input="x" * 2**20).returncode
        return schema

    external.stop()
    external.start(f"--quota-backend-bytes={64 * 2**20}")
    external.enable_auth()
    hangar.apply(external.manifest("external"))
    oldest, newer = fill("oldest", 20), fill("newer", 20)
    for name in ("oldest", "newer"):
        hangar("delete", name)
    live, numbers = fill("live", 0), itertools.count()

    def grows_until_it_is_gone():
        written = external.ctl("put", f"/{live}/{next(numbers)}", input="x" * 2**17)
        assert not written.returncode, written.stderr
        return not hangar.retained("oldest")

    eventually(grows_until_it_is_gone)
    assert not external.keys(f"/{oldest}/") and len(external.keys(f"/{newer}/")) == 20
    eventually(
        lambda: any(
            event["reason"] == "RetainedTenantEvicted" and "default.oldest" in event["message"]
            for event in hangar.hub.items(EVENT, "default")
        )
    )

    # Nor does deleting the DataStore take what is kept.
    hangar.drop("live")
    hangar.hub.delete(DATASTORE, "external")
    hangar("undelete", "newer", "--no-merge")
    assert hangar.schema("newer") == newer and len(external.keys(f"/{newer}/")) == 20


def test_one_that_is_deleted_again_before_it_could_start_is_kept_again(hangar):
    with_note(hangar, "t", "first")
    hangar("delete", "t")
    paused = {"metadata": {"annotations": {"kamaji.clastix.io/paused": "true"}}}
    name = key_of(hangar.retained()[0])
    # Paused, it gets no further than undeleting itself takes it.
    saved = json.loads(hangar.secret(f"hangar-system/retained.{name}")["tenant.json"])
    saved["tenant"]["metadata"] |= paused["metadata"]
    changes = {"stringData": {"tenant.json": json.dumps(saved)}}
    hangar.hub.patch(SECRET, f"hangar-system/retained.{name}", changes)
    hangar.hub.patch(RETAINED_TENANT, name, {"spec": {"undelete": True}})
    eventually(lambda: not hangar.retained())
    hangar.hub.delete(TENANT, "default/t")
    resumed = {"metadata": {"annotations": {"kamaji.clastix.io/paused": None}}}
    hangar.hub.patch(TENANT, "default/t", resumed)
    eventually(lambda: not hangar.tenant("t"))
    hangar("undelete", "t", "--no-merge")
    assert note_of(hangar, "t") == "first"


def test_an_undelete_that_cannot_finish_is_called_off_by_deleting_the_tenant(hangar):
    with_note(hangar, "t", "first", dataStoreSchema="wanted")
    hangar("delete", "t")
    hangar.put(tenant_manifest("rival", dataStoreSchema="wanted"))
    name = key_of(hangar.retained()[0])
    hangar.hub.patch(RETAINED_TENANT, name, {"spec": {"undelete": True}})
    eventually(lambda: "another tenant" in json.dumps(hangar.hub.get(RETAINED_TENANT, name)))
    hangar.hub.delete(TENANT, "default/t")
    eventually(lambda: not hangar.tenant("t"))
    hangar.drop("rival")
    hangar("undelete", "t", "--no-merge")
    assert note_of(hangar, "t") == "first"
