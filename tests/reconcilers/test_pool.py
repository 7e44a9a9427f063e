import pytest

from hangar._api.tenant import KEEP_DATA_ANNOTATION, Tenant
from hangar._features.nodes.resource import NodeSet
from hangar._features.pool.resource import (
    CLAIMED,
    EXPIRES_AFTER_LABEL,
    POOL_STATE_LABEL,
    RENEWED_LABEL,
    TEMPORARY_LABEL,
    Pool,
)


def label(world, resource, labels):
    world.hub.patch(resource.KIND, resource.key, {"metadata": {"labels": labels}})


def test_a_claimed_tenant_is_replaced_and_outlasts_its_pool(world):
    world.create(Pool, "p", size=2)
    world.reaches(Pool, "p")
    label(world, claimed := world.all(Tenant)[0], {POOL_STATE_LABEL: CLAIMED})
    world.until(lambda: sum(tenant.is_ready for tenant in world.all(Tenant)) == 3)
    world.delete(Pool, "p")
    world.wait(30)
    assert [tenant.name for tenant in world.all(Tenant)] == [claimed.name]


def test_a_pool_of_clones_is_warm_only_with_the_data(world):
    world.add_tenant("a").write_secret("s")
    world.create(Pool, "p", size=1, source="a")
    world.reaches(Pool, "p")
    assert world.api_of(world.all(Tenant)[1].name).read_secrets() == {"s": b"words"}


@pytest.mark.parametrize("model", [Tenant, Pool])
def test_a_temporary_object_lasts_while_it_is_renewed(world, model):
    world.add_tenant("a") if model is Tenant else world.create(Pool, "a", size=0)
    label(
        world, resource := world.get(model, "a"), {TEMPORARY_LABEL: "x", EXPIRES_AFTER_LABEL: "60"}
    )
    for renewal in range(3):
        label(world, resource, {RENEWED_LABEL: str(renewal)})
        world.wait(50)
    assert not world.get(model, "a").is_deleting
    world.until(lambda: not world.get(model, "a"), 20)


def test_a_tenant_with_nodes_is_warm_only_when_they_are_ready(world):
    world.create(Pool, "p", size=1, nodes=2)
    world.until(lambda: any(tenant.is_ready for tenant in world.all(Tenant)))
    (tenant,), (node_set,) = world.all(Tenant), world.all(NodeSet)
    assert (node_set.key, node_set.spec.replicas) == (tenant.key, 2)
    world.wait(5)
    assert tenant.spec.addons.kube_proxy and world.get(Pool, "p").status.warm == 0
    world.delete(Pool, "p")
    world.until(lambda: not (world.all(Tenant) or world.all(NodeSet)))


def test_the_nodes_of_a_claimed_tenant_are_kept_with_its_data(world):
    world.create(Pool, "p", size=1, nodes=1)
    world.until(lambda: any(tenant.is_ready for tenant in world.all(Tenant)))
    label(world, claimed := world.all(Tenant)[0], {POOL_STATE_LABEL: CLAIMED})
    world.annotate(Tenant, claimed.name, {KEEP_DATA_ANNOTATION: "true"})
    world.delete(Tenant, claimed.name)
    world.delete(Pool, "p")
    world.wait(30)
    assert [(one.key, one.is_deleting) for one in world.all(NodeSet)] == [(claimed.key, False)]
