import time
from datetime import timedelta

import pytest

from hangar._api.tenant import (
    FREEZE_ANNOTATION,
    FULLY_APPLIED,
    PAUSE_ANNOTATION,
    SLEEP_ANNOTATION,
    Tenant,
)
from hangar._kube.objects import AUTOSCALER, CONFIG_MAP, CRON_JOB, JOB, NAMESPACE, NODE
from hangar._support import clock

WORKLOAD = "tenant.default.a"


def is_frozen(world):
    return WORKLOAD in world.runtime.freezer.frozen


def write(world, key="configmaps/default/a", value=b"{}"):
    """The fake API server keeps only Secrets in its datastore."""
    datastore, prefix = world.api_of("a")._place
    datastore.put(f"{prefix}/{key}".encode(), value)


def seconds_running(world, seconds):
    return sum(world.wait(1) or not is_frozen(world) for _ in range(seconds))


def elections(world):
    components = world.runtime.applied[WORKLOAD].template.components
    return [arg for one in components for arg in one.args if arg.startswith("--leader-elect=")]


@pytest.fixture
def api(world):
    api = world.add_tenant("a")
    world.until(lambda: is_frozen(world), 10)
    return api


def test_it_runs_ever_more_rarely_and_writes_nothing_to_the_hub(world, api):
    assert elections(world) == ["--leader-elect=false"] * 2
    world.wait(700)
    version, freezes = (
        world.get(Tenant, "a").metadata.resource_version,
        world.runtime.freezer.freezes,
    )
    assert freezes >= 4  # After 5, 40, 160 and 640 seconds.
    world.wait(3000)
    assert is_frozen(world) and world.runtime.freezer.freezes == freezes + 1
    assert world.get(Tenant, "a").metadata.resource_version == version


def test_clients_and_writes_keep_it_running_and_heartbeats_do_not(world, api):
    write(world, "leases/kube-system/apiserver-abc")
    write(world, "servicecidrs/kubernetes")
    assert seconds_running(world, 10) == 0
    for _ in range(10):
        write(world)
        assert seconds_running(world, 4) == 4
    world.until(lambda: is_frozen(world), 3)

    world.runtime.freezer.clients.add(WORKLOAD)
    world.runtime.freezer.use(WORKLOAD)
    assert seconds_running(world, 100) == 100
    world.runtime.freezer.clients.clear()
    world.until(lambda: is_frozen(world), 11)


@pytest.mark.parametrize(
    ("kind", "key", "metadata"),
    [
        (NODE, "elsewhere", {}),
        (AUTOSCALER, "default/web", {}),
        (NAMESPACE, "going", {"finalizers": ["example.com/slow"]}),
    ],
)
def test_standing_work_keeps_it_running_until_that_has_gone(world, api, kind, key, metadata):
    api.create(kind, kind.new(key, metadata))
    if metadata:
        api.delete(kind, key)
    write(world)
    assert seconds_running(world, 200) == 200
    if metadata:
        api.patch(kind, key, {"metadata": {"finalizers": []}})
    else:
        api.delete(kind, key)
    write(world)
    world.until(lambda: is_frozen(world), 11)


@pytest.mark.parametrize("timer", ["schedule", "deadline", "ttl"])
def test_it_runs_when_a_timer_is_due_and_not_long_before(world, api, timer):
    began, now = time.monotonic(), clock.timestamp(clock.now())
    done = [{"type": "Complete", "status": "True", "lastTransitionTime": now}]
    kind, spec, status = {
        "schedule": (CRON_JOB, {"schedule": "@every 400s"}, {}),
        "deadline": (JOB, {"activeDeadlineSeconds": 400}, {"startTime": now}),
        "ttl": (JOB, {"ttlSecondsAfterFinished": 400}, {"conditions": done}),
    }[timer]
    api.create(kind, kind.new("default/job", spec=spec))
    api.patch(kind, "default/job", {"status": status})
    write(world)
    world.wait(began + 390 - time.monotonic())
    assert is_frozen(world)
    world.wait(9)
    assert seconds_running(world, 30) == 30


def test_a_deadline_beyond_any_date_is_no_trouble(world, api):
    api.create(JOB, JOB.new("default/job", spec={"activeDeadlineSeconds": 2**63 - 1}))
    started = {"startTime": clock.timestamp(clock.now() - timedelta(days=1))}
    api.patch(JOB, "default/job", {"status": started})
    write(world)
    world.wait(11)
    assert is_frozen(world)


def test_what_was_deleted_just_before_a_freeze_is_still_repaired(world, api):
    world.wait(200)
    api.delete(CONFIG_MAP, "kube-public/cluster-info")
    write(world)
    world.until(lambda: api.get(CONFIG_MAP, "kube-public/cluster-info"), 61)


def test_it_goes_on_to_sleep_and_a_pause_thaws_it(world, api):
    world.annotate(Tenant, "a", {PAUSE_ANNOTATION: "true"})
    assert seconds_running(world, 60) == 60
    world.annotate(Tenant, "a", {PAUSE_ANNOTATION: None, SLEEP_ANNOTATION: "30s"})
    world.reaches(Tenant, "a", "Asleep")
    assert not is_frozen(world)


@pytest.mark.parametrize(
    ("asked", "fields", "cause"),
    [
        ("5s", {"replicas": 2}, "would lose its lease"),
        (
            "5s",
            {"deployment": {"extraArgs": {"scheduler": ["--leader-elect=true"]}}},
            "would lose its lease",
        ),
    ],
)
def test_one_that_cannot_freeze_says_why_and_keeps_its_elections(world, asked, fields, cause):
    world.add_tenant("a", annotations={FREEZE_ANNOTATION: asked}, **fields)
    assert cause in world.get(Tenant, "a").condition(FULLY_APPLIED).message
    assert elections(world) == ["--leader-elect=true"] * 2
    assert seconds_running(world, 60) == 60


def test_by_default_one_that_cannot_freeze_has_nothing_to_report(world):
    world.add_tenant("a", replicas=2)
    assert world.get(Tenant, "a").is_true(FULLY_APPLIED)
    assert seconds_running(world, 60) == 60


@pytest.mark.parametrize(
    ("asked", "is_valid"), [("never", True), ("Never", True), ("soon", False)]
)
def test_it_can_be_kept_running_without_a_roll(world, api, asked, is_valid):
    revision = world.runtime.status(WORKLOAD).revision
    world.annotate(Tenant, "a", {FREEZE_ANNOTATION: asked})
    assert seconds_running(world, 60) == 60
    assert world.get(Tenant, "a").is_true(FULLY_APPLIED) == is_valid
    assert world.runtime.status(WORKLOAD).revision == revision
    world.annotate(Tenant, "a", {FREEZE_ANNOTATION: None})
    world.until(lambda: is_frozen(world), 11)
