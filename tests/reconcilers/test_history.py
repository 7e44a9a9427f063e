import itertools
import os
import random
import re
import time

import pytest
import zstandard

from hangar._api.tenant import RESTORE_ANNOTATION, Tenant
from hangar._features.backup.resource import Backup, BackupSchedule, Restore
from hangar._features.encryption.resource import ROTATE_KEY_ANNOTATION, Encryption
from hangar._features.history.resource import (
    HISTORY_ANNOTATION,
    HISTORY_SIZE_ANNOTATION,
    Checkpoint,
    HistoryQuery,
    Reset,
)
from hangar._features.retention.resource import RetainedTenant
from hangar._kube.models import Secret
from hangar._support import clock

from harness.fakes.world import temporary_world

_numbers = itertools.count()


def now():
    return clock.now().isoformat()


def checkpoint(world, label):
    world.create(Checkpoint, f"a.{label}", tenant="a")
    return world.reaches(Checkpoint, f"a.{label}")


def finished(world, model, **spec):
    world.create(model, name := f"job-{next(_numbers)}", tenant="a", **spec)
    world.until(lambda: world.get(model, name).is_finished, 300, lambda: world.get(model, name))
    return world.get(model, name)


def reset(world, **target):
    done = finished(world, Reset, **target)
    assert done.phase == "Complete", done.message
    return done


def refusal(world, **target):
    done = finished(world, Reset, **target)
    assert done.phase == "Failed"
    return done.message


def blobs(datastore):
    return [blob for journal in datastore.journals.values() for blob in journal.values()]


def journal_text(datastore):
    """Small journals have one frame in each blob."""
    return b"".join(
        zstandard.decompress(blob[blob.index(zstandard.FRAME_HEADER) :])
        for blob in blobs(datastore)
    )


def lose_history(world, change):
    """The manager is away while the datastore compacts."""
    world.wait(6)
    with world.without_manager():
        world.loop.skip(300)
        change()
        world.loop.skip(300)
        for datastore in world.datastores.values():
            datastore.compacted = datastore.revision
    world.wait(5)


@pytest.mark.parametrize("seed", range(6))
def test_every_time_gives_its_own_state_or_is_refused(seed):
    draw, states, marked = random.Random(seed), [], {}
    with temporary_world() as world:
        bounds = {HISTORY_ANNOTATION: draw.choice(["20m", "24h"]), HISTORY_SIZE_ANNOTATION: "1Mi"}
        api = world.add_tenant("a", annotations=bounds)
        world.add_datastore("other")
        world.create(Encryption, "a")
        world.reaches(Encryption, "a")

        def change():
            for _ in range(draw.randint(1, 4)):
                content = draw.choice([None, draw.randbytes(draw.choice([5, 20_000]))])
                assert api.write_secret(f"s{draw.randrange(8)}", content)

        def settle():
            world.wait(1)
            world.reaches(Tenant, "a")
            world.reaches(Encryption, "a")

        for step in range(60):
            event = draw.choices(
                ["write", "kill", "gap", "move", "rotate", "mark"], [9, 2, 1, 1, 1, 1]
            )[0]
            lose_history(world, change) if event == "gap" else change()
            if event == "kill":
                world.kill()
            elif event == "move":
                place = world.get(Tenant, "a").status.storage.data_store_name
                world.change(Tenant, "a", dataStore="other" if place == "default" else "default")
            elif event == "rotate":
                world.annotate(Encryption, "a", {ROTATE_KEY_ANNOTATION: str(step)})
            elif event == "mark":
                marked[checkpoint(world, step).name] = api.read_secrets()
            settle()
            world.wait(draw.choice([1, 40]))
            states.append((now(), api.read_secrets()))
            world.wait(0.1)

        reached = 0
        for moment, expected in draw.sample(states, 25):
            present = api.read_secrets()
            if (done := finished(world, Reset, at=moment)).phase == "Complete":
                reached += 1
            else:
                assert re.search("in a gap|before its history", done.message)
            assert api.read_secrets() == (expected if done.phase == "Complete" else present)
        assert reached >= 5
        for name, expected in marked.items():
            reset(world, checkpoint=name)
            assert api.read_secrets() == expected


