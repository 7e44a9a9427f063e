"""What a cluster of two nodes has without being asked: LoadBalancers, policies and metrics."""

import json
import os
import signal
import socket
from contextlib import contextmanager, suppress

import pytest

from hangar._kube.objects import API_SERVICE, DEPLOYMENT, INGRESS, NAMESPACE, POD, Kind, dig

from harness import eventually, sandbox
from harness.cluster import Cluster, deployment, fetch, pod, policy, service, serving
from harness.objects import is_true

FIRST, SECOND = "dev-worker", "dev-worker2"
GET_WEB = "curl -sf -m 1 web"
METRICS_SERVER = "kube-system/hangar-metrics-server"
FROM_FRIENDS = [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]


@pytest.fixture(scope="module")
def dev(hangar):
    cluster = Cluster.create(hangar, "dev", "--nodes=2", "--port=8080:80")
    cluster.apply(
        deployment(
            "web",
            serving("page"),
            SECOND,
            container={
                "readinessProbe": {
                    "tcpSocket": {"port": 80},
                    "periodSeconds": 1,
                    "failureThreshold": 1,
                }
            },
        ),
        service("web", {"port": 80}, type="LoadBalancer"),
        deployment("client", node=FIRST),
    )
    return cluster


@contextmanager
def applied(dev, *resources):
    dev.apply(*resources)
    yield
    dev.kubectl("delete", "-f", "-", input="\n---\n".join(map(json.dumps, resources)))


@contextmanager
def without_manager(hangar):
    (pid,) = hangar.processes()["system.manager/0/python"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def page(dev):
    return fetch(80, dev.load_balancer("default/web"))


def test_nothing_runs_until_it_is_used(dev):
    assert {dig(p, "metadata.labels.k8s-app") for p in dev.client.items(POD, "kube-system")} == {
        "kube-dns",
        "kube-proxy",
    }
    assert "hangar-policy" not in sandbox.run(
        "nsenter", f"--target={dev.processes(FIRST)[0].pid}", "--net", "nft", "list", "tables"
    )
    eventually(lambda: is_true(dev.client.get(API_SERVICE, "v1beta1.metrics.k8s.io"), "Available"))
    assert "NodeMetrics" in dev.kubectl("api-resources")
    dev.apply(NAMESPACE.new("brief"))
    dev.kubectl("delete", "namespace", "brief")
    assert not dev.client.get(DEPLOYMENT, METRICS_SERVER)


def test_a_selector_for_the_control_plane_node_schedules(dev):
    role = "node-role.kubernetes.io/control-plane"
    tolerations = [{"key": role, "operator": "Equal", "effect": "NoSchedule"}]
    with applied(dev, pod("pinned", nodeSelector={role: ""}, tolerations=tolerations)):
        assert dev.running("pinned")[0]["spec"]["nodeName"] == FIRST


def test_a_load_balancer_answers_this_machine_and_pods_by_tcp_and_udp(dev):
    assert eventually(lambda: page(dev)) == "page"
    assert dev.shell("client", f"curl -sf {dev.load_balancer('default/web')}") == "page"
    udp = service("echo", {"port": 7, "protocol": "UDP"}, type="LoadBalancer")
    with applied(dev, pod("echo", "socat UDP-RECVFROM:7,fork EXEC:cat"), udp):
        address = dev.load_balancer("default/echo")

        def echoes():
            with socket.socket(type=socket.SOCK_DGRAM) as caller, suppress(OSError):
                caller.settimeout(0.5)
                caller.sendto(b"hello", (address, 7))
                return caller.recv(10) == b"hello"

        eventually(echoes)
    eventually(lambda: address not in sandbox.run("ip", "route"))


def test_local_traffic_keeps_its_source_and_follows_its_pod(dev):
    tells = "echo 'echo $SOCAT_PEERADDR' > /tell; socat TCP-LISTEN:7,fork 'EXEC:sh /tell'"
    local = service("who", {"port": 7}, type="LoadBalancer", externalTrafficPolicy="Local")

    def source():
        with suppress(OSError):
            address = dev.load_balancer("default/who"), 7
            with socket.create_connection(address, 1) as caller:
                return caller.recv(64).decode().strip()

    with applied(dev, local):
        for node in (SECOND, FIRST):
            with applied(dev, pod("who", tells, node)):
                assert eventually(source) == dev.node_set()["status"]["subnet"][:-4] + "1"


def test_a_policy_keeps_out_this_machine_and_pods_but_not_the_kubelet(dev):
    eventually(lambda: dev.shell("client", GET_WEB))
    with applied(dev, policy("deny", "web")):
        eventually(lambda: not dev.shell("client", GET_WEB))
        assert not page(dev) and is_true(dev.pods("web")[0], "Ready")
        assert dev.shell("web", GET_WEB) == "page"
    assert eventually(lambda: page(dev)) == "page"


def test_a_new_pod_is_isolated_and_let_in_from_its_first_packet(dev):
    def first_answer(name):
        tries_once = (
            f"curl -sf -m 1 {dev.running('web')[0]['status']['podIP']}; echo end; sleep 9999"
        )
        with applied(dev, pod(name, tries_once, FIRST)):
            dev.running(name)
            return eventually(lambda: "end" in (said := dev.kubectl("logs", name)) and said)

    with applied(dev, policy("friends", "web", ingress=FROM_FRIENDS)):
        eventually(lambda: not dev.shell("client", GET_WEB))
        assert (first_answer("friend"), first_answer("stranger")) == ("page\nend\n", "end\n")
    with applied(dev, policy("confined", policyTypes=["Egress"])):
        eventually(lambda: not dev.shell("client", f"nc -w 1 {sandbox.OUTSIDE} 7 < /dev/null"))
        assert first_answer("friend") == "end\n"


def test_without_the_manager_rules_hold_and_only_pods_with_policies_wait(dev, hangar):
    elsewhere = pod("elsewhere")
    elsewhere["metadata"]["namespace"] = "kube-public"
    with applied(dev, policy("deny", "web")):
        eventually(lambda: not dev.shell("client", GET_WEB))
        with without_manager(hangar):
            dev.apply(pod("held"), elsewhere)
            eventually(lambda: is_true(dev.client.get(POD, "kube-public/elsewhere"), "Ready"))
            assert not is_true(dev.pods("held")[0], "Ready") and not dev.shell("client", GET_WEB)
        dev.running("held")
        hangar("stop", "dev")
        hangar("start", "dev")
        eventually(lambda: dev.shell("web", GET_WEB))
        assert not dev.shell("client", GET_WEB) and not page(dev)
    assert eventually(lambda: page(dev)) == "page"
    dev.kubectl("delete", "pods", "--all-namespaces", "--selector=app in (held,elsewhere)")


@pytest.mark.tools("metrics-server")
def test_the_first_top_starts_metrics_server_and_an_autoscaler_acts_on_it(dev):
    nodes = dev.kubectl("top", "nodes", "--no-headers")
    assert [line.split()[0] for line in nodes.splitlines()] == [FIRST, SECOND]
    eventually(lambda: "web-" in dev.attempt("top", "pods").stdout)
    (container,) = dev.client.get(DEPLOYMENT, METRICS_SERVER)["spec"]["template"]["spec"][
        "containers"
    ]
    assert "insecure" not in str(container["args"])
    small = {"resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": "50m"}}}
    with applied(dev, deployment("busy", "while :; do :; done", container=small)):
        dev.kubectl("autoscale", "deployment/busy", "--max=2")
        eventually(lambda: len(dev.pods("busy")) == 2, 120)


