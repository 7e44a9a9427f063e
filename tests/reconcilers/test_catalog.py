from hangar._features.catalog.resource import CatalogEntry
from hangar._kube.objects import CONFIG_MAP

MANIFESTS = "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {a: b}}"


def test_objects_are_put_in_repaired_and_taken_out(world):
    api = world.add_tenant("a")
    world.create(CatalogEntry, "e", tenantSelector={}, manifests=MANIFESTS)
    assert world.reaches(CatalogEntry, "e").status.in_step == 1
    api.patch(CONFIG_MAP, "default/c", {"data": {"a": "changed"}})
    world.until(lambda: api.get(CONFIG_MAP, "default/c")["data"] == {"a": "b"}, 70)
    world.delete(CatalogEntry, "e")
    assert not api.get(CONFIG_MAP, "default/c")


def test_an_object_of_the_tenants_own_is_left_alone(world):
    (api := world.add_tenant("a")).create(CONFIG_MAP, CONFIG_MAP.new("default/c"))
    world.create(CatalogEntry, "e", tenantSelector={}, manifests=MANIFESTS)
    assert "the tenant's own" in world.reaches(CatalogEntry, "e", "TenantRefuses").message
    assert "data" not in api.get(CONFIG_MAP, "default/c")
