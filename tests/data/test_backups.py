import shutil

import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, NAMESPACE, NODE, POD, SECRET, SERVICE_ACCOUNT, dig
from hangar._kube.verbs import ApiError, Request

from harness import eventually, minio, tenant_manifest
from harness.cluster import pod
from harness.databases import PostgreSQL
from harness.home import temporary_home
from harness.killing import killing
from harness.names import (
    BACKUP,
    BACKUP_SCHEDULE,
    PAUSE_ANNOTATION,
    RESTORE,
    RESTORE_ANNOTATION,
    TENANT,
    is_stalled,
)
from harness.objects import condition_of
from harness.sandbox import VERSIONS
from harness.watcher import Watcher


def note(client, name):
    return client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/{name}"))["metadata"]["uid"]


def has(client, name):
    return dig(client.get(CONFIG_MAP, f"default/{name}"), "metadata.uid")


@pytest.mark.parametrize("store", ["default", "postgres", "maria", "nats"])
def test_a_restore_in_place_reaches_a_running_watcher(hangar, store, tmp_path):
    hangar("create", "t", "--datastore", store)
    uid = note(client := hangar.client("t"), "earlier")
    hangar("backup", "t", "--to", file := tmp_path / "it's here.hangar")
    assert file.stat().st_mode & 0o777 == 0o600
    with Watcher(hangar.client("t")) as seen:
        client.delete(CONFIG_MAP, "default/earlier")
        note(client, "later")
        eventually(lambda: "later" in seen.names)
        assert "--accept-data-loss" in hangar("restore", "t", "--from", file, status=2).stderr
        hangar("restore", "t", "--from", file, "--accept-data-loss")
        note(client, "afterwards")
        eventually(lambda: seen.names == {"earlier", "afterwards", "kube-root-ca.crt"})
    assert has(client, "earlier") == uid


def test_another_hub_and_driver_take_the_old_credentials(hangar, tmp_path):
    hangar("create", "t", "--feature-gates=AnyVolumeDataSource=true")
    uid, old = note(hangar.client("t"), "precious"), hangar.access("t")
    (secret := tmp_path / "passphrase").write_text("correct horse\r\n", encoding="utf-8-sig")
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar", "--passphrase-file", secret)
    hangar("delete", "t")
    eventually(
        lambda: (
            not [
                s for s in hangar.hub.list(SECRET, "default")["items"] if "passphrase" in s["data"]
            ]
        )
    )

    with (
        PostgreSQL() as server,
        temporary_home(tmp_path, HANGAR_PASSPHRASE="correct horse") as other,
    ):
        other.apply(server.manifest("sql"))
        restore = ["restore", "new/name", "--from", file, "--datastore=sql"]
        assert "AnyVolumeDataSource=true" in other(*restore, status=2).stderr
        assert not other.tenant("new/name")
        other(*restore, "--accept-extras", "--keep-identity")
        client = BlockingClient(old._replace(server=other.access("new/name").server), "test")
        assert has(client, "precious") == uid


def test_a_bad_archive_changes_nothing(hangar, tmp_path):
    hangar("create", "t")
    hangar("backup", "t", "--to", file := tmp_path / "good")
    (tmp_path / "words").write_text("right")
    hangar("backup", "t", "--to", tmp_path / "locked", "--passphrase-file", tmp_path / "words")
    assert "exists" in hangar("backup", "t", "--to", file, status=2).stderr
    note(client := hangar.client("t"), "later")
    whole, processes = file.read_bytes(), hangar.processes()
    spoilt = {
        "truncated": whole[:-100],
        "altered": whole[:-1] + bytes([whole[-1] ^ 1]),
        "newer Hangar": whole.replace(b"archive 1", b"archive 3", 1),
        "not one of": b"text",
        "Give its passphrase": (tmp_path / "locked").read_bytes(),
    }
    for number, (cause, content) in enumerate(spoilt.items()):
        (bad := tmp_path / "bad").write_bytes(content)
        assert (
            cause in hangar("restore", "t", "--from", bad, "--accept-data-loss", status=2).stderr
        )
        spec = {"tenant": "t", "source": {"file": {"path": str(bad)}}}
        assert (
            cause in hangar.apply(RESTORE.new(f"default/bad-{number}", spec=spec), status=1).stderr
        )
    (tmp_path / "words").write_text("wrong")
    wrong = ["--from", tmp_path / "locked", "--passphrase-file", tmp_path / "words"]
    assert "passphrase is wrong" in hangar("restore", "t", *wrong, status=2).stderr
    assert has(client, "later") and hangar.processes() == processes


