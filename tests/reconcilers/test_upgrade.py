from hangar._api.tenant import Tenant
from hangar._features.upgrade.resource import Upgrade
from hangar._kube.objects import NODE


def version(world):
    return world.get(Tenant, "a").version


def failing_on(bad):
    def failure_of(workload):
        return "unknown flag" if workload.template.components[0].tool.version == bad else None

    return failure_of


def test_it_stops_at_a_version_that_does_not_start_and_yields_to_whoever_goes_back(world):
    world.add_tenant("a")
    world.runtime.failure_of = failing_on("1.36.8")
    world.create(Upgrade, "u", tenant="a", version="1.37.3")
    assert "unknown flag" in world.until(
        lambda: (u := world.get(Upgrade, "u")).stall and u.message
    )
    world.wait(600)
    assert version(world) == "1.36.8"
    world.change(Tenant, "a", kubernetes={"version": "v1.35.12"})
    world.reaches(Upgrade, "u", "Superseded")
    world.reaches(Tenant, "a")
    assert version(world) == "1.35.12"


def test_a_joined_node_that_would_be_too_old_stops_it_unless_it_is_forced(world):
    api = world.add_tenant("a")
    for name, kubelet in (("behind", "v1.33.1"), ("recent", "v1.34.0")):
        api.create(NODE, NODE.new(name, status={"nodeInfo": {"kubeletVersion": kubelet}}))
    world.create(Upgrade, "u", tenant="a", version="1.37.3")
    assert "kubelets of behind are too old" in world.reaches(Upgrade, "u", "InUse").message
    world.create(Upgrade, "dry", tenant="a", version="1.37.3", dryRun=True)
    assert world.reaches(Upgrade, "dry").status.outdated_nodes == ["behind"]
    assert version(world) == "1.34.3"
    world.create(Upgrade, "forced", tenant="a", version="1.37.3", force=True)
    world.reaches(Upgrade, "forced")
    assert version(world) == "1.37.3"


def test_a_sleeping_tenant_wakes_for_it_and_sleeps_again(world):
    world.add_tenant("a")
    world.annotate(Tenant, "a", {"kubehangar.io/sleep-after": "1m"})
    world.reaches(Tenant, "a", "Asleep")
    world.create(Upgrade, "u", tenant="a", version="1.36.8")
    world.reaches(Upgrade, "u")
    assert world.reaches(Tenant, "a", "Asleep").installed_version == "1.36.8"
