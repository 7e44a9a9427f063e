"""Every Operation survives a kill of the manager in each of its phases.

A story is a generator. It prepares, yields, asks for the operation, and checks the outcome.
From the yield on, the manager is killed as each step begins and as it ends, and after each kind of
write in each phase.
"""

import asyncio
import inspect
import itertools
from functools import partial

import pytest
from msgspec.structs import replace

from hangar._api.datastore import DataStore
from hangar._api.tenant import Tenant
from hangar._controller.operation import Operation
from hangar._features.backup.controller import TakeBackup
from hangar._features.backup.resource import Backup, Restore
from hangar._features.backup.restore import RunRestore
from hangar._features.ca_rotation.controller import RotateCa
from hangar._features.ca_rotation.resource import ROTATE_CA_ANNOTATION
from hangar._features.encryption.resource import ROTATE_KEY_ANNOTATION, Encryption
from hangar._features.encryption.rotation import RotateKey
from hangar._features.etcd.defrag import Defragment
from hangar._features.etcd.recovery import Recover
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.etcd.resource.defrag import EtcdDefrag
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._features.etcd.snapshot import TakeSnapshot
from hangar._features.history.checkpoint import TakeCheckpoint
from hangar._features.history.query import AnswerQuery
from hangar._features.history.reset import RunReset
from hangar._features.history.resource import Checkpoint, HistoryQuery, Reset
from hangar._features.migration.operation import Migrate
from hangar._features.migration.overrides import MoveOverrides
from hangar._features.nodes.resource import NodeSet
from hangar._features.retention.resource import RetainedTenant
from hangar._features.retention.undelete import Undelete
from hangar._features.upgrade.controller import RunUpgrade
from hangar._features.upgrade.resource import Upgrade
from hangar._kms import values
from hangar._kube.models import Secret
from hangar._kube.objects import CONFIG_MAP
from hangar._local_cluster import NodeStatus
from hangar._pki import trust
from hangar._support import clock

from harness.fakes.world import temporary_world

ON_A_VOLUME = {"pvc": {"claimName": "backups"}}


def filled(world):
    api = world.add_tenant("a")
    for name in "xyz":
        api.write_secret(name, name.encode())
    return api, api.read_secrets()


def keep_writing(world, api, acknowledged):
    def write(numbers=itertools.count()):  # noqa: B008
        if api.write_secret(
            name := str(next(numbers) % 5), content := str(world.loop.time()).encode()
        ):
            acknowledged[name] = content

    world.each_moment = write


def backup(world, directory):
    world.create(
        Backup, "b", tenant="a", destination=(place := {"file": {"path": f"{directory}/b"}})
    )
    return world.reaches(Backup, "b"), place


def backing_up(world, directory):
    filled(world)
    yield
    assert backup(world, directory)[0].status.keys == 3
    assert [file.name for file in directory.iterdir()] == ["b"]


def restoring(world, directory):
    api, before = filled(world)
    _, place = backup(world, directory)
    api.write_secret("later")
    yield
    world.create(Restore, "r", tenant="a", source=place)
    world.reaches(Restore, "r")
    world.reaches(Tenant, "a")
    assert api.read_secrets() == before and len(world.all(RetainedTenant)) == 1


def restoring_in_vain(world, directory):
    api, _ = filled(world)
    _, place = backup(world, directory)
    api.write_secret("z", b"later")
    before, world.datastore.refuses = api.read_secrets(), lambda record: record.value == b"z"
    yield
    world.create(Restore, "r", tenant="a", source=place)
    assert "has what it had" in world.reaches(Restore, "r", "Failed").message
    world.reaches(Tenant, "a")
    assert api.read_secrets() == before


def reset(world, api, **target):
    api.write_secret("x", b"changed")
    api.write_secret("y", None)
    api.write_secret("later")
    yield
    world.create(Reset, "r", tenant="a", **target)
    world.reaches(Reset, "r")


def taking_a_checkpoint(world, _):
    api, before = filled(world)
    yield
    world.create(Checkpoint, "a.c", tenant="a")
    world.reaches(Checkpoint, "a.c")
    list(reset(world, api))
    assert api.read_secrets() == before


def resetting_with_nodes(world, _):
    def report_ready():
        if (node_set := world.get(NodeSet, "a")).reason == "Starting":
            node_set.set_ready("It runs.")
            world.hub.patch(NodeSet.KIND, "default/a", {"status": node_set.status.to_dict()})

    world.create(NodeSet, "a", replicas=1)
    api, before = filled(world)
    ((disks, cluster),) = world.host.clusters.items()
    world.host.clusters[disks] = replace(cluster, nodes={"a-worker": NodeStatus("boot")})
    world.create(Checkpoint, "a.c", tenant="a")
    uid = world.reaches(Checkpoint, "a.c").uid
    world.each_moment, seen_by_kubelets = report_ready, []
    world.host.on_switching_off = lambda: seen_by_kubelets.append(api.read_secrets())
    yield from reset(world, api)
    assert (api.read_secrets(), set(world.host.restored)) == (before, {uid})
    assert "y" in before and "y" not in seen_by_kubelets[0]


