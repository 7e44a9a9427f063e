import json
import os
import resource
import signal
import socket
from contextlib import ExitStack, closing, suppress
from datetime import timedelta
from urllib.parse import urlsplit

import kubernetes
import pytest

from hangar._features.tenant.credentials import authority_in
from hangar._gateway.limits import MAX_UNROUTED
from hangar._kube.objects import CONFIG_MAP
from hangar._pki.certificates import Identity
from hangar._support import ports

from harness import eventually, tenant_manifest
from harness.fleet import WHO_AM_I, Route

BOTH = pytest.mark.parametrize("via", ["sni", "path"])
FORGED = {"X-Remote-User": "root", "X-Remote-Group": "system:masters", "X-Remote-Extra-A": "b"}


def issue(hangar, tenant, *identity, **options):
    return authority_in(hangar.secret(f"{tenant}-ca")).issue(Identity(*identity), **options)


@BOTH
def test_kubectl_and_the_official_client_work(hangar, via):
    a, b = Route(hangar, "a", via), Route(hangar, "b", via)
    assert urlsplit(a.access.server).netloc == urlsplit(b.access.server).netloc
    told = json.loads(a.kubectl("auth", "whoami", "-ojson"))["status"]["userInfo"]
    assert told["username"] == "kubernetes-admin" and "kubeadm:cluster-admins" in told["groups"]
    assert "jane" in a.kubectl("auth", "whoami", "--as=jane")
    large = CONFIG_MAP.new(f"default/{via}", data={"x": "y" * 900_000})
    a.kubectl("apply", "--server-side", "-f-", input=json.dumps(large))
    assert via not in b.kubectl("get", "configmaps")

    with kubernetes.config.new_client_from_config(str(a.file)) as client:
        core = kubernetes.client.CoreV1Api(client)
        assert core.read_namespaced_config_map(via, "default").data == large["data"]
        # Without a version to start from, which an old etcd makes hard.
        events = kubernetes.watch.Watch().stream(
            core.list_namespaced_config_map, "default", field_selector=f"metadata.name={via}"
        )
        assert next(events)["type"] == "ADDED"
        core.delete_namespaced_config_map(via, "default")
        assert next(events)["type"] == "DELETED"
        events.close()


@BOTH
def test_one_tenants_credentials_and_forged_headers_gain_nothing_in_another(hangar, via):
    a, b = Route(hangar, "a", via), Route(hangar, "b", via)
    token, name = a.token(f"reader-{via}"), f"system:serviceaccount:default:reader-{via}"
    assert a.who(token=token, headers=FORGED) == name
    assert a.ask("/api/v1/secrets", token=token, headers=FORGED)[0] == 403
    jane = issue(hangar, "a", "jane", ("staff",))
    _, body = a.ask(WHO_AM_I, jane, headers=FORGED | {"Connection": "X-Remote-User"}, body="{}")
    told = json.loads(body)["status"]["userInfo"]
    assert (told["username"], told["groups"]) == ("jane", ["staff", "system:authenticated"])
    assert "a" not in told.get("extra", {})

    for credentials in ({"login": a.access}, {"token": token}):
        assert b.who(headers=FORGED, **credentials) == 401
    # By SNI it is the API server that answers, and that takes a stranger for anonymous.
    assert b.who(headers=FORGED) == {"path": 401, "sni": 403}[via]


def test_by_path_a_certificate_counts_only_as_the_tenant_would_count_it(hangar):
    a = Route(hangar, "a", "path")
    server = issue(hangar, "a", "kubernetes-admin", ("system:masters",), frozenset(["localhost"]))
    assert a.who(login=server) == 401
    assert a.who(login=issue(hangar, "a", "jane", ("system:masters ",))) == 401
    assert a.who(login=issue(hangar, "a", "jane\r\nX-Remote-Group: system:masters")) == 401
    assert a.who(login=issue(hangar, "a", "Jürgen")) == "Jürgen"

    brief = issue(hangar, "a", "jane", validity=timedelta(seconds=8))
    with closing(a.connect(brief)) as connection:

        def status(tenant):
            connection.request("GET", f"/clusters/default:{tenant}/version")
            (response := connection.getresponse()).read()
            return response.status

        assert status("a") == 200
        eventually(lambda: status("a") == 401)
    with closing(a.connect(a.access)) as connection:
        assert [status("a"), status("b")] == [200, 401]


