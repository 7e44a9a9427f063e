"""A hub's kubeconfig means what it means to kubectl, for the blocking client and the manager's."""

import asyncio
import base64
import json
import select
import socket
import ssl
from http.server import BaseHTTPRequestHandler

import pytest
import yaml

from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.client import Client
from hangar._kube.verbs import Request
from hangar._support.errors import BadInput

from harness.web import running

REVIEW = Request(
    "POST",
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    b'{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}',
)


@pytest.fixture
def edited(hangar, tmp_path):
    """Writes the hub's kubeconfig with other fields."""

    def edited(cluster=None, user=None):
        config = yaml.safe_load(hangar.hub_kubeconfig.read_text())
        config["clusters"][0]["cluster"] |= cluster or {}
        config["users"][0]["user"] |= user or {}
        (path := tmp_path / "hub.yaml").write_text(yaml.safe_dump(config))
        return path

    return edited


@pytest.fixture
def proxy(hangar, monkeypatch):
    """Its URL. It wants a password, and leads hub.test to the hub, as a bastion would."""
    port, resolve = int(hangar.hub.server.rpartition(":")[2]), socket.getaddrinfo

    def only_loopback(host, *more, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(f"{host} is not known")
        return resolve(host, *more, **options)

    class Tunnelling(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
            if (self.path, self.headers["Proxy-Authorization"]) != ("hub.test:6443", login):
                return self.send_error(407)
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", port)) as far:
                other = {far: self.connection, self.connection: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                    other[ready].sendall(data)
            return None

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in ("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with running(Tunnelling) as server:
        yield f"http://me:p%40ss@127.0.0.1:{server.server_port}"


def who(path):
    """As the server sees both clients."""

    async def ask():
        async with Client(kubeconfig.load(path)) as client:
            return (await client.send(REVIEW))["status"]["userInfo"]

    answer = BlockingClient(kubeconfig.load(path), "test").send(REVIEW)["status"]["userInfo"]
    assert asyncio.run(ask()) == answer
    return answer


def test_impersonation_holds(hangar, edited):
    extra = {"example.test/reason": ["a", "b"]}
    path = edited(
        user={"as": "jo", "as-uid": "7", "as-groups": ["x", "y"], "as-user-extra": extra}
    )
    groups = ["x", "y", "system:authenticated"]
    assert who(path) == {"username": "jo", "uid": "7", "groups": groups, "extra": extra}
    assert 'User "jo" cannot' in hangar("stop", "demo", "--hub", path, status=1).stderr


def test_verification_is_skipped_only_when_the_file_says_so(hangar, edited):
    unknown = {"certificate-authority-data": None}
    assert "CERTIFICATE_VERIFY" in hangar("list", "--hub", edited(unknown), status=1).stderr
    assert who(edited(unknown | {"insecure-skip-tls-verify": True})) == who(edited())


def test_a_proxy_is_used(edited, proxy, monkeypatch):
    behind = {"server": "https://hub.test:6443", "tls-server-name": "127.0.0.1"}
    direct = who(edited())
    assert who(edited(behind | {"proxy-url": proxy})) == direct
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    assert who(edited(behind)) == direct
    assert who(edited()) == direct  # The proxy would refuse loopback.
    with pytest.raises(BadInput, match="not an http:// proxy") as refusal:
        kubeconfig.load(edited({"proxy-url": "socks5://me:secret@127.0.0.1:1"}))
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_proxied"),
    [
        ("api.hub.test", "other.test, .hub.test", False),
        ("api.hub.test", "*.hub.test", False),
        ("api.hub.test", "*", False),
        ("api.hub.test", "b.test", True),
        ("192.0.2.7", "192.0.2.0/24", False),
        ("192.0.2.7", "198.51.100.0/24", True),
    ],
)
def test_no_proxy_is_read_as_go_does(edited, proxy, monkeypatch, host, no_proxy, is_proxied):
    monkeypatch.setenv("https_proxy", proxy)
    monkeypatch.setenv("no_proxy", no_proxy)
    access = kubeconfig.load(edited({"server": f"https://{host}:6443"}))
    assert access.proxy == (proxy if is_proxied else "")


def test_a_throttled_command_asks_again(hangar, edited, tmp_path):
    asked = []

    class Throttling(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if is_new := asked.count(self.path) == 1:
                answer = {"message": "Too many requests, please try again later."}
            else:
                answer = hangar.hub.send(Request("GET", self.path))
            self.send_response(429 if is_new else 200)
            self.send_header("Retry-After", "0")
            self.send_header("Content-Length", str(len(body := json.dumps(answer).encode())))
            self.end_headers()
            self.wfile.write(body)

    served = hangar.secret("demo-api-server-certificate")
    (pair := tmp_path / "pair.pem").write_bytes(served["apiserver.crt"] + served["apiserver.key"])
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pair)
    ca = base64.b64encode(hangar.access("demo").ca).decode()
    with running(Throttling, context) as server:
        path = edited({"server": server.url, "certificate-authority-data": ca})
        assert "demo" in hangar("list", "--hub", path).stdout
    assert len(asked) == 2 * len(set(asked))