def rewinding_past_an_upgrade(world, _):
    api = world.add_tenant("a", kubernetes={"version": "v1.33.4", "kubelet": {}})
    api.write_secret("y")
    world.wait(6)
    then, before = clock.now().isoformat(), api.read_secrets()
    api.write_secret("role-of-1.34")
    world.change(Tenant, "a", kubernetes={"version": "v1.34.3"})
    world.reaches(Tenant, "a")
    world.wait(6)
    yield from reset(world, api, at=then)
    assert api.read_secrets() == before and world.runtime.starts["tenant.default.a"] > 2
    world.create(
        Reset, "undo", tenant="a", checkpoint=world.get(Reset, "r").status.undo_checkpoint
    )
    world.reaches(Reset, "undo")
    assert set(api.read_secrets()) == {"x", "later", "role-of-1.34"}


def asking_for_history(world, _):
    filled(world)
    yield
    world.create(HistoryQuery, "q", tenant="a")
    changes = world.reaches(HistoryQuery, "q").status.changes
    assert [one.object for one in changes if one.verb != "gap"] == [f"secrets/{n}" for n in "xyz"]


def migrate(world, outcome):
    api, acknowledged = filled(world)
    target = world.add_datastore("other")
    world.reaches(DataStore, "other")
    yield target
    keep_writing(world, api, acknowledged)
    world.change(Tenant, "a", dataStore="other")
    world.until(lambda: getattr(world.get(Tenant, "a").status.migration, "phase", "") == outcome)
    world.until(lambda: api.write_secret("x", b"x"))
    assert api.read_secrets() == acknowledged
    assert bool(target.contents()) == bool(target.accounts) == (outcome == "Complete")


def migrating(world, _):
    yield from migrate(world, "Complete")


def migrating_to_a_full_datastore(world, _):
    for target in migrate(world, "Failed"):
        target.refuses = lambda record: record.value == b"z"
        yield


def migrating_to_where_it_does_not_start(world, _):
    world.runtime.failure_of = lambda workload: "no route" if ":2380" in str(workload) else None
    yield from migrate(world, "Failed")


def moving_overrides(world, _):
    api, before = filled(world)
    target = world.add_datastore("other")
    world.reaches(DataStore, "other")
    yield
    world.change(Tenant, "a", dataStoreOverrides=[{"resource": "/secrets", "dataStore": "other"}])
    world.reaches(Tenant, "a")
    assert api.read_secrets() == before
    assert (len(target.contents()), len(world.datastore.contents())) == (3, 0)


def rotating_a_key(world, _):
    api, acknowledged = filled(world)
    world.create(Encryption, "a")
    world.reaches(Encryption, "a")
    yield
    keep_writing(world, api, acknowledged)
    world.annotate(Encryption, "a", {ROTATE_KEY_ANNOTATION: "now"})
    world.until(lambda: [key.key_id for key in world.get(Encryption, "a").status.keys] == ["2"])
    world.reaches(Encryption, "a")
    assert api.read_secrets() == acknowledged
    assert {values.parse(value).key[:3] for value in api.stored_secrets().values()} == {"k2-"}


def rotating_a_ca(world, _):
    def reach(phase):
        world.until(
            lambda: getattr(world.get(Tenant, "a").status.ca_rotation, "phase", "") == phase
        )

    api, old = world.add_tenant("a"), world.get(Secret, "a-ca").data["ca.crt"]
    api.create(CONFIG_MAP, CONFIG_MAP.new("kube-system/extension-apiserver-authentication"))
    yield
    for wish, phase in (("start", "Waiting"), ("finish", "Complete")):
        world.annotate(Tenant, "a", {ROTATE_CA_ANNOTATION: wish})
        reach(phase)
    served = world.get(Secret, "a-api-server-certificate").data["apiserver.crt"]
    assert trust.is_signed_by(served, new := world.get(Secret, "a-ca").data["ca.crt"])
    files = {
        f.name: f.content for f in world.runtime.running["tenant.default.a"][0].template.files
    }
    assert new != old and not any(old in content for content in files.values())