def test_the_manager_dies_in_each_phase_of_a_restore(hangar, tmp_path):
    def step_of(request):
        return dig(request, "object.status.phase"), *(
            c["reason"] for c in dig(request, "object.status.conditions", [])
        )

    hangar("create", "t")
    uid = note(client := hangar.client("t"), "precious")
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    client.delete(CONFIG_MAP, "default/precious")
    with killing(hangar, tmp_path, RESTORE, ["/status"], step_of) as tries:
        hangar("restore", "t", "--from", file, "--accept-data-loss")
    assert tries["Writing", "Writing"] >= 2 and tries["Complete", "Ready"] >= 2
    assert has(client, "precious") == uid


def test_a_tenant_whose_database_is_gone_is_restored(hangar, tmp_path):
    hangar("create", "t", "--datastore=maria")
    uid = note(client := hangar.client("t"), "precious")
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    seen = client.create(CONFIG_MAP, CONFIG_MAP.new("default/later"))["metadata"][
        "resourceVersion"
    ]
    hangar("stop", "t")
    hangar.servers["maria"].sql(f"DROP DATABASE {hangar.schema('t')}")
    hangar("restore", "t", "--from", file, "--accept-data-loss")
    hangar("start", "t")
    assert has(client, "precious") == uid
    assert int(client.list(CONFIG_MAP)["metadata"]["resourceVersion"]) > int(seen)


def test_a_restore_that_another_has_replaced_never_runs_again(hangar, tmp_path):
    def phase():
        return dig(hangar.hub.get(RESTORE, "default/stuck"), "status.phase")

    hangar.put(tenant_manifest("t"))  # Without data, there is nothing to roll back to.
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    hangar.hub.patch(TENANT, "default/t", {"metadata": {"annotations": {PAUSE_ANNOTATION: ""}}})
    spec = {"tenant": "t", "source": {"file": {"path": str(lost := tmp_path / "lost")}}}
    lost.write_bytes(file.read_bytes())
    hangar.hub.apply(RESTORE, RESTORE.new("default/stuck", spec=spec))
    eventually(lambda: dig(hangar.hub.get(RESTORE, "default/stuck"), "status.holding"))
    lost.unlink()
    hangar.hub.patch(TENANT, "default/t", {"metadata": {"annotations": {PAUSE_ANNOTATION: None}}})
    eventually(lambda: is_stalled(hangar.hub.get(RESTORE, "default/stuck")))
    hangar("restore", "t", "--from", file, "--accept-data-loss")
    eventually(lambda: phase() == "Failed")
    hangar.until("t", "Stopped")
    hangar.hub.delete(RESTORE, "default/stuck")


def test_code_that_a_tenant_attaches_to_its_table_has_only_its_rights(hangar, tmp_path):
    hangar.put(tenant_manifest("t", dataStore="postgres"))
    server, schema = hangar.servers["postgres"], hangar.schema("t")
    hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
    server.sql(
        f"SET ROLE {schema}; CREATE TABLE seen (may_create_roles bool);"
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO seen "
        "SELECT rolcreaterole FROM pg_roles WHERE rolname = session_user; RETURN NULL; END $$;"
        "CREATE TRIGGER note AFTER DELETE ON kine EXECUTE FUNCTION note()",
        schema,
    )
    hangar("restore", "t", "--from", file, "--accept-data-loss")
    assert server.sql("SELECT DISTINCT may_create_roles FROM seen", schema) == ["f"]


def test_s3_by_hand_and_on_a_schedule(hangar, tmp_path):
    hangar("create", "t")
    uid = note(hangar.client("t"), "precious")
    with minio.running(minio.install(tmp_path / "program"), tmp_path) as bucket:
        keys = {name: value.decode() for name, value in minio.KEYS.items()}
        user = type(hangar)(hangar.directory, AWS_ENDPOINT_URL=bucket["endpoint"], **keys)
        assert "--allow-unencrypted" in user("backup", "t", "--to=s3://backups/t", status=2).stderr
        user.env["HANGAR_PASSPHRASE"] = "words"
        assert "NoSuchBucket" in user("backup", "t", "--to=s3://absent/t", status=1).stderr
        user("backup", "t", "--to=s3://backups/t")
        user("restore", "copy", "--from=s3://backups/t", "--datastore=other")
        assert has(hangar.client("copy"), "precious") == uid

        def stored():
            return {
                path.name.removesuffix(".hangar") for path in tmp_path.glob("data/backups/kept/*")
            }

        def listed():
            backups = hangar.hub.list(BACKUP)["items"]
            return {b["metadata"]["name"] for b in backups if dig(b, "status.phase") == "Complete"}

        spec = {
            "tenant": "t",
            "schedule": "* * * * * *",
            "keep": 2,
            "destination": {"s3": bucket | {"key": "kept"}},
        }
        assert (
            "CA keys"
            in hangar.apply(BACKUP_SCHEDULE.new("default/often", spec=spec), status=2).stderr
        )
        hangar.apply(
            minio.secret("s3"),
            BACKUP_SCHEDULE.new("default/often", spec=spec | {"allowUnencrypted": True}),
        )
        ever = set()
        eventually(lambda: ever.update(listed()) or len(ever) >= 4)
        hangar.hub.patch(BACKUP_SCHEDULE, "default/often", {"spec": {"schedule": "0 0 1 1 *"}})
        eventually(lambda: ever.update(listed()) or listed() == stored() == set(sorted(ever)[-2:]))
        hangar.hub.delete(BACKUP_SCHEDULE, "default/often")


