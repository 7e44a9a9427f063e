import pytest

from hangar._api.tenant import Tenant, TenantConfigMap
from hangar._features.simulated_nodes.resource import (
    COUNT_ANNOTATION,
    SIMULATED_LABEL,
    ZONE_LABEL,
    SimulatedNodes,
)
from hangar._kube.objects import LEASE, NODE, POD
from hangar._support.errors import BadInput

ZONES = "kubehangar.io/simulated-zones"


def names_in(api, kind):
    return sorted(one["metadata"]["name"] for one in api.all(kind))


def components(world):
    return [one.name for one in world.runtime.applied["tenant.default.a"].template.components]


def test_nodes_follow_the_annotations_and_leave_nothing(world):
    api = world.add_tenant("a", annotations={COUNT_ANNOTATION: "3", ZONES: "x,y"})
    by_name = sorted(api.all(NODE), key=lambda node: node["metadata"]["name"])
    assert [node["metadata"]["labels"][ZONE_LABEL] for node in by_name] == list("xyx")
    for number in (1, 3):
        api.create(POD, POD.new(f"default/on-{number}", spec={"nodeName": f"simulated-{number}"}))
    world.annotate(Tenant, "a", {COUNT_ANNOTATION: "2", ZONES: "z"})
    world.wait(10)
    assert names_in(api, NODE) == names_in(api, LEASE) == ["simulated-1", "simulated-2"]
    assert api.get(NODE, "simulated-1")["metadata"]["labels"][ZONE_LABEL] == "z"
    assert names_in(api, POD) == ["on-1"] and components(world)[-1] == "kwok"
    assert world.runtime.starts["tenant.default.a"] == 1

    world.annotate(Tenant, "a", {COUNT_ANNOTATION: None})
    world.wait(10)
    assert names_in(api, NODE) == names_in(api, LEASE) == [] and "kwok" not in components(world)
    assert not world.get(TenantConfigMap, "a-kwok-config")


def test_it_is_ready_only_with_all_of_many(world):
    assert len(names_in(world.add_tenant("a", annotations={COUNT_ANNOTATION: "620"}), NODE)) == 620


def test_a_users_changes_stay_until_a_real_node_has_them_tainted(world):
    api = world.add_tenant("a", annotations={COUNT_ANNOTATION: "2"})
    api.patch(NODE, "simulated-1", {"metadata": {"labels": {"mine": "yes"}}})
    api.delete(NODE, "simulated-2")
    api.create(NODE, NODE.new("bare"))
    world.wait(70)
    assert api.get(NODE, "simulated-1")["metadata"]["labels"]["mine"] == "yes"
    assert api.get(NODE, "simulated-2")["spec"]["taints"] == []
    api.create(NODE, NODE.new("real", status={"nodeInfo": {"bootID": "1"}}))
    world.wait(70)
    assert [one["key"] for one in api.get(NODE, "simulated-1")["spec"]["taints"]] == [
        SIMULATED_LABEL
    ]
    assert len(names_in(api, NODE)) == 4


def test_a_mistyped_annotation_stalls_it_and_deletes_no_node(world):
    api = world.add_tenant("a", annotations={COUNT_ANNOTATION: "2"})
    world.annotate(Tenant, "a", {COUNT_ANNOTATION: "many"})
    assert COUNT_ANNOTATION in world.reaches(Tenant, "a", "InvalidSpec").message
    assert len(names_in(api, NODE)) == 2


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ("nodes", "5001"),
        ("nodes", "-1"),
        ("resources", "cpu"),
        ("resources", "memory=16GB"),
        ("labels", "a=b=c"),
        ("taints", "a=b"),
        ("zones", "a," * 101),
    ],
)
def test_bad_settings(setting, text):
    with pytest.raises(BadInput, match=f"^kubehangar.io/simulated-{setting}: "):
        SimulatedNodes.of({f"kubehangar.io/simulated-{setting}": text})


def test_a_node_with_a_finalizer_is_replaced_once_that_has_gone(world):
    api = world.add_tenant("a", annotations={COUNT_ANNOTATION: "2"})
    api.patch(NODE, "simulated-1", {"metadata": {"finalizers": ["example.com/hold"]}})
    world.annotate(Tenant, "a", {ZONES: "z"})
    world.wait(10)
    assert world.get(Tenant, "a").is_ready
    api.patch(NODE, "simulated-1", {"metadata": {"finalizers": []}})
    world.wait(70)
    assert [node["metadata"]["labels"][ZONE_LABEL] for node in api.all(NODE)] == ["z", "z"]