def test_a_gap_is_listed_and_refused_with_the_nearest_times(world):
    (api := world.add_tenant("a")).write_secret("earlier")
    inside = []
    lose_history(world, lambda: (api.write_secret("unseen"), inside.append(now())))
    listed = finished(world, HistoryQuery).status.changes
    assert [(one.object, bool(one.gap_since)) for one in listed] == [
        ("", True),
        ("secrets/earlier", False),
        ("secrets/unseen", True),
    ]
    before, after = re.search(r"works: (\S+) or (\S+)\.$", refusal(world, at=inside[0])).groups()
    reset(world, at=before)
    assert set(api.read_secrets()) == {"earlier"}
    reset(world, at=after)
    assert set(api.read_secrets()) == {"earlier", "unseen"}
    assert "future" in refusal(world, at="2999-01-01T00:00:00Z")
    reset(world, at=re.search(r"works is (\S+)\.$", refusal(world, at="2001-01-01T00:00:00Z"))[1])
    assert not api.read_secrets()


def test_the_time_that_a_tenant_was_stopped_is_no_gap(world):
    (api := world.add_tenant("a")).write_secret("earlier")
    world.change(Tenant, "a", controlPlane={"deployment": {"replicas": 0}})
    world.reaches(Tenant, "a", "Stopped")
    world.wait(3600)
    assert not world.datastore.watchers
    stopped_at = now()
    world.datastore.put(b"/neighbour/key", b"value")
    world.datastore.compacted = world.datastore.revision
    world.change(Tenant, "a", controlPlane={"deployment": {"replicas": 1}})
    world.reaches(Tenant, "a")
    api.write_secret("later")
    reset(world, at=stopped_at)
    assert set(api.read_secrets()) == {"earlier"}


def test_history_ends_after_its_time_and_a_checkpoint_outlasts_it(world):
    api = world.add_tenant("a", annotations={HISTORY_ANNOTATION: "10m"})
    api.write_secret("s", b"at the checkpoint")
    checkpoint(world, "c")
    api.write_secret("s", b"passing")
    world.wait(10)
    api.write_secret("s", b"present")
    world.wait(500)
    assert b"passing" in journal_text(world.datastore)
    world.wait(400)
    assert b"passing" not in journal_text(world.datastore)
    reset(world)
    assert api.read_secrets() == {"s": b"at the checkpoint"}


def test_a_journal_keeps_within_its_size(world):
    api = world.add_tenant("a", annotations={HISTORY_SIZE_ANNOTATION: "100Ki"})
    for _ in range(100):
        api.write_secret("s", os.urandom(10_000))
        world.wait(6)
        assert sum(map(len, blobs(world.datastore))) < 160_000


def test_a_flood_leaves_a_gap_and_does_not_fill_the_datastore_twice(world):
    world.datastore.capacity = 32 * 2**20
    api = world.add_tenant("a", annotations={"kubehangar.io/storage-limit": "none"})
    checkpoint(world, "c")
    for _ in range(40):
        api.write_secret("s", os.urandom(500_000))
        world.wait(1)
    assert world.get(Tenant, "a").last_condition("Recording").reason == "TooManyChanges"
    assert sum(write == "journal" for write in world.writes) < 15
    reset(world)
    assert not api.read_secrets()
    world.until(lambda: not world.get(Tenant, "a").last_condition("Recording"), 700)


def test_a_journal_does_not_grow_in_a_datastore_that_is_nearly_full(world):
    world.datastore.capacity = 2**20
    api = world.add_tenant("a")
    world.datastore.put(b"/neighbour/key", bytes(800_000))
    world.wait(31)
    api.write_secret("s", b"while it is full")
    world.until(lambda: world.get(Tenant, "a").last_condition("Recording"))
    assert b"while it is full" not in journal_text(world.datastore)
    world.datastore.put(b"/neighbour/key", None)
    world.until(lambda: b"while it is full" in journal_text(world.datastore))


def test_history_is_encrypted_with_the_tenant_and_follows_its_key(world):
    api = world.add_tenant("a")
    api.write_secret("s", b"first words")
    checkpoint(world, "c")
    api.write_secret("s", None)
    world.create(Encryption, "a")
    world.reaches(Encryption, "a")
    assert b"first words" not in journal_text(world.datastore)
    assert b"k1-" in journal_text(world.datastore)
    world.annotate(Encryption, "a", {ROTATE_KEY_ANNOTATION: "now"})
    world.until(lambda: [key.key_id for key in world.get(Encryption, "a").status.keys] == ["2"])
    assert b"k1-" not in journal_text(world.datastore)
    reset(world)
    assert api.read_secrets() == {"s": b"first words"} and b"k2-" in api.stored_secrets()["s"]


