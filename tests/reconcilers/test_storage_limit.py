import pytest

from hangar._api.tenant import RESTART_ANNOTATION, Tenant
from hangar._features.storage_limit.plan import POLICY
from hangar._features.storage_limit.resource import OVER_STORAGE_LIMIT, STORAGE_LIMIT_ANNOTATION
from hangar._kube.objects import ADMISSION_POLICY, ADMISSION_POLICY_BINDING

MIB = 2**20


@pytest.fixture
def api(world):
    annotations = {STORAGE_LIMIT_ANNOTATION: "4Mi", "kubehangar.io/history": "0"}
    return world.add_tenant("a", annotations=annotations)


def verdict(world, api):
    world.wait(2)
    found = world.get(Tenant, "a").last_condition(OVER_STORAGE_LIMIT)
    assert bool(found) == bool(api.get(ADMISSION_POLICY_BINDING, POLICY))
    return found and found.reason


def fill(api, count, start=0):
    for number in range(start, start + count):
        api.write_secret(str(number), bytes(MIB - 100))


def test_deleting_cures_it_however_far_it_has_gone(world, api):
    fill(api, 4)
    assert not verdict(world, api)
    fill(api, 12)
    assert verdict(world, api)
    world.wait(611)
    assert verdict(world, api) == "TooMuchStored"
    assert "limit of 4Mi" in api.get(ADMISSION_POLICY, POLICY)["spec"]["validations"][0]["message"]
    for number in range(12):
        api.write_secret(str(number), None)
        world.wait(0.01)
    assert not verdict(world, api) and not api.get(ADMISSION_POLICY, POLICY)


def test_creating_and_deleting_in_turns_counts(world, api):
    for _ in range(2):
        fill(api, 8)
        world.wait(0.1)
        for number in range(8):
            api.write_secret(str(number), None)
            world.wait(0.01)
    assert verdict(world, api) == "TooMuchRewritten"


def test_rewriting_counts_until_compaction_also_after_a_kill(world, api):
    for _ in range(9):
        fill(api, 1)
    assert verdict(world, api) == "TooMuchRewritten"
    world.kill()
    world.wait(500)
    assert verdict(world, api) == "TooMuchRewritten"
    world.wait(120)
    assert not verdict(world, api)


def test_a_tenant_that_gets_round_the_policy_is_stopped_until_its_owner_acts(world, api):
    fill(api, 5)
    world.wait(10)
    fill(api, 10, 5)
    world.wait(10)
    assert world.get(Tenant, "a").is_ready
    fill(api, 10, 15)
    world.reaches(Tenant, "a", "LimitBypassed")
    world.kill()
    world.wait(900)
    assert not world.runtime.running
    world.annotate(Tenant, "a", {RESTART_ANNOTATION: "now"})
    world.reaches(Tenant, "a")
    assert verdict(world, api) == "TooMuchStored"
    world.annotate(Tenant, "a", {STORAGE_LIMIT_ANNOTATION: "none"})
    assert not verdict(world, api)


def test_the_default_is_a_share_of_the_datastore_and_holds_if_the_annotation_is_mistyped(world):
    def limit():
        world.wait(2)
        return world.get(Tenant, "a").status.storage.usage.limit_bytes

    world.datastore.capacity = 64 * MIB
    world.add_tenant("a", annotations={STORAGE_LIMIT_ANNOTATION: "500MB"})
    assert limit() == 32 * MIB
    assert STORAGE_LIMIT_ANNOTATION in world.get(Tenant, "a").condition("FullyApplied").message
    world.add_tenant("b")
    assert limit() == 16 * MIB
