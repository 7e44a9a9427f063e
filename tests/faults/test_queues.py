"""What must not overlap on one tenant waits, and says for what."""

from hangar._kube.objects import dig

from harness import eventually, tenant_manifest
from harness.names import BACKUP, RESTORE, TENANT
from harness.objects import condition_of


def says(hangar, kind, name):
    return condition_of(hangar.hub.get(kind, f"default/{name}"), "Ready").get("message", "")


def test_jobs_on_a_tenants_data_wait_for_each_other(world):
    hangar, hub = world.hangar, world.hangar.hub
    hangar.put(tenant_manifest("q", dataStore="other"))
    hangar("backup", "q", "--to", archive := world.disk / "q")
    with world.links["other"].stalled():
        for name in ("first", "second"):
            spec = {"tenant": "q", "destination": {"file": {"path": f"{archive}-{name}"}}}
            hub.create(BACKUP, BACKUP.new(f"default/{name}", spec=spec))
        eventually(lambda: says(hangar, BACKUP, "second") == "Waiting for Backup first.")
    for name in ("first", "second"):
        eventually(lambda name=name: says(hangar, BACKUP, name).startswith("Saved"))

    held = {"annotations": {"kubehangar.io/restore": "r"}}
    hub.patch(TENANT, "default/q", {"metadata": held, "spec": {"dataStore": "default"}})
    hangar.until("q", "Restoring")
    spec = {"tenant": "q", "destination": {"file": {"path": f"{archive}-third"}}}
    hub.create(BACKUP, BACKUP.new("default/third", spec=spec))
    eventually(lambda: says(hangar, BACKUP, "third") == "Waiting for Restore r.")
    assert not dig(hangar.tenant("q"), "status.migration")

    spec = {"tenant": "q", "source": {"file": {"path": str(archive)}}}
    hub.create(RESTORE, RESTORE.new("default/r", spec=spec))
    eventually(lambda: dig(hangar.tenant("q"), "status.migration.phase") == "Complete")
    eventually(lambda: says(hangar, BACKUP, "third").startswith("Saved"))
    hangar("delete", "q")