@pytest.mark.tools("traefik", "gateway-api")
def test_the_ingress_addon_serves_ingresses_of_both_classes_and_http_routes(dev, hangar):
    def ingress(name, **spec):
        backend = {"service": {"name": "web", "port": {"number": 80}}}
        paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
        rules = [{"host": f"{name}.test", "http": {"paths": paths}}]
        return INGRESS.new(f"default/{name}", spec={"rules": rules, **spec})

    group = "gateway.networking.k8s.io/v1"
    listeners = [{"name": "http", "protocol": "HTTP", "port": 80}]
    gateway = Kind(group, "Gateway", "gateways").new(
        "default/edge", spec={"gatewayClassName": "traefik", "listeners": listeners}
    )
    routed = {
        "hostnames": ["route.test"],
        "rules": [{"backendRefs": [{"name": "web", "port": 80}]}],
    }
    route = Kind(group, "HTTPRoute", "httproutes").new(
        "default/web", spec=routed | {"parentRefs": [{"name": "edge"}]}
    )
    hangar("scale", "dev", "--addon=ingress")
    address = dev.load_balancer("kube-system/hangar-ingress")
    with applied(
        dev, ingress("plain"), ingress("nginx", ingressClassName="nginx"), gateway, route
    ):
        for name in ("plain", "nginx", "route"):
            eventually(lambda name=name: fetch(80, address, Host=f"{name}.test") == "page")
        assert fetch(8080, Host="plain.test") == "page"
        eventually(lambda: address in dev.kubectl("get", "ingress/plain", "gateway/edge"))
        hangar("scale", "dev", "--addon=none")
        assert "hangar-" not in dev.kubectl("get", "deployments", "--all-namespaces")
        assert "route.test" in dev.kubectl("get", "httproutes")
