"""Faults on demand, as met by kubectl over HTTP/2 and by Python clients over HTTP/1.1."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import kubernetes
import pytest
import websocket

from hangar import BadInput, HangarError, TimedOut
from hangar._client.faults import wire
from hangar._kube import kubeconfig, protobuf
from hangar._kube.blocking import BlockingClient
from hangar._kube.verbs import ApiError, Request, Unreachable
from hangar._support import tls

from harness import eventually

NOTES = "/api/v1/namespaces/default/configmaps"


@pytest.fixture
def cluster(hangar_clean_cluster):
    return hangar_clean_cluster


@pytest.fixture
def client(cluster):
    with cluster.client() as made:
        yield made


def note(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def official(client):
    return kubernetes.client.CoreV1Api(
        kubernetes.config.new_client_from_config(str(client.kubeconfig))
    )


@contextmanager
def kubectl_watching(hangar, client):
    """It has had the first event."""
    command = [hangar.tool("kubectl"), "get", "--raw", f"{NOTES}?watch=1", "-v=8"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, env=hangar.env | {"KUBECONFIG": str(client.kubeconfig)}, **pipes
    ) as watch:
        try:
            assert json.loads(watch.stdout.readline())["type"] == "ADDED"
            yield watch
        finally:
            watch.kill()


def test_a_status_hits_one_client_so_many_times(cluster):
    with cluster.faults(verb="create", resource="configmaps", status=409, count=2) as client:
        cluster.kubectl("create", "configmap", "admins")
        client.kubectl("create", "secret", "generic", "other")
        with pytest.raises(HangarError, match="Hangar has injected this 409"):
            client.kubectl("create", "configmap", "a")
        with pytest.raises(kubernetes.client.ApiException) as raised:
            official(client).create_namespaced_config_map("default", note("a"))
        assert json.loads(raised.value.body)["reason"] == "Conflict"
        client.kubectl("create", "configmap", "a")
    assert client.injected == ["create configmaps default: status 409"] * 2


def test_client_go_waits_out_a_429_and_a_delay_only_delays(client):
    for fault, seconds in ({"status": 429, "count": 1}, 1), ({"delay": 0.5}, 0.5):
        with client.faults(verb="list", resource="configmaps", **fault):
            began = time.monotonic()
            assert "kube-root-ca.crt" in client.kubectl("get", "configmaps")
            assert time.monotonic() - began >= seconds


def test_a_write_whose_answer_is_lost_is_applied(cluster, client):
    with client.faults(resource="configmaps", verb="create", answer="lost"):
        with pytest.raises(HangarError, match="stream error"):  # It speaks HTTP/2.
            client.kubectl("create", "configmap", "a")
        with pytest.raises(Unreachable):
            client._client.send(Request("POST", NOTES, json.dumps(note("b")).encode()))
    assert cluster.get("configmap/a") and cluster.get("configmap/b")


def test_an_open_watch_is_late_then_expired_or_cut(hangar, cluster, client):
    with kubectl_watching(hangar, client) as watch:
        with client.faults(resource="configmaps", watch="late", delay=0.7):
            began = time.monotonic()
            cluster.apply(note("late"))
            assert json.loads(watch.stdout.readline())["object"]["metadata"]["name"] == "late"
            assert time.monotonic() - began >= 0.7
        with client.faults(watch="expired"):
            event = json.loads(watch.stdout.readline())
        assert (event["type"], event["object"]["code"], watch.wait()) == ("ERROR", 410, 0)
    with kubectl_watching(hangar, client) as watch, client.faults(watch="cut"):
        assert watch.wait() == 1 and b"stream error" in watch.stderr.read()


def test_an_expired_protobuf_watch_reads_like_the_api_servers_own(cluster, client):
    def status_of_last(through, query):
        request = Request(
            "GET", f"{NOTES}?watch=1{query}", accept="application/vnd.kubernetes.protobuf"
        )
        with through._client._open(request) as response:
            rest = response.read()
        assert wire.whole_events(bytearray(rest + b"\0"), True) == rest
        while rest:
            end = 4 + int.from_bytes(rest[:4])
            event, rest = dict(protobuf._parsed(rest[4:end])), rest[end:]
        stored = dict(protobuf._parsed(event[2]))[1]
        fields = dict(protobuf._parsed(protobuf.field(stored, protobuf.OBJECT)))
        return event[1], protobuf.type_of(stored), [fields[number] for number in (2, 4, 6)]

    with client.faults(watch="expired"):
        assert status_of_last(client, "") == status_of_last(cluster, "&resourceVersion=1")


def test_a_restart_drops_everything_and_no_watch_resumes(hangar, cluster, client):
    version = cluster.apply(note("a"))[0]["metadata"]["resourceVersion"]
    with kubectl_watching(hangar, client) as watch, client.faults(restart=1):
        with pytest.raises(Unreachable):
            client.get("configmap/a")
        assert cluster.get("configmap/a") and watch.wait() == 1
    eventually(lambda: answers(client))
    resumed = client._client.lines(f"{NOTES}?watch=1&resourceVersion={version}")
    assert json.loads(next(resumed))["object"]["code"] == 410


def answers(client):
    try:
        return client.get("configmap/a")
    except Unreachable:
        return None


def test_large_bodies_pass_both_ways(client, tmp_path):
    (path := tmp_path / "large").write_text("x" * 900_000)
    for number in range(8):
        client.kubectl("create", "configmap", f"large-{number}", f"--from-file={path}")
    assert client.kubectl("get", "configmaps", "-o", "json").count("x" * 900_000) == 8
    assert len(official(client).list_namespaced_config_map("default").items) == 9


def test_a_websocket_passes(client):
    access = kubeconfig.load(client.kubeconfig)
    socket = websocket.create_connection(
        f"{access.server.replace('https', 'wss')}{NOTES}?watch=1",
        header={"Authorization": f"Bearer {access.token}"},
        sslopt={"context": tls.client_context(access.ca)},
    )
    assert "kube-root-ca.crt" in socket.recv()
    socket.close()


def test_only_who_has_the_kubeconfig_gets_through(cluster, client):
    stranger = BlockingClient(kubeconfig.load(client.kubeconfig)._replace(token="guess"), "test")
    with pytest.raises(ApiError) as raised:
        stranger.send(Request("GET", NOTES))
    assert raised.value.code == 401 and cluster.requests(resource="configmaps") == []
    client.close()
    with pytest.raises(Unreachable):
        client.find("configmaps")


def test_a_fault_that_nothing_meets_fails_the_test(cluster):
    with pytest.raises(HangarError, match="No request has met"), cluster.faults(status=500):
        cluster.find("configmaps")
    with pytest.raises(BadInput, match="exactly one of"), cluster.faults(verb="get"):
        pass


def test_a_client_that_meets_faults_has_not_settled(cluster, client):
    with client.faults(verb="create", status=429, count=3), ThreadPoolExecutor() as pool:
        retrying = pool.submit(client.kubectl, "create", "configmap", "at-last")
        eventually(lambda: client.injected)
        with pytest.raises(TimedOut, match="A client meets faults: create configmaps"):
            cluster.settle(timeout=0.3)
        cluster.settle()
        assert cluster.get("configmap/at-last") and retrying.result()
