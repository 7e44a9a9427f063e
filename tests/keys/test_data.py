"""Clone, migration, backup and restore, where the data is encrypted."""

import pytest

from hangar._kube.objects import SECRET, SERVICE_ACCOUNT

from harness import eventually, kms, tenant_manifest
from harness.databases import PostgreSQL
from harness.etcd import ExternalEtcd
from harness.home import temporary_home
from harness.names import ENCRYPTION


@pytest.mark.parametrize("provider", ["local", "vault"])
def test_a_tenant_is_cloned_migrated_and_restored_on_an_empty_hub(
    hangar, vault, tmp_path, provider
):
    login = vault.token()
    hangar("tools", "fetch", "kine")
    hangar("create", "a")
    kms.put_secret(client := hangar.client("a"), "early")
    client.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new("kube-public/robot"))
    of_robot = {"annotations": {"kubernetes.io/service-account.name": "robot"}}
    token = SECRET.new("kube-public/token", of_robot, type="kubernetes.io/service-account-token")
    client.create(SECRET, token)
    hangar("encrypt", "a", *(vault.flags("data", login) if provider == "vault" else ()))
    (form,) = kms.forms(hangar, "a")

    hangar("clone", "a", "b")
    assert kms.read_secrets(hangar.client("b")) == {"early"}
    assert kms.forms(hangar, "b") == {form: 1}, "all but the source's token"
    assert kms.stored(hangar, "b")[0].split(b"_")[0] != kms.stored(hangar, "a")[0].split(b"_")[0]
    eventually(lambda: kms.encryption(hangar, "b")["status"]["keys"][0]["objects"] == 1)
    hangar("delete", "b")

    with PostgreSQL() as postgres:
        hangar.apply(postgres.manifest(f"postgres-{provider}"))
        hangar("migrate", "a", "--to", f"postgres-{provider}")
        kms.put_secret(client, "late")
        assert "3 objects" in hangar("encrypt", "a").stderr
        hangar("backup", "a", "--to", archive := tmp_path / "a.hangar")
        assert kms.read_secrets(client) == {"early", "late"}
        hangar("delete", "a")

    with temporary_home(tmp_path) as empty:
        flags = []
        if provider == "vault":
            asked = empty("restore", "c", "--from", archive, status=2).stderr
            assert vault.address in asked and "--credential token=FILE" in asked
            flags = [*kms.credential_flags(login), "--accept-extras"]
        empty("restore", "c", "--from", archive, *flags)
        assert kms.read_secrets(empty.client("c")) == {"early", "late"}
        assert kms.forms(empty, "c") == {form: 2}, "all but the original's token"


def test_a_restore_needs_the_remote_key_and_writes_no_plain_text(hangar, vault, tmp_path):
    hangar("create", "a")
    kms.put_secret(hangar.client("a"), "early")
    hangar("encrypt", "a", *(flags := vault.flags("needed")))
    hangar("backup", "a", "--to", archive := tmp_path / "a.hangar")
    hangar("delete", "a")
    hangar.put(tenant_manifest("b"))
    restore = "restore", "b", "--from", archive, "--accept-data-loss"
    assert "Run `hangar encrypt b` first" in hangar(*restore, status=1).stderr
    hangar("encrypt", "b", *vault.flags("another"))
    assert "remote key 'vault:transit/needed:v1" in hangar(*restore, status=1).stderr
    assert not kms.stored(hangar, "b", "")

    hangar("encrypt", "b", *flags)
    hangar.apply(ENCRYPTION.new("default/b", spec={"provider": {"local": {}}}))
    hangar(*restore)
    hangar("start", "b")
    assert kms.read_secrets(hangar.client("b")) == {"early"}
    assert kms.forms(hangar, "b") == {"k8s:enc:secretbox:v1:k3": 1}


def test_a_migration_to_another_prefix_encrypts_again(hangar, vault, tmp_path):
    (etcd := ExternalEtcd(hangar, tmp_path)).start()
    try:
        etcd.enable_auth()
        hangar.apply(etcd.manifest("other"))
        hangar("create", "a")
        hangar("encrypt", "a", *vault.flags("moving"))
        kms.put_secret(client := hangar.client("a"), "early")
        schema = hangar.schema("a")
        etcd.ctl("put", f"/{schema}/taken", "by a stranger")
        hangar("migrate", "a", "--to", "other")
        assert hangar.schema("a") != schema
        assert kms.read_secrets(client) == {"early"}
        hangar("delete", "a")
    finally:
        etcd.stop()
