"""One cluster of three replicas and two nodes, used as people use theirs."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

import psutil
import pytest

from hangar._kube.objects import SECRET, VOLUME, dig

from harness import eventually, sandbox
from harness.cluster import (
    IMAGE,
    Cluster,
    claim,
    deployment,
    fetch,
    helpers,
    image_archive,
    mounting,
    pod,
    service,
    serving,
)
from harness.fleet import Route
from harness.objects import is_true

FIRST, SECOND, THIRD = "dev-worker", "dev-worker2", "dev-worker3"
GET_WEB = "curl -sf -m 2 http://web.default.svc.cluster.local"


@pytest.fixture(scope="module")
def dev(hangar):
    flags = ["--replicas=3", "--nodes=2", "--port=8080:30080", "--registry=localhost:5001"]
    cluster = Cluster.create(hangar, "dev", *flags)
    cluster.apply(
        claim("data"),
        deployment("web", serving("from-the-second"), SECOND, **mounting("data")),
        service("web", {"port": 80, "nodePort": 30080}, type="NodePort"),
        deployment("client", node=FIRST),
    )
    return cluster


def works(dev):
    eventually(lambda: dev.shell("client", GET_WEB) == "from-the-second")
    eventually(lambda: fetch(8080) == "from-the-second")


def test_a_pod_and_the_host_reach_a_service_on_the_other_node(dev):
    works(dev)
    (web,) = dev.running("web")
    assert dev.shell("client", f"curl -sf {web['status']['podIP']}") == "from-the-second"
    for node in dev.node_set()["status"]["nodes"]:
        assert eventually(lambda node=node: fetch(30080, node["address"])) == "from-the-second"


def test_commands_show_the_nodes(dev, hangar):
    assert re.search(r"dev .* Ready +3/3 +2/2 +127\.0\.0\.1:", hangar("list").stdout)
    assert re.search(
        rf"{FIRST} +Ready .* 127.0.0.1:8080->30080/TCP", hangar("describe", "dev").stdout
    )
    assert "Successfully registered node" not in hangar("logs", "dev", "containerd").stdout
    assert "Started kubelet" in hangar("logs", "dev", "kubelet").stdout


def test_nodes_joined_with_a_token_that_is_gone(dev):
    requests = json.loads(dev.kubectl("get", "csr", "-o", "json"))["items"]
    users = sorted(request["spec"]["username"].rpartition(":")[0] for request in requests)
    assert users == ["system:bootstrap"] * 2 + ["system:node"] * 2, "to join, and to serve"
    assert dev.client.list(SECRET, "kube-system")["items"] == []


def test_logs_and_port_forward(dev):
    dev.running("web")
    eventually(lambda: dev.kubectl("logs", "deployment/web") == "started\n")
    with sandbox.daemon(
        *dev.command,
        "port-forward",
        "service/web",
        "8081:80",
        log=dev.hangar.directory / "forward.log",
    ):
        assert eventually(lambda: fetch(8081)) == "from-the-second"


def test_a_pod_reaches_its_api_server(dev):
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    script = (
        f'curl -sSf --cacert {account}/ca.crt -H "Authorization: Bearer $(cat {account}/token)" '
    )
    assert "APIVersions" in dev.shell("client", script + "https://kubernetes.default/api")


def test_a_memory_limit_holds(dev):
    limit = {"resources": {"limits": {"memory": "32Mi"}}}
    dev.apply(
        pod(
            "greedy",
            "exec dd if=/dev/zero of=/dev/null bs=200M",
            container=limit,
            restartPolicy="Never",
        )
    )
    path = "state.terminated.reason"
    ended = eventually(
        lambda: [
            dig(c, path)
            for c in dig(dev.pods("greedy")[0], "status.containerStatuses", [])
            if dig(c, path)
        ]
    )
    assert ended == ["OOMKilled"]
    dev.kubectl("delete", "pod", "greedy")


def test_pods_reach_the_outside_by_name_and_it_cannot_come_in(dev, outside):
    assert dev.shell("client", f"nc {sandbox.OUTSIDE_NAME} 7 < /dev/null") == sandbox.UPLINK
    status = dev.node_set()["status"]
    sandbox.run(*outside, "ip", "route", "add", status["subnet"], "via", sandbox.UPLINK)
    api_port = dev.client.server.rpartition(":")[2]
    try:
        for target in (
            f"{status['nodes'][0]['address']}:10250",
            f"{status['subnet'][:-4]}1:{api_port}",
        ):
            assert sandbox.accepts(target.split(":")[0], int(target.split(":")[1]))
            probe = subprocess.run(
                [*outside, "socat", "/dev/null", f"TCP:{target},connect-timeout=1"],
                capture_output=True,
            )
            assert probe.returncode, target
    finally:
        sandbox.run(*outside, "ip", "route", "delete", status["subnet"])


def test_pods_reach_only_the_lent_ports_of_the_hosts_loopback(dev):
    here = dev.node_set()["status"]["subnet"][:-4] + "1"
    assert dev.shell("client", f"curl -sf {here}:5001/v2/") == "{}"
    assert dev.shell("client", f"nc -w 1 {here} 3128 < /dev/null") is None


def test_an_image_is_pulled_from_a_registry_on_localhost(dev):
    name = "localhost:5001/pulled:1"
    # Not the loaded image, which a kubelet from 1.35 on would then pull under every name.
    source = f"docker-archive:{image_archive(name, 'true')}"
    sandbox.run("skopeo", "copy", "--dest-tls-verify=false", source, f"docker://{name}")
    dev.apply(pod("pulled", image=name))
    assert dev.shell("pulled", "echo here") == "here"
    assert "localhost:5001" in dev.kubectl(
        "get", "-n", "kube-public", "cm", "local-registry-hosting", "-o", "yaml"
    )
    dev.kubectl("delete", "pod", "pulled")


def test_a_volume_is_writable_by_anybody_and_goes_with_its_claim(dev):
    dev.apply(
        claim("brief"), pod("writer", securityContext={"runAsUser": 1234}, **mounting("brief"))
    )
    assert dev.shell("writer", "echo a > /data/brief-file && cat /data/brief-file") == "a"
    search = ("find", "/var/lib/hangar", "-name", "brief-file")
    assert sandbox.run(*search)
    dev.kubectl("delete", "pod/writer", "pvc/brief")
    eventually(lambda: len(dev.client.list(VOLUME)["items"]) == 1)
    assert not sandbox.run(*search)


def test_ports_change_on_a_live_cluster(dev, hangar):
    boots = dev.boots()
    echo = "socat UDP-RECVFROM:7,fork EXEC:cat"
    udp = {"port": 7, "nodePort": 30007, "protocol": "UDP"}
    dev.apply(pod("echo", echo), service("echo", udp, type="NodePort"))
    hangar("create", "dev", "--port=80:30080", "--port=7007:30007/udp")
    assert (eventually(lambda: fetch(80)), fetch(8080)) == ("from-the-second", None)

    def echoes():
        with socket.socket(type=socket.SOCK_DGRAM) as caller, suppress(OSError):
            caller.settimeout(0.5)
            caller.sendto(b"hello", ("127.0.0.1", 7007))
            return caller.recv(10) == b"hello"

    eventually(echoes)
    failure = hangar("scale", "dev", "--port=3128:30080", status=1).stderr
    assert "Cannot map 127.0.0.1:3128 (TCP): address already in use" in failure
    hangar("scale", "dev", "--port=8080:30080")
    works(dev)
    assert dev.boots() == boots
    dev.kubectl("delete", "pod/echo", "service/echo")


def test_a_firewall_that_drops_everything_is_opened_and_left_as_it_was(dev, hangar):
    """As Docker and ufw set it up."""
    sandbox.run("iptables", "-A", "INPUT", "-i", "lo", "-j", "ACCEPT")
    sandbox.run(
        "iptables", "-A", "INPUT", "-m", "conntrack", "--ctstate", "ESTABLISHED", "-j", "ACCEPT"
    )
    for chain in ("INPUT", "FORWARD"):
        sandbox.run("iptables", "-P", chain, "DROP")
    try:
        before = sandbox.run("iptables", "-S")
        eventually(lambda: dev.shell("client", f"nc -w 2 {sandbox.OUTSIDE_NAME} 7 < /dev/null"))
        hangar("stop", "dev")
        assert sandbox.run("iptables", "-S") == re.sub(".*hangar-.*\n", "", before)
        hangar("start", "dev")
        works(dev)
    finally:
        sandbox.run("nft", "delete", "table", "ip", "filter")


def test_nodes_stay_ready_when_an_api_server_is_killed(dev, hangar):
    def renewals():
        leases = json.loads(dev.kubectl("get", "leases", "-n", "kube-node-lease", "-o", "json"))
        return {lease["spec"]["renewTime"] for lease in leases["items"]}

    def transitions():
        nodes = dev.nodes().values()
        return [c["lastTransitionTime"] for node in nodes for c in node["status"]["conditions"]]

    before = transitions()
    (pid,) = hangar.processes()["tenant.default.dev/0/kube-apiserver"]
    os.kill(pid, signal.SIGKILL)
    at_the_kill = renewals()
    eventually(lambda: not renewals() & at_the_kill)
    assert all(is_true(node, "Ready") for node in dev.nodes().values())
    assert transitions() == before
    works(dev)


@pytest.mark.parametrize("node", [FIRST, SECOND])
def test_a_killed_node_comes_back(dev, node):
    before, addresses = dev.boots(), dev.addresses()
    for process in dev.processes(node):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: dev.boots()[node] != before[node])
    works(dev)
    assert dev.addresses() == addresses
    assert len(set(dev.boots().values()) - set(before.values())) == 1


@pytest.mark.parametrize("program", ["kubelet", "containerd"])
def test_pods_outlive_a_killed_program(dev, program):
    def pids(name):
        return {process.pid for process in dev.processes(SECOND) if process.info["name"] == name}

    works(dev)
    servers, (pid,) = pids("httpd"), pids(program)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pids(program) - {pid})
    eventually(lambda: dev.shell("web", "echo here"))
    assert servers & pids("httpd")


def test_nodes_outlive_the_helper_and_the_next_one_adopts_them(dev, hangar):
    boots, (helper,) = dev.boots(), helpers(hangar)
    helper.kill()
    works(dev)
    eventually(lambda: helpers(hangar) and helpers(hangar) != [helper])
    hangar("start", "dev")
    assert dev.boots() == boots


@pytest.mark.parametrize(
    ("stop", "start"), [(["stop", "dev"], ["start", "dev"]), (["down"], ["up"])]
)
def test_workloads_volumes_and_addresses_outlast_a_stop(dev, hangar, stop, start):
    eventually(lambda: dev.shell("web", f"echo {stop[0]} > /data/file; echo done"))
    names, addresses = [p["metadata"]["uid"] for p in dev.running("web")], dev.addresses()
    processes = dev.processes(FIRST) + dev.processes(SECOND)
    hangar(*stop)
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
    assert "hangar" not in sandbox.run("ip", "link") + sandbox.run("nft", "list", "ruleset")
    assert "Warning" not in hangar(*start).stderr
    assert all(dev.processes(node) for node in (FIRST, SECOND))
    works(dev)
    assert dev.shell("web", "cat /data/file") == stop[0]
    assert [p["metadata"]["uid"] for p in dev.running("web")] == names
    assert dev.addresses() == addresses


def test_a_later_node_has_the_images_and_is_drained_before_it_goes(dev, hangar):
    boots = dev.boots()
    hangar("scale", "dev", "--nodes=3")
    preferred = {
        "matchExpressions": [
            {"key": "kubernetes.io/hostname", "operator": "In", "values": [THIRD]}
        ]
    }
    affinity = {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": preferred}
            ]
        }
    }
    dev.apply(deployment("roaming", image=IMAGE, affinity=affinity))
    assert dev.running("roaming")[0]["spec"]["nodeName"] == THIRD
    assert eventually(lambda: dev.shell("roaming", GET_WEB)) == "from-the-second"

    dev.kubectl("create", "pdb", "roaming", "--selector=app=roaming", "--min-available=1")
    held = hangar("scale", "dev", "--nodes=2", "--timeout=4s", status=3).stderr
    assert f"Draining {THIRD}: pod default/roaming" in held
    assert "disruption budget" in held
    dev.kubectl("delete", "pdb", "roaming")
    hangar("scale", "dev", "--nodes=2")
    assert dev.boots() == boots
    assert dev.running("roaming")[0]["spec"]["nodeName"] != THIRD
    assert not dev.processes(THIRD)
    assert THIRD not in sandbox.run("find", "/var/lib/hangar", "-maxdepth", "5")


def test_a_node_that_holds_a_volume_is_not_removed(dev, hangar):
    failure = hangar("scale", "dev", "--nodes=1", status=1).stderr
    assert f"Removing {SECOND} would erase PersistentVolumeClaim default/data" in failure
    hangar("scale", "dev", "--nodes=2")
    works(dev)


def test_diagnose_follows_deployments_to_a_crash_and_to_a_missing_secret(dev, hangar, tmp_path):
    word = {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "word", "key": "w"}}}
    dev.apply(
        SECRET.new("default/word", stringData={"w": "open-sesame"}),
        deployment("crashing", "echo cannot log in with $WORD; exit 3", container={"env": [word]}),
        deployment("lacking", container={"envFrom": [{"secretRef": {"name": "absent"}}]}),
    )
    for app, path in (("crashing", "lastState.terminated"), ("lacking", "state.waiting.message")):
        goal = f"--for=jsonpath=.status.containerStatuses[0].{path}"
        hangar("wait", "--tenant=dev", "pods", f"-lapp={app}", goal)
    text = hangar("diagnose", "dev", "--out", tmp_path).stdout
    dev.kubectl("delete", "deployment", "crashing", "lacking")
    assert text.startswith("Root cause in tenant default/dev: Secret default/absent: It does not")
    assert re.search("Pod default/crashing-.*exited with status 3", text)
    assert "| cannot log in with [removed]" in text
    (log,) = tmp_path.glob("logs/tenant.default.dev/pods/default/crashing-*/*[!s].log")
    assert log.read_text() == "cannot log in with [removed]\n"
    assert list(tmp_path.glob("logs/tenant.default.dev/kubelet.*.log"))


@pytest.mark.parametrize("via", ["sni", "path"])
def test_streams_pass_the_gateway_by_websocket_and_by_spdy(dev, hangar, via):
    route, spdy = Route(hangar, "dev", via), {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false"}
    works(dev)
    for old in ({}, spdy | {"KUBECTL_PORT_FORWARD_WEBSOCKETS": "false"}):
        settings = {"env": hangar.env | old, "text": True, "stdout": subprocess.PIPE}
        command, text = (
            route.command("exec", "-i", "deployment/client", "--", "cat"),
            "kite\n" * 200_000,
        )
        assert subprocess.run(command, input=text, check=True, **settings).stdout == text
        with subprocess.Popen(
            route.command("port-forward", "service/web", ":80"), **settings
        ) as tunnel:
            try:
                port = int(re.search(r":(\d+) ->", tunnel.stdout.readline())[1])
                assert fetch(port) == "from-the-second"
            finally:
                tunnel.terminate()


def test_mcp_reads_a_pods_log(dev, hangar):
    dev.apply(pod("talker", "echo one; echo two; sleep 9999"))
    route = Route(hangar, "dev", "path")
    eventually(
        lambda: route.call("logs", {"pod": "talker", "lines": 1}, login=route.access) == "two\n"
    )
    dev.kubectl("delete", "pod", "talker")
