import pytest

from hangar._features.etcd.plan.tasks import EMPTY
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._workload import Outcome


@pytest.fixture
def members(world):
    world.create(EtcdCluster, "c", version="3.6.17", replicas=3, storage={"size": "1Gi"})
    return [member.name for member in world.reaches(EtcdCluster, "c").status.members]


def fail(world, *names):
    world.members.failure_of = lambda workload: (
        "it panics" if workload.name.endswith(names) else None
    )


def test_quorum_holds_while_it_grows_rolls_and_shrinks(world, members):
    (cluster,) = world.etcd.clusters.values()
    world.each_moment = lambda: world.etcd.elect(cluster) or pytest.fail("quorum is lost")
    for change in ({"replicas": 5}, {"version": "3.6.18"}, {"replicas": 3}):
        world.change(EtcdCluster, "c", **change)
        world.reaches(EtcdCluster, "c")
    assert [member.version for member in cluster.members] == ["3.6.18"] * 3
    assert len(world.members.volumes) == 3


@pytest.mark.parametrize(("found", "is_replaced"), [(EMPTY, True), ("", False)])
def test_a_member_is_replaced_at_once_only_if_its_volume_is_empty(
    world, members, found, is_replaced
):
    world.members.outcome_of = lambda task: Outcome(True, found)
    fail(world, members[1])
    world.wait(45)
    listed = [member.name for member in world.get(EtcdCluster, "c").status.members]
    assert (members[1] not in listed, len(listed)) == (is_replaced, 3)


def test_without_quorum_nothing_is_erased(world, members):
    fail(world, *members[1:])
    assert "hangar etcd recover c" in world.reaches(EtcdCluster, "c", "QuorumLost").message
    world.wait(900)
    assert len(world.members.volumes) == 3


def test_scheduled_snapshots_are_kept_to_their_number(world, members):
    place = {"pvc": {"claimName": "backups"}}
    world.change(
        EtcdCluster, "c", snapshots={"schedule": "* * * * *", "keep": 2, "destination": place}
    )
    world.wait(400)
    kept = [one for one in world.all(EtcdSnapshot) if one.is_ready and not one.is_expired]
    assert len(kept) == 2 and len(world.all(EtcdSnapshot)) <= 4
    assert world.get(EtcdCluster, "c").is_true("BackedUp")
