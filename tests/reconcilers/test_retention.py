from hangar._api.tenant import Tenant
from hangar._features.retention.resource import RETENTION_ANNOTATION, RetainedTenant
from hangar._kube.models import Secret
from hangar._kube.objects import NAMESPACE


def deleted(world, name, content=b"words", **fields):
    world.add_tenant(name, **fields).write_secret("s", content)
    world.delete(Tenant, name)


def test_data_outlasts_its_tenant_for_a_day(world):
    deleted(world, "a")
    world.loop.skip(86400 - 60)
    world.wait(30)
    assert list(world.datastore.contents().values()) == [b"words"]
    world.until(lambda: not world.all(RetainedTenant))
    assert not (world.datastore.contents() or world.datastore.accounts or world.all(Secret))


def test_a_retention_of_zero_leaves_nothing(world):
    deleted(world, "a", annotations={RETENTION_ANNOTATION: "0s"})
    assert not (world.all(RetainedTenant) or world.datastore.contents() or world.all(Secret))


def test_the_oldest_gives_way_before_the_datastore_fills(world):
    for name in "abc":
        deleted(world, name, bytes(300))
    world.datastore.capacity = 1000
    world.until(lambda: "RetainedTenantEvicted" in world.events())
    world.wait(30)
    assert [one.spec.tenant for one in world.all(RetainedTenant)] == ["default/b", "default/c"]


def test_the_oldest_give_way_in_order_whichever_shards_have_them(world):
    world.hub.create(NAMESPACE, NAMESPACE.new("east"))
    for name in ("east/a", "b", "east/c", "d"):
        world.add_tenant(name)
        schema = world.get(Tenant, name).status.storage.setup.schema
        world.datastore.put(f"/{schema}/key".encode(), bytes(300))
        world.delete(Tenant, name)
    oldest = min(world.all(RetainedTenant), key=lambda one: one.spec.retained_at)
    held = {"finalizers": [*oldest.metadata.finalizers, "example.com/slow"]}
    world.hub.patch(RetainedTenant.KIND, oldest.name, {"metadata": held})
    world.datastore.capacity = 1000
    world.wait(60)
    kept = [one.spec.tenant for one in world.all(RetainedTenant) if not one.is_deleting]
    assert sorted(kept) == ["default/d", "east/c"]


def test_a_namesake_starts_empty_and_an_undelete_does_not_replace_it(world):
    deleted(world, "a", dataStoreSchema="mine")
    (retained,) = world.all(RetainedTenant)
    assert world.add_tenant("a", dataStoreSchema="mine").read_secrets() == {}
    world.change(RetainedTenant, retained.name, undelete=True)
    world.reaches(RetainedTenant, retained.name, "NameTaken")
    world.delete(Tenant, "a", wait=False)
    world.until(lambda: not world.get(RetainedTenant, retained.name))
    world.reaches(Tenant, "a")
    assert world.api_of("a").read_secrets() == {"s": b"words"}


def test_a_ca_can_be_deleted_from_a_tenant_that_stays(world):
    world.add_tenant("a")
    before = world.get(Secret, "a-ca")
    world.delete(Secret, "a-ca", wait=False)
    world.until(lambda: "KeyReplaced" in world.events())
    assert world.get(Secret, "a-ca").data != before.data
