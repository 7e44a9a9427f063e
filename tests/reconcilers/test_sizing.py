import pytest

from hangar._api.tenant import Tenant
from hangar._runtime.kubernetes import deployment

WORKLOAD = "tenant.default.a"
IDLE = {"cpu": "30m", "memory": "272Mi"}


@pytest.fixture
def world(world):
    world.runtime.freezer = None
    return world


def metrics(cpu_seconds, mebibytes):
    return (
        f"# HELP\nprocess_cpu_seconds_total {cpu_seconds}\n"
        f"process_resident_memory_bytes {mebibytes * 2**20:.12e}\n"
    ).encode()


def rendered(world, current=None):
    workload = world.runtime.applied[WORKLOAD]
    return deployment.with_requests(deployment.render("default/a", workload)[0], current, workload)


def requests(pods):
    return pods["spec"]["template"]["spec"]["containers"][0].get("resources", {}).get("requests")


@pytest.mark.parametrize(
    ("answer", "wanted"),
    [
        (metrics(120, 512), {"cpu": "200m", "memory": "512Mi"}),
        (metrics(1, 16), IDLE),
        (metrics(10**9, 2**20), {"cpu": "1", "memory": "4Gi"}),
        (metrics("NaN", 512), IDLE),
        (metrics("+Inf", 512), IDLE),
        (b"", IDLE),
    ],
)
def test_the_next_pods_request_what_was_measured_within_bounds(world, answer, wanted):
    world.add_tenant("a").texts["/metrics"] = answer
    running = rendered(world)
    world.wait(70)
    assert requests(rendered(world)) == wanted
    assert requests(running) == IDLE and rendered(world, running) == running
    running["spec"]["replicas"] = 0
    assert requests(rendered(world, running)) == wanted


def test_pods_without_requests_are_not_rolled_for_them(world):
    world.add_tenant("a")
    running, _ = deployment.render("default/a", world.runtime.applied[WORKLOAD])
    assert not requests(running) and rendered(world, running) == running


def test_a_small_change_writes_nothing_and_the_usage_outlasts_the_manager(world):
    (api := world.add_tenant("a")).texts["/metrics"] = metrics(1, 512)
    world.wait(70)
    before = world.get(Tenant, "a")
    api.texts["/metrics"] = metrics(2, 576)
    world.kill()
    world.wait(4000)
    assert world.get(Tenant, "a") == before
    api.texts["/metrics"] = metrics(2, 768)
    world.wait(4000)
    assert world.get(Tenant, "a").status.usage["kube-apiserver"].mebibytes == 768
