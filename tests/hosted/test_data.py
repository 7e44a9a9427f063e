"""Data that moves, with the manager and kine in pods."""

import json

from hangar._features.tenant.plan import kine
from hangar._kube.objects import CONFIG_MAP

from harness import eventually, minio, sandbox, tenant_manifest
from harness.databases import PostgreSQL
from harness.hosting import tool_image
from harness.names import BACKUP, DATASTORE
from harness.watcher import Watcher
from harness.writer import Writer


def test_a_tenant_moves_to_kine_and_is_backed_up_restored_and_cloned(host, tmp_path):
    hangar = host.hangar
    host.home("load", "host", tool_image(kine.IMAGE, "kine", kine.TOOL.version))
    with PostgreSQL(sandbox.UPLINK, tls=True) as server:
        hangar.apply(server.manifest("sql"), tenant_manifest("t", 1))
        client = hangar.client("t")
        with Watcher(hangar.client("t")) as seen, Writer(hangar.access("t"), pause=0.05) as writer:
            hangar("migrate", "t", "--to=sql")
            writer.wait_for_more()
            eventually(lambda last=writer.acknowledged[-1]: last in seen.names)
        assert not writer.lost(client)
        assert hangar.secret("t-datastore-config")["DB_PASSWORD"].decode() not in json.dumps(
            host.pods("t")
        )

        hangar("backup", "t", "--to", file := tmp_path / "t.hangar")
        client.create(CONFIG_MAP, CONFIG_MAP.new("default/later"))
        hangar("clone", "t", "twin", "--datastore=default")
        assert hangar.client("twin").get(CONFIG_MAP, "default/later")
        hangar("delete", "twin")
        hangar("restore", "t", "--from", file, "--accept-data-loss")
        assert not client.get(CONFIG_MAP, "default/later") and not writer.lost(client)
        hangar("delete", "t")
        hangar.hub.delete(DATASTORE, "sql")


def test_the_manager_opens_no_file_and_calls_only_allowed_endpoints(host, tmp_path):
    def backup(name, destination, status):
        spec = {"tenant": "t", "destination": destination, "allowUnencrypted": True}
        return host.hangar.apply(BACKUP.new(f"default/{name}", spec=spec), status=status).stderr

    host.hangar.apply(
        tenant_manifest("t", annotations={"kubehangar.io/protected": "true"}), minio.secret("s3")
    )
    assert "protected" in host.hangar.hub_kubectl("delete", "secret", "t-ca").stderr
    host.cluster.kubectl("annotate", "tcp", "t", "kubehangar.io/protected-")
    assert "opens no files" in backup("file", {"file": {"path": "/tmp/a"}}, 1)
    with minio.running(
        host.home.directory / "minio/bin/minio", tmp_path, sandbox.UPLINK
    ) as bucket:
        place = {"s3": bucket | {"key": "t.hangar"}}
        assert "backupEndpoints" in backup("far", place, 1)
        host.install(backupEndpoints=f"{{{bucket['endpoint']}}}")
        backup("far", place, 0)
        assert (tmp_path / "data/backups/t.hangar").exists()
    host.cluster.kubectl("delete", "backups", "--all")
