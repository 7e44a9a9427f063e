from hangar._api.tenant import RESTORE_ANNOTATION, Tenant
from hangar._features.backup.resource import Backup, BackupSchedule, Restore
from hangar._kube.models import Secret


def test_a_backup_never_overwrites_anothers_file(world, tmp_path):
    world.add_tenant("a")
    (path := tmp_path / "taken").write_text("precious")
    world.create(Backup, "b", tenant="a", destination={"file": {"path": str(path)}})
    assert "exists" in world.reaches(Backup, "b", "Failed").message
    assert path.read_text() == "precious"


def test_a_backup_leaves_a_file_that_appears_while_it_writes(world, tmp_path):
    api, path = world.add_tenant("a"), tmp_path / "taken"
    for number in range(500):
        api.write_secret(str(number))
    world.create(Backup, "b", tenant="a", destination={"file": {"path": str(path)}})
    world.until(lambda: list(tmp_path.iterdir()))
    path.write_text("precious")
    assert "exists" in world.reaches(Backup, "b", "Failed").message
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "precious")


def test_a_schedule_keeps_the_newest_and_erases_the_files_of_the_rest(world, tmp_path):
    world.add_tenant("a")
    place = {"file": {"path": str(tmp_path)}}
    world.create(BackupSchedule, "s", tenant="a", destination=place, schedule="* * * * *", keep=2)
    seen = set()
    world.each_moment = lambda: seen.update(backup.name for backup in world.all(Backup))
    world.until(lambda: len(seen) == 4)
    world.wait(1)
    assert sorted(file.stem for file in tmp_path.iterdir()) == sorted(seen)[2:]
    assert [backup.name for backup in world.all(Backup)] == sorted(seen)[2:]


def test_a_damaged_archive_is_refused_before_the_tenant_stops(world, tmp_path):
    world.add_tenant("a").write_secret("s")
    place = {"file": {"path": str(path := tmp_path / "a.hangar")}}
    world.create(Backup, "b", tenant="a", destination=place)
    world.reaches(Backup, "b")
    path.write_bytes(path.read_bytes()[:-1])
    world.create(Restore, "r", tenant="a", source=place)
    assert "truncated" in world.reaches(Restore, "r", "Failed").message
    assert list(world.runtime.starts.values()) == [1]


def test_a_restore_that_is_created_again_does_nothing(world, tmp_path):
    api, place = world.add_tenant("a"), {"file": {"path": str(tmp_path / "a.hangar")}}
    world.create(Backup, "b", tenant="a", destination=place)
    world.reaches(Backup, "b")
    world.create(Restore, "r", tenant="a", source=place)
    world.reaches(Restore, "r")
    world.until(lambda: api.write_secret("since"))
    world.delete(Restore, "r")
    world.create(Restore, "r", tenant="a", source=place)
    assert "nothing was done" in world.reaches(Restore, "r").message
    assert list(api.read_secrets()) == ["since"]


def test_a_clone_has_the_data_and_the_version_of_its_source_and_its_own_ca(world):
    world.add_tenant("a").write_secret("s")
    older, held = {"version": "v1.33.4", "kubelet": {}}, {RESTORE_ANNOTATION: "r"}
    api = world.add_tenant("b", "Restoring", kubernetes=older, annotations=held)
    world.create(Restore, "r", tenant="b", source={"tenant": "a"})
    assert world.reaches(Tenant, "b").installed_version == "1.34.3"
    assert api.read_secrets() == {"s": b"words"}
    assert world.get(Secret, "a-ca").data != world.get(Secret, "b-ca").data