def undeleting(world, _):
    api, before = filled(world)
    world.create(Encryption, "a")
    world.reaches(Encryption, "a")
    ca = world.get(Secret, "a-ca").data
    world.delete(Tenant, "a")
    yield
    world.change(RetainedTenant, world.all(RetainedTenant)[0].name, undelete=True)
    world.reaches(Tenant, "a")
    world.until(lambda: not world.all(RetainedTenant))
    assert (api.read_secrets(), world.get(Secret, "a-ca").data) == (before, ca)


def upgrading(world, _):
    api, before = filled(world)
    ran = []
    world.runtime.on_start = lambda one: ran.append(one.template.components[0].tool.version)
    yield
    world.create(Upgrade, "u", tenant="a", version="v1.37.3")
    world.reaches(Upgrade, "u")
    assert (ran, api.read_secrets()) == (["1.35.12", "1.36.8", "1.37.3"], before)


def etcd_cluster(world):
    world.create(EtcdCluster, "c", version="3.6.17", replicas=3, storage={"size": "1Gi"})
    return world.reaches(EtcdCluster, "c").status


def taking_a_snapshot(world, _):
    etcd_cluster(world)
    yield
    world.create(EtcdSnapshot, "s", clusterRef={"name": "c"}, destination=ON_A_VOLUME)
    assert world.reaches(EtcdSnapshot, "s").status.artifact.uri == "pvc://backups/s.db"


def defragmenting(world, _):
    by_role = sorted(etcd_cluster(world).members, key=lambda member: member.role)
    yield
    world.create(EtcdDefrag, "d", clusterRef={"name": "c"}, rule={"all": True})
    assert world.reaches(EtcdDefrag, "d").status.defragmented == 3
    assert world.etcd.defragmented[-1] == by_role[-1].name, "the leader comes last"


def recovering(world, _):
    before = etcd_cluster(world)
    survivor, *lost = (member.name for member in before.members)
    world.members.failure_of = lambda one: "it panics" if one.name.endswith((*lost,)) else None
    world.reaches(EtcdCluster, "c", "QuorumLost")
    yield
    asked = {"id": "1", "clusterID": before.cluster_id, "fromMember": survivor}
    world.change(EtcdCluster, "c", recovery=asked)
    after = world.reaches(EtcdCluster, "c").status
    assert (after.recovery.phase, after.ready_members) == ("Complete", 3)
    assert after.cluster_id != before.cluster_id and len(world.members.volumes) == 3


STORIES = {
    TakeBackup: [backing_up],
    RunRestore: [restoring, restoring_in_vain],
    TakeCheckpoint: [taking_a_checkpoint],
    RunReset: [resetting_with_nodes, rewinding_past_an_upgrade],
    AnswerQuery: [asking_for_history],
    Migrate: [migrating, migrating_to_a_full_datastore, migrating_to_where_it_does_not_start],
    MoveOverrides: [moving_overrides],
    RotateKey: [rotating_a_key],
    RotateCa: [rotating_a_ca],
    Undelete: [undeleting],
    RunUpgrade: [upgrading],
    TakeSnapshot: [taking_a_snapshot],
    Defragment: [defragmenting],
    Recover: [recovering],
}


class Killer:
    """Kills the manager the first time that it reaches each point."""

    def __init__(self, world, operation, monkeypatch):
        self.phases, self.points, self._phase, self._world = set(), set(), None, world
        steps = operation.steps

        def watched_steps(running):
            self.phases.update(own := steps(running))
            return {phase: partial(self._step, phase, step) for phase, step in own.items()}

        monkeypatch.setattr(operation, "steps", watched_steps)
        world.kills_after = self._is_new

    def _is_new(self, what):
        is_new = (self._phase, what) not in self.points
        self.points.add((self._phase, what))
        return is_new

    async def _step(self, phase, step):
        self._phase = phase
        self._kill_at("begin")
        if following := await step():
            self._kill_at(f"end, before {following}")
        return following

    def _kill_at(self, what):
        if self._is_new(what):
            self._world.kill()
            raise asyncio.CancelledError


def subclasses(base):
    return {found for direct in base.__subclasses__() for found in (direct, *subclasses(direct))}


def test_every_operation_has_a_story():
    assert {one for one in subclasses(Operation) if not inspect.isabstract(one)} == set(STORIES)


@pytest.mark.parametrize("operation", STORIES, ids=lambda operation: operation.__name__)
def test_it_resumes_after_a_kill_in_each_phase(operation, tmp_path_factory):
    phases, killed_in = set(), set()
    for story in STORIES[operation]:
        with temporary_world() as world, pytest.MonkeyPatch.context() as monkeypatch:
            next(telling := story(world, tmp_path_factory.mktemp(story.__name__)))
            killer = Killer(world, operation, monkeypatch)
            assert list(telling) == []
        phases |= killer.phases
        killed_in |= {phase for phase, what in killer.points if what == "begin"}
    assert killed_in == phases != set()