def test_a_temporary_tenant_has_a_journal_only_while_it_has_a_checkpoint(world):
    world.add_tenant("a")
    world.hub.patch(
        Tenant.KIND, "default/a", {"metadata": {"labels": {"kubehangar.io/temporary": "x"}}}
    )
    world.until(lambda: not blobs(world.datastore))
    assert "no checkpoint and no history" in refusal(world)
    checkpoint(world, "c")
    world.api_of("a").write_secret("s")
    assert reset(world).status.objects == 1
    world.delete(Checkpoint, "a.c")
    world.until(lambda: not blobs(world.datastore))


def test_checkpoints_come_back_with_an_undelete_and_go_with_a_purge(world):
    (api := world.add_tenant("a")).write_secret("earlier")
    taken_at = checkpoint(world, "c").status.taken_at
    api.write_secret("later")
    world.delete(Tenant, "a")
    world.until(lambda: not world.all(Checkpoint))
    world.change(RetainedTenant, world.all(RetainedTenant)[0].name, undelete=True)
    assert world.reaches(Checkpoint, "a.c").status.taken_at == taken_at
    reset(world)
    assert set(api.read_secrets()) == {"earlier"}
    world.annotate(Tenant, "a", {"kubehangar.io/retention": "0"})
    world.delete(Tenant, "a")
    assert not blobs(world.datastore)


def test_a_checkpoint_holds_across_a_restore(world, tmp_path):
    api, place = world.add_tenant("a"), {"file": {"path": str(tmp_path / "a.hangar")}}
    finished(world, Backup, destination=place)
    api.write_secret("s")
    checkpoint(world, "c")
    finished(world, Restore, source=place)
    world.reaches(Tenant, "a")
    assert not api.read_secrets()
    reset(world)
    assert api.read_secrets() == {"s": b"words"}


def test_a_reset_that_is_created_again_does_nothing(world):
    api = world.add_tenant("a")
    checkpoint(world, "c")
    for expected in ("Wrote 1", "nothing was done"):
        api.write_secret("since")
        world.create(Reset, "r", tenant="a")
        assert expected in world.reaches(Reset, "r").message
        world.delete(Reset, "r")
    assert list(api.read_secrets()) == ["since"]


def test_the_latest_checkpoint_is_never_the_undo_of_a_rewind(world):
    api = world.add_tenant("a")
    checkpoint(world, "c")
    api.write_secret("s")
    world.wait(1)
    undo = reset(world, at=now()).status.undo_checkpoint
    assert reset(world).status.checkpoint == "a.c"
    world.loop.skip(24 * 3600)
    world.until(lambda: not world.get(Checkpoint, undo), 700)


def test_a_damaged_journal_is_reported_and_can_be_begun_anew(world):
    world.add_tenant("a").write_secret("s")
    world.wait(6)
    with world.without_manager():
        (journal,) = world.datastore.journals.values()
        del journal[next(name for name in journal if not name.startswith("head"))]
    world.until(lambda: world.get(Tenant, "a").last_condition("Recording"))
    assert "damaged" in refusal(world, at=now()) and world.get(Tenant, "a").is_ready
    for value in ("0", None):
        world.annotate(Tenant, "a", {HISTORY_ANNOTATION: value})
        world.wait(1)
    assert not world.get(Tenant, "a").last_condition("Recording")
    checkpoint(world, "c")


def test_a_long_history_comes_in_pages(world):
    api, names, token = world.add_tenant("a"), [], ""
    for number in range(2500):
        api.write_secret(str(number))
        world.wait(6 * (number % 900 == 0))
    for _ in range(3):
        status = finished(world, HistoryQuery, **({"continue": token} if token else {})).status
        names += [one.object for one in status.changes]
        if not (token := status.continue_):
            break
    assert not token and names == [f"secrets/{number}" for number in range(2500)]


def test_a_clone_has_its_source_as_of_a_time(world):
    (api := world.add_tenant("a")).write_secret("earlier")
    world.wait(1)
    then = now()
    world.wait(1)
    api.write_secret("earlier", None)
    api.write_secret("later")
    copy = world.add_tenant("b", "Restoring", annotations={RESTORE_ANNOTATION: "r"})
    world.create(Restore, "r", tenant="b", source={"tenant": "a", "at": then})
    world.reaches(Tenant, "b")
    assert (set(copy.read_secrets()), set(api.read_secrets())) == ({"earlier"}, {"later"})


def second_head():
    heads = itertools.count()
    return lambda write: write == "journal head" and next(heads) == 1


