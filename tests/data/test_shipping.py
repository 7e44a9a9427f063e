from hangar._kube.objects import CONFIG_MAP, SECRET, dig, key_of

from harness import eventually, minio
from harness.etcd import etcd_as
from harness.names import BACKUP, BACKUP_SCHEDULE
from harness.objects import is_true


def test_losing_the_datastore_loses_only_what_was_not_yet_shipped(hangar, tmp_path, monkeypatch):
    def shipped():
        return len(list((tmp_path / "data/backups/t").glob("*.hangar.*")))

    with minio.running(minio.install(tmp_path / "program"), tmp_path) as bucket:
        variables = {name: value.decode() for name, value in minio.KEYS.items()}
        variables |= {"AWS_ENDPOINT_URL": bucket["endpoint"], "HANGAR_PASSPHRASE": "words"}
        for name, value in variables.items():
            monkeypatch.setitem(hangar.env, name, value)
        spec = {
            "tenant": "t",
            "schedule": "0 3 1 7 *",
            "shipJournal": True,
            "destination": {"s3": bucket | {"key": "t"}},
            "passphraseSecretRef": {"name": "words"},
        }
        with etcd_as(hangar, "doomed", tmp_path):
            hangar("create", "t", "--datastore=doomed")
            (client := hangar.client("t")).create(CONFIG_MAP, CONFIG_MAP.new("default/archived"))
            passphrase = SECRET.new("default/words", stringData={"passphrase": "words"})
            hangar.apply(
                minio.secret("s3"), passphrase, BACKUP_SCHEDULE.new("default/s", spec=spec)
            )
            eventually(lambda: is_true(hangar.hub.get(BACKUP_SCHEDULE, "default/s"), "Shipping"))
            hangar("encrypt", "t")
            client.delete(CONFIG_MAP, "default/archived")
            client.create(SECRET, SECRET.new("default/since", stringData={"a": "precious"}))
            for count in (first := shipped(), first + 1):  # One may be under way without them.
                client.create(CONFIG_MAP, CONFIG_MAP.new(f"default/next-{count}"))
                eventually(lambda count=count: shipped() > count)
            (backup,) = (b for b in hangar.hub.items(BACKUP) if key_of(b).startswith("default/s-"))
            hangar.hub.delete(BACKUP_SCHEDULE, "default/s")
            hangar.hub.delete(BACKUP, f"default/{backup['metadata']['name']}")

        said = hangar("restore", "old", "--from", uri := dig(backup, "status.uri")).stderr
        assert "add --at now" in said and hangar.client("old").get(CONFIG_MAP, "default/archived")
        hangar("restore", "t", "--from", uri, "--at=now")
        client = hangar.client("t")
        assert client.get(SECRET, "default/since") and not client.get(
            CONFIG_MAP, "default/archived"
        )
        assert (
            "k8s:enc:"
            in hangar.etcdctl("get", f"/{hangar.schema('t')}/secrets/default/since").stdout
        )
