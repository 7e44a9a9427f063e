import json
from base64 import b64decode

from hangar._kube.objects import CONFIG_MAP, CRD, SECRET, Kind, dig

from harness import eventually, kms
from harness.home import temporary_home
from harness.killing import killing
from harness.names import ENCRYPTION, TENANT
from harness.objects import condition_of

LOCAL, REMOTE = "k8s:enc:secretbox:v1:k", "k8s:enc:kms:v2:k"


def test_two_replicas_go_through_every_provider_and_no_client_notices(hangar, vault, hsm):
    hangar("create", "a", "--replicas=2")
    kms.put_secret(client := hangar.client("a"), "early")
    assert b"early" in kms.stored(hangar, "a")[0]
    hsm.add_key("tour", 1)

    def is_all(form):
        return set(kms.forms(hangar, "a")) == {form}

    with kms.SecretUser(hangar.access("a")) as user:
        assert "under key 1 (local)" in hangar("encrypt", "a").stderr
        assert is_all(f"{LOCAL}1")
        assert not any(b"early" in value for value in kms.stored(hangar, "a"))

        hangar.hub.patch(ENCRYPTION, "default/a", {"spec": {"healthIntervalSeconds": 2}})
        hangar("encrypt", "a", *vault.flags("tour", vault.app_role("tour", token_max_ttl="5s")))
        assert is_all(f"{REMOTE}2")
        eventually(lambda: [r["status"] for r in kms.reports(hangar, "a")] == ["Healthy"] * 2)
        managers = [m["manager"] for m in kms.encryption(hangar, "a")["metadata"]["managedFields"]]
        assert sum(name.startswith("kms-health-reporter-") for name in managers) == 2
        assert "vault:transit/tour:v1" in hangar("describe", "a").stdout

        vault("transit/keys/tour/rotate")
        kms.until_reason(hangar, "a", "Promoting")
        kms.until_reason(hangar, "a", "Ready")
        assert all(b"vault:transit/tour:v2:" in value for value in kms.stored(hangar, "a"))
        vault("transit/keys/tour/config", min_decryption_version=2)

        hangar("encrypt", "a", *hsm.flags("tour"), hsm.env_flag)
        assert is_all(f"{REMOTE}3")
        hangar("decrypt", "a")
        assert is_all("plain")
    assert user.errors == []
    assert kms.read_secrets(client) == {"early", *user.written}
    assert len([role for role in hangar.processes() if role.startswith("tenant.")]) == 6


def test_a_manager_that_is_killed_at_every_step_finishes_the_rotation(hangar, tmp_path):
    hangar("create", "a")
    kms.put_secret(client := hangar.client("a"), "early")
    hangar("encrypt", "a")

    def step_of(request):
        if request["name"] == "a-encryption-keys":
            return json.loads(b64decode(request["object"]["data"]["keyring"]))["phase"]
        return None

    with (
        killing(hangar, tmp_path, SECRET, ["secrets"], step_of) as tries,
        kms.SecretUser(hangar.access("a")) as user,
    ):
        hangar("rotate", "a", "encryption-key")
    del tries[None]
    assert tries == dict.fromkeys(
        ("Distributing", "Promoting", "Rewriting", "Retiring", "Complete"), 2
    )
    assert user.errors == []
    assert set(kms.forms(hangar, "a")) == {f"{LOCAL}2"}
    assert kms.read_secrets(client) == {"early", *user.written}


