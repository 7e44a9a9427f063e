import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from urllib.parse import urlsplit

import pytest

from hangar._kube.objects import CRON_JOB, JOB, NODE, dig
from hangar._supervisor.sleep import WAKES_AT_ONCE

from harness import eventually, names, tenant_manifest
from harness.cluster import pod_spec
from harness.fleet import Route
from harness.killing import kill_manager
from harness.objects import condition_of


def processes(hangar, name="t"):
    return [role for role in hangar.processes() if role.startswith(f"tenant.default.{name}/")]


def journal(hangar):
    return hangar("logs", "--system", "supervisor").stdout


@pytest.fixture
def sleeper(hangar):
    """It tells how often the tenant t has woken."""
    before = journal(hangar).count("tenant.default.t: waking")
    hangar("create", "t", "--sleep-after=2s")
    hangar.until("t", "Asleep")
    return lambda: journal(hangar).count("tenant.default.t: waking") - before


def test_it_has_no_process_and_any_route_wakes_it_once(hangar, sleeper):
    spec = hangar.tenant("t")["metadata"]["generation"]
    assert not processes(hangar) and "Asleep" in hangar("list").stdout
    own = Route(hangar, "t")
    for greeting in (b"", b"GET /healthz HTTP/1.0\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", urlsplit(own.access.server).port)) as probe:
            probe.sendall(greeting)
    assert "Nothing is waiting" in hangar("diagnose", "t").stdout
    assert sleeper() == 0

    assert "kube-system" in own.kubectl("get", "namespaces")
    for wakes, via in enumerate(("sni", "path"), 2):
        route = Route(hangar, "t", via)
        hangar.until("t", "Asleep")
        assert not processes(hangar)
        with ThreadPoolExecutor(20) as callers:
            assert set(callers.map(lambda _, r=route: r.who(login=r.access), range(20))) == {
                "kubernetes-admin"
            }
        assert sleeper() == wakes
    assert hangar.tenant("t")["metadata"]["generation"] == spec

    hangar.until("t", "Asleep")
    hangar("stop", "t")
    assert route.ask("/version", route.access)[0] == 503
    assert subprocess.run(own.command("get", "--raw=/version"), capture_output=True).returncode
    assert sleeper() == 3 and not processes(hangar)


def test_a_watch_or_a_node_keeps_it_awake_and_probes_do_not(hangar, sleeper):
    hangar("create", "clock", "--sleep-after=4s")
    route, clock = Route(hangar, "t", "sni"), Route(hangar, "clock")

    def outlasts_the_clock():
        """That one has twice the patience, and is probed all the while."""

        def is_asleep():
            socket.create_connection(("127.0.0.1", urlsplit(clock.access.server).port)).close()
            return not processes(hangar, "clock")

        clock.ask("/version", clock.access)
        eventually(is_asleep)
        return len(processes(hangar)) == 3

    with closing(route.connect(route.access)) as connection:
        connection.request("GET", "/api/v1/namespaces?watch=true")
        watch = connection.getresponse()
        assert watch.readline() and outlasts_the_clock()
        hangar.client("t").create(NODE, NODE.new("elsewhere"))
        assert outlasts_the_clock()
        watch.close()
    assert outlasts_the_clock()
    kill_manager(hangar)
    assert outlasts_the_clock() and sleeper() == 1
    hangar.client("t").delete(NODE, "elsewhere")
    hangar.until("t", "Asleep")


def test_it_wakes_without_the_manager_and_a_few_at_a_time(hangar):
    sleepers = [f"s{number}" for number in range(min(WAKES_AT_ONCE, 4) + 1)]
    annotations = {names.SLEEP_ANNOTATION: "1s"}
    hangar.apply(*(tenant_manifest(name, 1, annotations=annotations) for name in sleepers))
    routes = [Route(hangar, name, "path") for name in sleepers]
    for name in sleepers:
        hangar.until(name, "Asleep")
    (manager,) = hangar.processes()["system.manager/0/python"]
    os.kill(manager, signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(len(routes)) as callers:
            assert {
                status for status, _ in callers.map(lambda r: r.ask("/version", r.access), routes)
            } == {200}
    finally:
        os.kill(manager, signal.SIGCONT)
    steps = re.findall(r"tenant.default.s\d: (waking|awake)", journal(hangar))
    waking = list(accumulate(1 if step == "waking" else -1 for step in steps))
    assert max(waking) == min(WAKES_AT_ONCE, len(sleepers))


def test_maintenance_reaches_it(hangar, sleeper, tmp_path):
    Route(hangar, "t", "path").kubectl(
        "create", "secret", "generic", "word", "--from-literal=a=kite"
    )
    hangar.until("t", "Asleep")
    hangar("backup", "t", "--to", tmp_path / "t.hangar")
    hangar("rotate", "t", "certificates")
    assert sleeper() == 1 and not processes(hangar)
    for command in (
        ["encrypt", "t"],
        ["migrate", "t", "--to=other"],
        ["rotate", "t", "ca"],
        ["rotate", "t", "ca", "--finish"],
    ):
        hangar(*command)
        hangar.until("t", "Asleep")
    assert dig(hangar.tenant("t"), "status.caRotation.phase") == "Complete"
    assert "a2l0ZQ==" in Route(hangar, "t", "path").kubectl("get", "secret", "word", "-oyaml")

    hangar.until("t", "Asleep")
    broken = {
        "spec": {"controlPlane": {"deployment": {"extraArgs": {"apiServer": ["--nonsense"]}}}}
    }
    hangar.hub.patch(names.TENANT, "default/t", broken)
    assert "--nonsense" in hangar.until("t", "ComponentFailing")


def test_it_can_be_told_to_stay_awake(hangar, sleeper):
    assert "1s or more" in hangar("scale", "t", "--sleep-after=0", status=2).stderr
    hangar.hub.patch(
        names.TENANT, "default/t", {"metadata": {"annotations": {names.SLEEP_ANNOTATION: "soon"}}}
    )
    hangar.until("t", "Ready")
    assert "a duration of 1s" in condition_of(hangar.tenant("t"), "FullyApplied")["message"]
    hangar("scale", "t", "--sleep-after=never")
    assert len(processes(hangar)) == 3 and sleeper() == 1


def test_it_wakes_for_a_cron_job_also_after_the_managers_death(hangar, sleeper):
    job = {"spec": {"template": {"spec": pod_spec(restartPolicy="Never")}}}
    spec = {"schedule": "@every 40s", "jobTemplate": job}
    hangar.client("t").create(CRON_JOB, CRON_JOB.new("default/often", spec=spec))
    due = eventually(lambda: dig(hangar.tenant("t"), "status.cronJobs.nextScheduleTime"))
    hangar.until("t", "Asleep")
    wakes = sleeper()
    kill_manager(hangar)
    eventually(lambda: dig(hangar.tenant("t"), "status.cronJobs.nextScheduleTime") > due, 90)
    hangar.until("t", "Asleep")
    assert sleeper() == wakes + 1 and hangar.keys(f"/{hangar.schema('t')}/{JOB.plural}/default/")
