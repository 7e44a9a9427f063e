from hangar._api.tenant import Tenant
from hangar._features.nodes.resource import NodeSet
from hangar._features.retention.resource import RetainedTenant
from hangar._kube.models import Node


def test_nodes_follow_their_tenant_and_their_disks_last_as_long_as_its_data(world):
    world.create(NodeSet, "a", replicas=2)
    world.reaches(NodeSet, "a", "NoTenant")
    api = world.add_tenant("a")
    world.until(lambda: len(api.all(Node.KIND)) == 2)
    (cluster,) = world.host.planned.values()
    assert [node.name for node in cluster.nodes] == ["a-worker", "a-worker2"]
    assert list(world.runtime.starts.values()) == [1], "the control plane has awaited the subnet"

    world.delete(Tenant, "a")
    assert world.host.clusters and not (world.host.planned or world.all(NodeSet))
    world.delete(RetainedTenant, world.all(RetainedTenant)[0].name)
    assert not world.host.clusters
