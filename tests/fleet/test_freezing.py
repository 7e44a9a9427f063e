import json
import os
import signal
import socket
import time
from contextlib import closing, suppress
from datetime import datetime
from urllib.parse import urlsplit

import psutil
import pytest

from hangar._kube.objects import CRON_JOB, DEPLOYMENT, JOB, LEASE, NAMESPACE, POD, dig

from harness import eventually, names, tenant_manifest
from harness.cluster import deployment, pod_spec
from harness.etcd import ExternalEtcd
from harness.fleet import Route
from harness.home import manager
from harness.killing import kill_manager, manager_of
from harness.objects import condition_of

STARTED = "deployment_controller.go"
FREEZING = {names.FREEZE_ANNOTATION: "1s"}


def states(hangar, name="t"):
    """Whether each of the tenant's processes is suspended, by its role and its ID."""
    found = {}
    for role, (pid, *_) in hangar.processes().items():
        if role.startswith(f"tenant.default.{name}/"):
            with suppress(psutil.NoSuchProcess):
                found[role, pid] = psutil.Process(pid).status() == psutil.STATUS_STOPPED
    return found


def until_frozen(hangar, name="t"):
    """Returns its processes."""

    def frozen():
        return set(found) if [*(found := states(hangar, name)).values()] == [True] * 3 else None

    return eventually(frozen)


def deploy(client, name):
    """Until the scheduler has said of each of its pods that there is no node."""

    def conditions():
        pods = client.items(POD, labelSelector=f"app={name}")
        return [bool(dig(pod, "status.conditions")) for pod in pods]

    client.create(DEPLOYMENT, deployment(name, replicas=3) | DEPLOYMENT.new(f"default/{name}"))
    eventually(lambda: conditions() == [True] * 3)


@pytest.fixture
def frozen(hangar):
    hangar.apply(tenant_manifest("t", 1, annotations=FREEZING))
    return until_frozen(hangar)


def test_any_client_thaws_it_and_a_tcp_probe_or_a_watch_changes_nothing(hangar, frozen):
    routes = [Route(hangar, "t"), Route(hangar, "t", "sni")]
    address = "127.0.0.1", urlsplit(routes[0].access.server).port
    assert 'hangar_tenant_frozen{tenant="default/t"} 1' in manager(hangar, "/metrics")
    with socket.create_connection(address) as plain:
        assert until_frozen(hangar) == frozen
        plain.sendall(b"GET / HTTP/1.0\r\n\r\n")
        assert b"HTTPS server" in plain.makefile("rb").read()
    for route in routes:
        assert until_frozen(hangar) == frozen
        assert route.who(login=route.access) == "kubernetes-admin"
    token, by_path = routes[0].token("visitor"), Route(hangar, "t", "path")
    until_frozen(hangar)
    assert by_path.who(token=token) == "system:serviceaccount:default:visitor"

    # Only a server that runs ends a watch on time.
    with closing(routes[0].connect(routes[0].access)) as connection:
        connection.request("GET", "/api/v1/secrets?watch=true&timeoutSeconds=6")
        assert connection.getresponse().read() == b""
    until_frozen(hangar)
    hangar("delete", "t", "--purge")
    assert not states(hangar)


def test_its_timers_fire_without_a_client(hangar, frozen):
    client, schema = hangar.client("t"), hangar.schema("t")
    job = {"template": {"spec": pod_spec(restartPolicy="Never")}}
    client.create(NAMESPACE, NAMESPACE.new("going"))
    ends = {"activeDeadlineSeconds": 12, "ttlSecondsAfterFinished": 8}
    client.create(JOB, JOB.new("kube-public/brief", spec=job | ends))
    spec = {"schedule": "@every 28s", "jobTemplate": {"spec": job}}
    made = client.create(CRON_JOB, CRON_JOB.new("default/often", spec=spec))
    client.delete(NAMESPACE, "going")

    eventually(lambda: not hangar.keys(f"/{schema}/namespaces/going"), 30)
    assert until_frozen(hangar) == frozen
    eventually(lambda: not hangar.keys(f"/{schema}/jobs/kube-public/"), 30)
    assert until_frozen(hangar) == frozen
    eventually(lambda: hangar.keys(f"/{schema}/jobs/default/"), 30)
    first, *_ = hangar.client("t").items(JOB, "default")
    began, ran = (
        datetime.fromisoformat(o["metadata"]["creationTimestamp"]) for o in (made, first)
    )
    assert 28 <= (ran - began).total_seconds() < 33


@pytest.mark.parametrize("role", ["supervisor", "system.gateway", "system.manager"])
def test_no_death_leaves_it_suspended(hangar, frozen, role):
    """With the manager held up, nobody replaces the supervisor or freezes the tenant again."""
    held = manager_of(hangar)
    (pid,) = (pids[0] for name, pids in hangar.processes().items() if name.startswith(role))
    held.suspend()
    try:
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(states(hangar).values()))
    finally:
        with suppress(psutil.NoSuchProcess):
            held.resume()
    assert until_frozen(hangar) == frozen


