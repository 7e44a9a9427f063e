import pytest

from hangar._api.datastore import CORDON_ANNOTATION, DataStore
from hangar._api.tenant import KEY_ALGORITHM_ANNOTATION, Tenant
from hangar._features.spare.controller import SpareHost
from hangar._kube.models import Secret
from hangar._kube.objects import SECRET, encode_data
from hangar._pki.certificates import Authority
from hangar._storage.base import SPARE

from harness import KUBERNETES, tenant_manifest
from harness.fakes.world import temporary_world

WORKLOAD = "tenant.default.a"


def spares(world):
    return [name for name in world.runtime.running if name.startswith("spare.")]


def files(workload):
    return {file.name: file.content for file in workload.template.files}


def new_spare(world, former=None):
    """Its Workload and its account, once it is the only one and is frozen."""

    def frozen():
        found = spares(world)
        return len(found) == 1 and found[0] != former and found[0] in world.runtime.freezer.frozen

    world.until(frozen)
    return world.runtime.applied[spares(world)[0]], world.datastore.accounts[SPARE]


@pytest.fixture
def world():
    with temporary_world() as world:
        world.datastore.authority = Authority.create("datastore")
        world.spare_host = SpareHost("127.0.0.1:2379", lambda: KUBERNETES, world.runtime.rename)
        yield world


def test_a_plain_tenant_takes_it_over_and_another_is_made(world):
    spare, account = new_spare(world)
    assert not world.all(Secret)
    world.add_tenant("a")
    assert not world.runtime.starts[WORKLOAD]
    assert world.get(Tenant, "a").status.storage.setup.schema == account.schema
    assert world.get(Secret, "a-ca").data["ca.key"] == files(spare)["ca.key"]
    certificate = world.get(Secret, "a-api-server-certificate").data["apiserver.crt"]
    assert files(world.runtime.running[WORKLOAD][0])["apiserver.crt"] == certificate

    following, its_account = new_spare(world)
    assert its_account != account and files(following)["ca.key"] != files(spare)["ca.key"]
    assert not world.runtime.starts[WORKLOAD]


@pytest.mark.parametrize(
    "fields",
    [
        {"replicas": 2},
        {"annotations": {KEY_ALGORITHM_ANNOTATION: "RSA-2048"}},
        {"networkProfile": {"serviceCidr": "10.7.0.0/16"}},
        {"dataStoreSchema": "mine"},
        {"dataStore": "other"},
        {},
    ],
)
def test_one_that_asks_for_more_or_brings_its_ca_leaves_it_alone(world, fields):
    world.add_datastore("other")
    spare, account = new_spare(world)
    if not fields:
        pair = Authority.create("mine").pair
        data = encode_data({"ca.crt": pair.certificate, "ca.key": pair.key})
        world.hub.create(SECRET, SECRET.new("default/a-ca", data=data))
    world.add_tenant("a", **fields)
    assert world.runtime.starts[WORKLOAD] == 1 and new_spare(world) == (spare, account)


def test_of_two_at_once_only_one_gets_it(world):
    new_spare(world)
    for name in "ab":
        world.hub.create(Tenant.KIND, tenant_manifest(name, 1))
    schemas = {world.reaches(Tenant, name).status.storage.setup.schema for name in "ab"}
    assert len(schemas) == 2 and world.get(Secret, "a-ca").data != world.get(Secret, "b-ca").data
    assert sorted(world.runtime.starts[f"tenant.default.{name}"] for name in "ab") == [0, 1]


@pytest.mark.parametrize("writes", range(1, 16))
def test_a_kill_at_any_write_leaves_a_whole_tenant_and_one_spare(world, writes):
    spare, _ = new_spare(world)
    last = len(world.writes) + writes
    world.kills_after = lambda _: len(world.writes) == last
    world.add_tenant("a").write_secret("s")
    assert len(world.writes) >= last
    following, _ = new_spare(world, spare.name)
    ca = world.get(Secret, "a-ca").data["ca.key"]
    assert files(world.runtime.running[WORKLOAD][0])["ca.key"] == ca != files(following)["ca.key"]
    assert world.api_of("a").read_secrets() == {"s": b"words"}
    assert {owner.key for owner in world.datastore.accounts} == {SPARE.key, "default/a"}


def test_it_is_replaced_daily_and_leaves_a_cordoned_datastore(world):
    spare, account = new_spare(world)
    world.datastore.put(f"/{account.schema}/namespaces/default".encode(), b"old")
    world.loop.skip(86400)
    assert new_spare(world, spare.name)[1] == account and not world.datastore.contents()
    world.annotate(DataStore, "default", {CORDON_ANNOTATION: "true"})
    world.until(lambda: not (spares(world) or world.datastore.accounts))