def test_other_resources_are_encrypted_and_left_again(hangar):
    hangar("create", "a")
    client, widget = hangar.client("a"), Kind("hangar.test/v1", "Widget", "widgets", False)
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": "hangar.test", "scope": "Cluster", "versions": [version]}
    spec["names"] = {"kind": "Widget", "plural": "widgets"}
    client.create(CRD, CRD.new("widgets.hangar.test", spec=spec))
    eventually(lambda: condition_of(client.get(CRD, "widgets.hangar.test"), "Established"))
    client.create(widget, widget.new("one"))
    directories = {
        "configmaps": "configmaps/",
        "services": "services/specs/",
        "clusterroles.rbac.authorization.k8s.io": "clusterroles/",
        "widgets.hangar.test": "hangar.test/widgets/",
    }
    hangar("encrypt", "a", *(f"--resource={name}" for name in directories))
    assert all(set(kms.forms(hangar, "a", at)) == {f"{LOCAL}1"} for at in directories.values())
    counted = kms.encryption(hangar, "a")["status"]["keys"]
    total = sum(len(kms.stored(hangar, "a", at)) for at in directories.values())
    assert [(key["keyID"], key["objects"]) for key in counted] == [("1", total)]

    dropped = [f"--drop-resource={name}" for name in directories if name != "configmaps"]
    assert "secrets (none stored)" in hangar("encrypt", "a", *dropped).stderr
    found = [set(kms.forms(hangar, "a", at)) for at in directories.values()]
    assert found == [{f"{LOCAL}2"}, {"plain"}, {"plain"}, {"plain"}]
    assert client.get(widget, "one") and client.list(CONFIG_MAP)["items"]
    assert "plural" in hangar("encrypt", "a", "--resource=secret", status=2).stderr


def test_the_keys_last_as_long_as_the_data(hangar):
    hangar("create", "a")
    kms.put_secret(hangar.client("a"), "early")
    before = kms.stored(hangar, "a")
    hangar("stop", "a")
    assert "Start it" in hangar("encrypt", "a", status=1).stderr
    assert kms.stored(hangar, "a") == before
    hangar("start", "a")
    kms.until_reason(hangar, "a", "Ready")

    hangar.hub.delete(SECRET, "default/a-encryption-keys")
    spec = hangar.tenant("a")["spec"] | {"dataStoreSchema": hangar.schema("a")}
    hangar("delete", "a", "--keep-data")
    hangar.hub.delete(ENCRYPTION, "default/a")
    assert "earlier tenant's data" in hangar("create", "a", status=1).stderr
    hangar("delete", "a")
    hangar.apply(TENANT.new("default/a", spec=spec))
    assert kms.read_secrets(hangar.client("a")) == {"early"}
    kms.until_reason(hangar, "a", "Ready")

    ring, running = hangar.hub.get(SECRET, "default/a-encryption-keys"), hangar.processes()
    hangar.hub.patch(SECRET, "default/a-encryption-keys", {"metadata": {"finalizers": None}})
    assert "Put it back" in hangar.until("a", "KeysMissing")
    assert hangar.processes() == running
    metadata = {"labels": ring["metadata"]["labels"]}
    hangar.hub.create(SECRET, SECRET.new("default/a-encryption-keys", metadata, data=ring["data"]))
    hangar.until("a", "Ready")


def test_restoring_the_hub_leaves_the_keys_that_the_data_needs(tmp_path):
    with temporary_home(tmp_path) as hangar:
        hangar("create", "a")
        kms.put_secret(hangar.client("a"), "early")
        hangar("backup", "--system", "hub", "--to", archive := tmp_path / "hub.hangar")
        hangar("encrypt", "a")
        hangar("restore", "--system", "hub", "--from", archive, "--accept-data-loss")
        hangar("start", "a")
        assert kms.read_secrets(hangar.client("a")) == {"early"}
        assert "under key 1" in hangar("encrypt", "a").stderr


def test_a_schedule_makes_new_keys_and_values_under_a_retired_one_come_back(hangar):
    hangar("create", "a")
    kms.put_secret(hangar.client("a"), "early")
    hangar("encrypt", "a")
    (old,) = kms.stored(hangar, "a")
    hangar("encrypt", "a", "--schedule=* * * * * *", "--no-wait")
    eventually(lambda: len(dig(kms.encryption(hangar, "a"), "status.keys")) > 1)
    hangar("encrypt", "a", "--schedule=")
    assert f"{LOCAL}1" not in kms.forms(hangar, "a")

    hangar("stop", "a")
    hangar.etcdctl("put", f"/{hangar.schema('a')}/secrets/default/early", input=old)
    hangar("encrypt", "a", "--no-wait")
    kms.until_reason(hangar, "a", "TenantStopped")
    hangar("start", "a")
    kms.until_reason(hangar, "a", "Ready")
    assert f"{LOCAL}1" not in kms.forms(hangar, "a")
    assert kms.read_secrets(hangar.client("a")) == {"early"}