def test_a_shipped_journal_continues_its_archive_and_goes_with_it(world, tmp_path):
    api, states = world.add_tenant("a"), []
    api.write_secret("in the archive")
    world.hub.create(
        Secret.KIND, Secret.KIND.new("default/words", data={"passphrase": "d29yZHM="})
    )
    how = {"passphraseSecretRef": {"name": "words"}}
    world.loop.skip(3601 - time.time() % 3600)
    place = {"file": {"path": str(tmp_path)}}
    schedule = {"schedule": "0 * * * *", "keep": 1, "shipJournal": True}
    world.create(BackupSchedule, "s", tenant="a", destination=place, **schedule, **how)
    world.until(lambda: world.get(BackupSchedule, "s").is_true("Shipping"))
    for number in range(4):
        api.write_secret(str(number))
        api.write_secret("in the archive", None)
        world.kills_after = second_head()
        world.wait(25)
        states.append((now(), api.read_secrets()))
    (archive,) = tmp_path.glob("*.hangar")
    for moment, expected in (states[1], states[3], ("", {"in the archive": b"words"})):
        source = {"file": {"path": str(archive)}} | ({"at": moment} if moment else {})
        assert finished(world, Restore, source=source, **how).phase == "Complete"
        world.reaches(Tenant, "a")
        assert api.read_secrets() == expected

    (tmp_path / f"{archive.name}.000002").rename(aside := tmp_path / "aside")
    source = {"file": {"path": str(archive)}, "at": now()}
    assert "000002 is missing" in finished(world, Restore, source=source, **how).message
    aside.rename(tmp_path / f"{archive.name}.000002")
    world.loop.skip(3600)
    world.until(lambda: not list(tmp_path.glob(f"{archive.name}*")))


def test_checkpoints_move_before_the_source_of_a_migration_is_lost(world):
    api = world.add_tenant("a")
    world.add_datastore("other")
    checkpoint(world, "c")
    api.write_secret("s")

    def cut_off(_):
        record = world.get(Tenant, "a").status.migration
        world.datastore.is_down = bool(record and record.phase in ("Switching", "Cleaning"))

    world.kills_after = cut_off
    world.change(Tenant, "a", dataStore="other")
    world.until(lambda: world.datastore.is_down)
    world.wait(30)
    assert world.get(Tenant, "a").status.migration.phase == "Cleaning"
    reset(world)
    assert not api.read_secrets()


def test_a_value_under_a_key_of_ones_own_that_is_out_of_use_is_not_written_back(world):
    api = world.add_tenant("a")
    api.write_secret("s", b"k8s:enc:aescbc:v1:old:first")
    checkpoint(world, "c")
    api.write_secret("s", rotated := b"k8s:enc:aescbc:v1:new:first")
    assert "aescbc:v1:old" in refusal(world) and api.stored_secrets() == {"s": rotated}
    api.write_secret("another", b"k8s:enc:aescbc:v1:old:second")
    reset(world)


def test_a_reset_that_was_cut_short_runs_again_and_one_with_a_ttl_does_not(world):
    def create():
        world.create(Reset, "r", tenant="a", ttlSecondsAfterFinished=5)

    def cut_off(_):
        world.datastore.is_down = world.get(Reset, "r").phase == "Writing"

    api = world.add_tenant("a")
    checkpoint(world, "c")
    api.write_secret("first")
    create()
    world.kills_after = cut_off
    world.until(lambda: world.datastore.is_down)
    world.wait(20)
    world.kills_after = lambda _: False
    world.delete(Reset, "r")
    world.datastore.is_down = False
    for expected in ([], ["since"]):
        create()
        world.reaches(Reset, "r")
        assert list(api.read_secrets()) == expected
        world.until(lambda: not world.get(Reset, "r"))
        api.write_secret("since")


def test_a_deleted_checkpoint_takes_its_values_along_and_expired_history_is_a_gap(world):
    api = world.add_tenant("a", annotations={HISTORY_ANNOTATION: "10m"})
    api.write_secret("s", b"only there")
    checkpoint(world, "c")
    world.wait(100)
    api.write_secret("s", b"present")
    world.wait(900)
    listed = finished(world, HistoryQuery, checkpoint="c").status.changes
    assert [one.verb for one in listed] == ["gap"]
    assert b"only there" in journal_text(world.datastore)
    world.delete(Checkpoint, "a.c")
    world.until(lambda: b"only there" not in journal_text(world.datastore))


def test_a_checkpoint_stays_ready_when_its_time_is_spelt_anew(world):
    world.add_tenant("a")
    world.create(Checkpoint, "a.c", tenant="a", expiresAt="2999-01-01T00:00:00Z")
    world.reaches(Checkpoint, "a.c")
    world.change(Checkpoint, "a.c", expiresAt="2999-01-01T00:00:00+00:00")
    world.wait(1)
    assert (found := world.get(Checkpoint, "a.c")).is_ready and found.metadata.generation == 2
