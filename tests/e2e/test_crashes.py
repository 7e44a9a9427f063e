import json
import os
import shutil
import signal
from contextlib import closing

import psutil
import pytest

from hangar._embedded import lifecycle
from hangar._kube.objects import NAMESPACE
from hangar._support import ports
from hangar._support.address import Address
from hangar._support.home import Home

from harness import eventually
from harness.writer import Writer


def settled(hangar, roles):
    states = lifecycle.summary(Home(hangar.home), None)
    found = hangar.processes()
    return (
        bool(states)
        and all(state["rolledOut"] for state in states.values())
        and {role: len(pids) for role, pids in found.items()} == dict.fromkeys(roles, 1)
        and found
    )


def kill(*pids):
    # Frozen first, so that none can react to another's death.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, number)


@pytest.mark.timeout(600)
def test_killing_each_process_in_turn_and_then_all(fresh):
    fresh("create", "demo")
    fresh("up")
    roles = set(fresh.processes())
    assert len(roles) == 10
    with Writer(fresh.access("demo")) as writer:
        for role in sorted(roles):
            before = eventually(lambda: settled(fresh, roles))
            errors = len(writer.errors)
            kill(*before[role])
            eventually(lambda r=role, b=before: fresh.processes().get(r, b[r]) != b[r])
            after = eventually(lambda: settled(fresh, roles), 120)
            writer.wait_for_more()
            if role == "supervisor" or role.startswith(("system.hub", "system.manager")):
                assert len(writer.errors) == errors, role
                assert {r for r in roles if after[r] != before[r]} == {role}

        kill(*(pid for (pid,) in eventually(lambda: settled(fresh, roles)).values()))
        eventually(lambda: not fresh.processes())
        fresh("up")
        assert settled(fresh, roles)
        writer.wait_for_more()
    print(f"{len(writer.acknowledged)} writes")
    assert not writer.lost(fresh.client("demo"))
    fresh("down")
    assert not fresh.processes()


def test_down_and_up_bring_back_what_was_running(fresh):
    creations = [fresh.start("create", name) for name in ("running", "resting")]
    assert [(run.communicate(), run.returncode)[1] for run in creations] == [0, 0]
    fresh("stop", "resting")
    access, roles = fresh.access("running"), set(fresh.processes())
    fresh("down")
    assert not fresh.processes()
    assert "hangar up" in fresh("list", status=1).stderr

    # Meanwhile other programs take the hub's port and one of a replica's.
    hub_port = json.loads((fresh.home / "home.json").read_text())["ports"]["hub"]
    record = json.loads(
        (fresh.home / "workloads/tenant.default.running/0/record.json").read_text()
    )
    with closing(ports.bind(Address("127.0.0.1", record["ports"]["kube-apiserver"]))):
        with closing(ports.bind(Address("127.0.0.1", hub_port))):
            assert f"port {hub_port} of 127.0.0.1 is in use" in fresh("up", status=1).stderr
        fresh("up")
    assert len(fresh.processes()) == len(roles)
    assert fresh.access("running") == access
    assert fresh("kubectl", "running", "--", "get", "--raw=/readyz").stdout == "ok"
    states = [line.split()[2] for line in fresh("list").stdout.splitlines()[1:]]
    assert states == ["Stopped", "Ready"]


def test_down_without_a_supervisor(fresh):
    fresh("create", "demo")
    found = fresh.processes()
    kill(*found["supervisor"], *found["system.manager/0/python"])
    assert fresh.client("demo").list(NAMESPACE)["items"]
    fresh("down")
    assert not fresh.processes()


def test_a_manager_killed_again_and_again_during_a_create(fresh):
    fresh("up")
    fresh("create", "demo", "--no-wait")
    for progress in (
        lambda: fresh.tenant("demo")["metadata"].get("finalizers"),
        lambda: fresh.secret("demo-ca"),
        lambda: "tenant.default.demo/0/kube-scheduler" in fresh.processes(),
    ):
        eventually(progress)
        kill(*eventually(lambda: fresh.processes().get("system.manager/0/python")))
    ca = fresh.secret("demo-ca")
    fresh("create", "demo")
    assert fresh.secret("demo-ca") == ca
    assert len(fresh.keys("kubehangar.io/v1/tenants/")) == 1


def test_a_frozen_gateway_is_replaced(fresh):
    fresh("create", "demo")
    (gateway,) = fresh.processes()["system.gateway/0/python"]
    os.kill(gateway, signal.SIGSTOP)
    eventually(lambda: not psutil.pid_exists(gateway), 90)
    fresh("up")
    assert fresh.client("demo").list(NAMESPACE)["items"]


def test_deleting_the_home_ends_its_processes_even_if_another_takes_its_place(fresh):
    fresh("up")
    old = [psutil.Process(pid) for (pid,) in fresh.processes().values()]
    shutil.rmtree(fresh.home)
    fresh("create", "demo")
    assert not [p for p in old if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert {len(pids) for pids in fresh.processes().values()} == {1}
