import json

from hangar._api.tenant import ADOPTED_BY_HANGAR, HANDING_BACK, PAUSE_ANNOTATION, Tenant
from hangar._features.adoption.resource import CHECK_ANNOTATION
from hangar._features.encryption.resource import Encryption


def annotation(world, name):
    return world.get(Tenant, "a").annotations.get(name)


def test_a_dry_run_answers_in_its_annotation_and_changes_nothing(world):
    world.add_tenant("a")
    world.hub.patch(Tenant.KIND, "default/a", {"status": {"conditions": None}})
    world.annotate(Tenant, "a", {CHECK_ANNOTATION: ""})
    answer = json.loads(world.until(lambda: annotation(world, CHECK_ANNOTATION)))
    assert "It keeps its CAs" in answer["effects"][0]
    assert world.get(Tenant, "a").is_kamajis and list(world.runtime.starts.values()) == [1]


def test_the_annotation_alone_hands_a_tenant_back(world):
    world.add_tenant("a")
    world.annotate(Tenant, "a", {PAUSE_ANNOTATION: HANDING_BACK})
    world.until(lambda: world.get(Tenant, "a").is_kamajis)
    world.writes.clear()
    world.change(Tenant, "a", controlPlane={"deployment": {"replicas": 2}})
    world.wait(60)
    assert [write for write in world.writes if "events" not in write] == []


def test_what_kamaji_could_not_read_is_not_handed_back(world):
    world.add_tenant("a")
    world.create(Encryption, "a")
    world.reaches(Encryption, "a")
    world.annotate(Tenant, "a", {PAUSE_ANNOTATION: HANDING_BACK})
    world.until(lambda: annotation(world, PAUSE_ANNOTATION) == ADOPTED_BY_HANGAR)
    assert "HandBackRefused" in world.events()