def test_a_tenant_with_request_headers_of_its_own_takes_only_tokens_by_path(hangar):
    flags = {"extraArgs": {"apiServer": ["--requestheader-username-headers=X-User"]}}
    hangar.put(tenant_manifest("t", deployment=flags))
    route = Route(hangar, "t", "path")
    status, body = route.ask("/version", route.access, headers={"X-User": "root"})
    assert status == 401 and "request headers of its own" in body
    status, body = route.ask("/version", token="any")
    assert status == 503 and "is stopped" in body


@pytest.mark.parametrize(
    ("target", "status"),
    [
        *(
            (path, 403)
            for path in ("/clusters/default:nobody/api", "/clusters/*/api", "/clusters/a", "/api")
        ),
        ("/clusters/default:a/" + "x" * 400_000, 431),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_leads_to_no_tenant_is_refused(hangar, target, status):
    a = Route(hangar, "a", "path")
    with closing(a.connect(a.access)) as connection:
        connection.request("GET", target)
        response = connection.getresponse()
        assert (response.status, json.load(response)["code"]) == (status, status)


def test_silent_slow_and_unread_clients_starve_nobody(hangar):
    routes = Route(hangar, "a", "sni"), Route(hangar, "a", "path")
    address = urlsplit(routes[0].access.server)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    routes[0].kubectl(
        "create", "-f-", input=json.dumps(CONFIG_MAP.new("default/big", data={"x": "y" * 900_000}))
    )
    with ExitStack() as stack:
        for route in routes:
            hog = stack.enter_context(closing(route.connect(route.access)))
            path = urlsplit(route.access.server).path + "/api/v1/namespaces/default/configmaps/big"
            hog.sock.sendall(f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode() * 200)
        crowded = [
            stack.enter_context(socket.create_connection((address.hostname, address.port), 30))
            for _ in range(MAX_UNROUTED + 100)
        ]
        crowded[-1].sendall(b"\x16\x03\x01")
        assert [route.who(login=route.access) for route in routes] == ["kubernetes-admin"] * 2
        for stranger in (crowded[0], crowded[-1]):
            with suppress(ConnectionResetError):
                assert stranger.recv(1) == b""
    routes[0].kubectl("delete", "configmap", "big")


def test_by_path_a_roll_fails_no_request(hangar):
    a = Route(hangar, "a", "path")
    with (
        closing(a.connect(a.access)) as connection,
        hangar.start("rotate", "a", "certificates") as roll,
    ):
        count = 0
        while roll.poll() is None:
            note = json.dumps(CONFIG_MAP.new(f"kube-public/roll-{(count := count + 1)}"))
            path = "/clusters/default:a/api/v1/namespaces/kube-public/configmaps"
            connection.request(
                "POST", path + "?dryRun=All", note, {"Content-Type": "application/json"}
            )
            response = connection.getresponse()
            assert response.status == 201, response.read()
            response.read()
        assert roll.returncode == 0 and count > 20


def test_it_serves_without_hub_and_manager_and_can_move(fresh):
    fresh("create", "t")
    address = f"127.0.0.2:{ports.allocate(())}"
    assert "cannot listen" in fresh("up", "--gateway-address=0.0.0.0:1", status=2).stderr
    fresh("up", f"--gateway-address={address}")
    eventually(lambda: fresh.tenant("t")["status"]["gateway"]["endpoint"] == address)
    routes = Route(fresh, "t", "sni"), Route(fresh, "t", "path")
    for role, (pid, *_) in fresh.processes().items():
        if role.startswith(("system.hub", "system.manager")):
            os.kill(pid, signal.SIGSTOP)
        elif role.startswith("system.gateway"):
            os.kill(pid, signal.SIGKILL)

    def served(route):
        with suppress(OSError):
            return route.who(login=route.access) == "kubernetes-admin"

    eventually(lambda: all(map(served, routes)))