def test_a_clone_has_the_objects_and_an_identity_of_its_own(hangar):
    hangar("create", "t")
    uid, source = note(client := hangar.client("t"), "precious"), hangar.access("t")
    client.create(NODE, NODE.new("worker"))
    for name, settings in {
        "placed": {"nodeName": "worker"},
        "pending": {"schedulerName": "none"},
    }.items():
        client.create(POD, pod(name, **settings))
    legacy = {"annotations": {"kubernetes.io/service-account.name": "default"}}
    client.create(
        SECRET, SECRET.new("default/token", legacy, type="kubernetes.io/service-account-token")
    )
    client.create(SECRET, SECRET.new("default/own"))
    token = client.send(
        Request("POST", SERVICE_ACCOUNT.path("default/default") + "/token", b"{}")
    )["status"]["token"]

    hangar("clone", "t", "twin", "--datastore=postgres")
    twin, access = hangar.client("twin"), hangar.access("twin")
    assert has(twin, "precious") == uid and not twin.list(NODE)["items"]
    for kind, names in {POD: ["pending"], SECRET: ["own"]}.items():
        assert [item["metadata"]["name"] for item in twin.list(kind, "default")["items"]] == names
    assert (
        twin.get(NAMESPACE, "kube-system")["metadata"]["uid"]
        != client.get(NAMESPACE, "kube-system")["metadata"]["uid"]
    )
    for stolen in (
        source._replace(server=access.server, ca=access.ca),
        access._replace(certificate=b"", token=token),
    ):
        with pytest.raises(ApiError, match="Unauthorized"):
            BlockingClient(stolen, "test").list(CONFIG_MAP)
    note(twin, "only-here")
    assert not has(client, "only-here")


def test_a_protected_tenant_and_its_keys_cannot_be_deleted(hangar):
    hangar.put(tenant_manifest("t", annotations={"kubehangar.io/protected": "true"}))
    assert "protected" in hangar("delete", "t", status=2).stderr
    for kind, key in (
        (TENANT, "default/t"),
        (SECRET, "default/t-ca"),
        (SECRET, "default/t-sa-certificate"),
    ):
        with pytest.raises(ApiError, match="protected"):
            hangar.hub.delete(kind, key)
    hangar.hub.patch(
        TENANT, "default/t", {"metadata": {"annotations": {"kubehangar.io/protected": None}}}
    )
    hangar("delete", "t")
    assert not hangar.secret("t-ca")


def test_the_hub_comes_back_from_its_archive(fresh, tmp_path):
    fresh("create", "t")
    uid, access = note(fresh.client("t"), "precious"), fresh.access("t")
    fresh("backup", "--system", "hub", "--to", file := tmp_path / "hub.hangar")
    assert "Add --system" in fresh("restore", "t", "--from", file, status=2).stderr
    fresh("down")
    shutil.rmtree(fresh.home / "volumes/system.hub")
    fresh("restore", "--system", "hub", "--from", file, "--accept-data-loss")
    fresh("start", "t")
    assert has(BlockingClient(access, "test"), "precious") == uid


def test_a_clone_that_is_overtaken_by_an_upgrade_gets_the_new_version(hangar):
    def change(holder, version):
        metadata, spec = {"annotations": {RESTORE_ANNOTATION: holder}}, {"version": version}
        hangar.hub.patch(TENANT, "default/t", {"metadata": metadata, "spec": {"kubernetes": spec}})

    def is_queued():
        said = [condition_of(r, "Ready").get("message") for r in hangar.hub.items(RESTORE)]
        return "Waiting for Restore elsewhere." in said

    old, new = (f"v{version}" for version in VERSIONS)
    hangar.put(tenant_manifest("t", 0, kubernetes={"version": old, "kubelet": {}}))
    change("elsewhere", old)
    cloning = hangar.start("clone", "t", "twin")
    eventually(is_queued)
    change(None, new)
    said = cloning.communicate()[1]
    assert not cloning.returncode, said
    assert hangar.tenant("twin")["spec"]["kubernetes"]["version"] == new
