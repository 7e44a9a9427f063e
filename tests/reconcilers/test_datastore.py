from hangar._api.datastore import UNISOLATED_ANNOTATION, DataStore
from hangar._api.tenant import SELECTOR_ANNOTATION, Tenant
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.retention.resource import RetainedTenant
from hangar._storage.base import Leak


def test_an_outage_stalls_its_tenants_and_stops_none(world):
    world.add_tenant("a")
    world.datastore.is_down = True
    world.reaches(DataStore, "default", "DataStoreUnreachable")
    world.reaches(Tenant, "a", "DataStoreUnreachable")
    assert world.runtime.running
    world.datastore.is_down = False
    world.reaches(Tenant, "a")


def test_one_that_cannot_isolate_takes_a_second_tenant_only_on_its_owners_word(world):
    world.datastore.leaks = [Leak("AuthDisabled", "Authentication is off.")]
    world.add_tenant("a")
    world.add_tenant("b", "DataStoreNotIsolated")
    world.annotate(DataStore, "default", {UNISOLATED_ANNOTATION: "true"})
    world.reaches(Tenant, "b")


def test_tenants_are_spread_over_those_that_their_selector_matches(world):
    for name in ("one", "two"):
        world.add_datastore(name, {"labels": {"tier": "gold"}})
        world.reaches(DataStore, name)
    for name in "abcd":
        world.add_tenant(name, "Stopped", 0, annotations={SELECTOR_ANNOTATION: "tier=gold"})
    assert [len(store.accounts) for store in world.datastores.values()] == [0, 2, 2]


def test_its_deletion_waits_for_tenants_and_for_retained_data(world):
    world.add_tenant("a")
    world.delete(DataStore, "default", wait=False)
    world.delete(Tenant, "a")
    world.wait(60)
    assert world.get(DataStore, "default").status.retained_tenants == 1
    world.delete(RetainedTenant, world.all(RetainedTenant)[0].name)
    world.until(lambda: not world.get(DataStore, "default"))


def test_plain_text_beyond_loopback_takes_no_tenant(world):
    world.datastores["db.test:2379"] = world.datastore
    world.change(DataStore, "default", endpoints=["db.test:2379"])
    assert world.reaches(DataStore, "default").condition("Isolated").reason == "PlainText"
    world.add_tenant("a", "PlainText", dataStore="default")


def test_a_datastore_that_an_etcd_cluster_is_making_is_no_reason_to_stall(world):
    world.add_tenant("a", "DataStoreMissing", dataStore="c")
    world.members.on_start = lambda _: None  # So its first member never answers.
    world.create(EtcdCluster, "c", version="3.6.17", dataStore={})
    assert not world.reaches(Tenant, "a", "DataStorePending").stall
