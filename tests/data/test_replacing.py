"""What a restore, a migration or a change of overrides replaces is never lost."""

import os

import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, SERVICE_ACCOUNT, dig, key_of
from hangar._kube.verbs import ApiError, Request

from harness import eventually, tenant_manifest
from harness.etcd import etcd_as
from harness.killing import killing
from harness.names import (
    DATASTORE,
    PAUSE_ANNOTATION,
    RESTORE,
    RESTORE_ANNOTATION,
    RETAINED_TENANT,
    TENANT,
)
from harness.objects import condition_of
from harness.watcher import Watcher


def note(client, name, size=0):
    data = {"text": os.urandom(size // 2).hex()}
    client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/{name}", data=data))


def notes(client):
    names = {item["metadata"]["name"] for item in client.items(CONFIG_MAP, "default")}
    return names - {"kube-root-ca.crt"}


@pytest.mark.parametrize("store", ["default", "postgres", "maria", "nats"])
def test_what_a_restore_replaces_and_what_is_deleted_can_each_come_back(hangar, store, tmp_path):
    hangar("create", "t", "--datastore", store)
    note(client := hangar.client("t"), "earlier")
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    note(client, "later")
    hangar("restore", "t", "--from", file, "--accept-data-loss")
    note(client, "afterwards")
    hangar("delete", "t")
    replaced, deleted = hangar.retained("t")
    assert (replaced["spec"]["reason"], deleted["spec"]["reason"]) == ("Restored", "Deleted")

    hangar("undelete", "t")
    assert notes(client) == {"earlier", "afterwards"}
    with Watcher(hangar.client("t")) as seen:
        eventually(lambda: "afterwards" in seen.names)
        hangar("delete", "t")
        hangar("undelete", "t", "--id", key_of(replaced))
        note(client, "last")
        eventually(lambda: seen.names == {"earlier", "later", "last", "kube-root-ca.crt"})


# etcd learns its size when it commits. If that is rare, it takes every write of the restore.
@pytest.mark.parametrize("commits_every", ["1ms", "60s"])
def test_a_restore_that_fills_its_datastore_leaves_the_tenant_serving_what_it_had(
    hangar, tmp_path, commits_every
):
    hangar("create", "t")
    for number in range(24):
        note(hangar.client("t"), f"large-{number}", 900_000)
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    hangar.drop("t")

    flags = f"--quota-backend-bytes={12 * 2**20}", f"--backend-batch-interval={commits_every}"
    with etcd_as(hangar, "small", tmp_path, *flags) as etcd:
        hangar("create", "t", "--datastore=small")
        note(client := hangar.client("t"), "precious")
        said = hangar("restore", "t", "--from", file, "--accept-data-loss", status=1).stderr
        assert "space exceeded" in said and "has what it had" in said
        hangar.until("t", "Ready")
        note(client, "afterwards")
        assert notes(client) == {"precious", "afterwards"}
        assert not etcd.ctl("alarm", "list").stdout
        eventually(lambda: not hangar.retained())


def test_a_restore_whose_archive_goes_rolls_back_however_often_the_manager_dies(hangar, tmp_path):
    def step_of(request):
        status = dig(request, "object.status", {})
        if status.get("phase") == "Complete":  # All is written, and the manager is about to die.
            file.unlink(missing_ok=True)
        return status.get("phase"), bool(status.get("retainedTenant"))

    hangar("create", "other")
    hangar("backup", "other", "--to", file := tmp_path / "other.hangar")
    hangar.drop("other")
    hangar("create", "t")
    note(client := hangar.client("t"), "precious")
    spec = {"tenant": "t", "source": {"file": {"path": str(file)}}, "keepIdentity": True}
    with killing(hangar, tmp_path, RESTORE, ["/status"], step_of) as tries:
        hangar.hub.apply(RESTORE, RESTORE.new("default/doomed", spec=spec))
        eventually(lambda: tries["Failed", True] >= 2, 180)
    eventually(
        lambda: RESTORE_ANNOTATION not in dig(hangar.tenant("t"), "metadata.annotations", {})
    )
    hangar.until("t", "Ready")
    assert tries["Complete", True] and notes(client) == {"precious"}  # Under its own CA again.
    hangar.hub.delete(RESTORE, "default/doomed")


def test_a_restore_that_is_deleted_halfway_lets_the_tenant_go(hangar, tmp_path):
    hangar.put(tenant_manifest("t"))
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    hangar.etcdctl("put", key := f"/{hangar.schema('t')}/note", "precious")
    hangar.hub.patch(TENANT, "default/t", {"metadata": {"annotations": {PAUSE_ANNOTATION: ""}}})
    spec = {"tenant": "t", "source": {"file": {"path": str(file)}}}
    hangar.hub.apply(RESTORE, RESTORE.new("default/halfway", spec=spec))
    eventually(lambda: dig(hangar.hub.get(RESTORE, "default/halfway"), "status.holding"))
    hangar.hub.delete(RESTORE, "default/halfway")
    eventually(lambda: not hangar.hub.get(RESTORE, "default/halfway"))
    hangar.hub.patch(TENANT, "default/t", {"metadata": {"annotations": {PAUSE_ANNOTATION: None}}})
    hangar.until("t", "Stopped")
    assert hangar.keys(key)


def test_a_restore_that_a_repository_applies_again_does_not_run_again(hangar, tmp_path):
    hangar.put(tenant_manifest("source"))
    hangar.etcdctl("put", f"/{hangar.schema('source')}/earlier", "")
    hangar("backup", "source", "--to", file := tmp_path / "source.hangar")
    spec = {"tenant": "t", "source": {"file": {"path": str(file)}}}
    tenant = tenant_manifest("t", annotations={RESTORE_ANNOTATION: "seed"})

    def sync(name):
        hangar.hub.apply(TENANT, tenant)
        hangar.apply(RESTORE.new(f"default/{name}", spec=spec))
        said = condition_of(hangar.hub.get(RESTORE, f"default/{name}"), "Ready")["message"]
        hangar.hub.delete(RESTORE, f"default/{name}")
        eventually(lambda: not hangar.hub.get(RESTORE, f"default/{name}"))
        hangar.until("t", "Stopped")
        return said, {key.rpartition("/")[2] for key in hangar.keys(f"/{hangar.schema('t')}/")}

    assert sync("seed")[1] == {"earlier"}
    hangar.etcdctl("put", f"/{hangar.schema('t')}/later", "")
    said, keys = sync("seed")
    assert keys == {"earlier", "later"} and "nothing was done" in said
    assert sync("on-purpose")[1] == {"earlier"}


def test_a_restore_under_another_name_has_an_identity_of_its_own(hangar, tmp_path):
    hangar("create", "t")
    note(client := hangar.client("t"), "precious")
    path = SERVICE_ACCOUNT.path("default/default") + "/token"
    token = client.send(Request("POST", path, b"{}"))["status"]["token"]
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    hangar("restore", "copy", "--from", file)
    assert notes(hangar.client("copy")) == {"precious"}
    access = hangar.access("copy")
    for originals in (
        hangar.access("t")._replace(server=access.server, ca=access.ca),
        access._replace(certificate=b"", token=token),
    ):
        with pytest.raises(ApiError, match="Unauthorized"):
            BlockingClient(originals, "test").list(CONFIG_MAP)


def test_the_source_of_a_migration_is_kept_and_does_not_bar_the_way_back(hangar):
    hangar("create", "t", "--datastore=default")
    note(client := hangar.client("t"), "earlier")
    schema = hangar.schema("t")
    hangar("migrate", "t", "--to=postgres")
    assert hangar.keys(f"/{schema}/configmaps/default/earlier")
    note(client, "later")
    hangar("migrate", "t", "--to=default")
    assert hangar.schema("t") == schema and notes(client) == {"earlier", "later"}

    first, second = hangar.retained("t")
    assert [one["spec"]["dataStores"] for one in (first, second)] == [["default"], ["postgres"]]
    for kept, expected in ((second, {"earlier", "later"}), (first, {"earlier"})):
        hangar("delete", "t")
        hangar("undelete", "t", "--id", key_of(kept))
        assert notes(client) == expected
        note(client, "writable")


def test_an_undelete_survives_the_managers_death_at_each_write(hangar, tmp_path):
    def step_of(request):
        name = dig(request, "object.metadata.name", "")
        is_its = name.startswith("t-") and name.endswith(("t-ca", "sa-certificate"))
        return is_its and request["operation"] == "CREATE" and name

    hangar.put(tenant_manifest("t", dataStoreSchema="chosen"))
    hangar.etcdctl("put", "/chosen/note", "precious")
    ca = hangar.secret("t-ca")
    hangar("delete", "t")
    (kept,) = hangar.retained()
    hangar.put(tenant_manifest("t", dataStoreSchema="chosen"))
    hangar("delete", "t")
    with killing(hangar, tmp_path, CONFIG_MAP, ["secrets"], step_of) as tries:
        hangar("undelete", "t", "--id", key_of(kept))
    assert tries["t-ca"] >= 2 and hangar.secret("t-ca") == ca and hangar.keys("/chosen/note")
    assert not hangar.hub.get(RETAINED_TENANT, key_of(kept))


def test_objects_follow_a_change_of_overrides(hangar, tmp_path):
    def override(*stores):
        overrides = [{"resource": "/configmaps", "dataStore": store} for store in stores]
        hangar.apply(tenant_manifest("t", 1, dataStore="other", dataStoreOverrides=overrides))
        return [bool(etcd.keys(f"/{hangar.schema('t')}/configmaps/")) for etcd in (home, second)]

    home = hangar.servers["other"]
    with etcd_as(hangar, "second", tmp_path, ca=home.ca) as second:
        assert override() == [True, False]
        note(client := hangar.client("t"), "first")
        assert override("second") == [False, True]
        note(client, "second")
        assert override() == [True, False]
        assert notes(client) == {"first", "second"}

        hangar.apply(home.manifest("twin"))  # The same etcd, from which nothing may be erased.
        assert override("twin") == [True, False]
        assert notes(client) == {"first", "second"}
        hangar.hub.delete(DATASTORE, "twin")