def test_a_new_supervisor_resumes_what_both_deaths_have_left(hangar, frozen):
    running = hangar.processes()
    doomed = [running["supervisor"][0], running["system.gateway/0/python"][0]]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            os.kill(pid, number)
    eventually(lambda: not any(states(hangar).values()))
    assert until_frozen(hangar) == frozen


def set_flags(hangar, **flags):
    changes = {"spec": {"controlPlane": {"deployment": {"extraArgs": flags}}}}
    hangar.hub.patch(names.TENANT, "default/t", changes)


def test_a_stuck_roll_leaves_the_work_to_the_old_controllers(hangar, frozen):
    set_flags(hangar, scheduler=["--nonsense"])
    assert "--nonsense" in hangar.until("t", "ComponentFailing")
    deploy(hangar.client("t"), "meanwhile")
    log = hangar.home / "logs/tenant.default.t/kube-controller-manager.1.log"
    eventually(lambda: log.read_text().count("failed to wait for apiserver") > 1, 300)
    assert STARTED not in log.read_text()
    assert STARTED in log.with_name("kube-controller-manager.0.log").read_text()
    assert "--nonsense" in hangar.until("t", "ComponentFailing")
    assert frozen <= states(hangar).keys()

    set_flags(hangar, scheduler=["--v=1"])
    hangar.until("t", "Ready")
    deploy(hangar.client("t"), "afterwards")
    assert until_frozen(hangar).isdisjoint(frozen)


def test_it_rolls_to_leader_election_and_back(hangar, frozen):
    for replicas in (2, 1):
        hangar("scale", "t", f"--replicas={replicas}")
        deploy(hangar.client("t"), f"with-{replicas}")
    until_frozen(hangar)
    hangar("scale", "t", "--simulated-nodes=1")
    assert "never idle" in condition_of(hangar.tenant("t"), "FullyApplied")["message"]


def test_the_lease_of_a_leader_that_has_gone_is_freed(hangar):
    """Its successor does not sit out the 15 seconds."""

    def holder():
        return dig(client.get(LEASE, "kube-system/kube-controller-manager"), "spec.holderIdentity")

    hangar("create", "t", "--replicas=2")
    client = hangar.client("t")
    leader = eventually(holder)
    hangar("stop", "t")
    hangar("start", "t")
    eventually(lambda: holder() not in (None, "", leader), 11)


def test_it_outlasts_compactions_and_a_restart_of_its_etcd(hangar, tmp_path):
    """HANGAR_TEST_FROZEN_SECONDS=3600 makes it an hour."""
    flags = "--watch-progress-notify-interval=5s", "--auto-compaction-retention=10s"
    (etcd := ExternalEtcd(hangar, tmp_path)).start(*flags)
    try:
        etcd.enable_auth()
        hangar.apply(etcd.manifest("restarting"))
        hangar.apply(tenant_manifest("t", 1, annotations=FREEZING, dataStore="restarting"))
        processes = until_frozen(hangar)
        for _ in range(2):
            end = time.monotonic() + float(os.environ.get("HANGAR_TEST_FROZEN_SECONDS", 30)) / 2
            while time.monotonic() < end:
                written = json.loads(etcd.ctl("put", "/neighbour", ".", "-wjson").stdout)
                etcd.ctl("compact", str(written["header"]["revision"]))
                until_frozen(hangar)
            etcd.stop()
            etcd.start(*flags)
        until_frozen(hangar)
        deploy(hangar.client("t"), "afterwards")
        assert states(hangar).keys() == processes
        assert "afterwards" in hangar("history", "t").stdout
    finally:
        hangar.drop("t")
        hangar.purge_retained()
        etcd.stop()
        hangar.hub.delete(names.DATASTORE, "restarting")


def test_the_managers_own_work_reaches_it(hangar, frozen, tmp_path):
    route = Route(hangar, "t")
    hangar("checkpoint", "t", "clean")
    route.kubectl("create", "secret", "generic", "word", "--from-literal=a=kite")
    for command in (
        ["backup", "t", "--to", tmp_path / "t.hangar"],
        ["encrypt", "t"],
        ["migrate", "t", "--to=other"],
        ["rotate", "t", "certificates"],
        ["restart", "t"],
    ):
        until_frozen(hangar)
        hangar(*command)
    until_frozen(hangar)
    assert "a2l0ZQ==" in Route(hangar, "t").kubectl("get", "secret", "word", "-oyaml")
    until_frozen(hangar)
    hangar("reset", "t", "clean")
    assert "word" not in Route(hangar, "t").kubectl("get", "secrets")
    kill_manager(hangar)
    until_frozen(hangar)
    hangar("stop", "t")
    assert not states(hangar)
