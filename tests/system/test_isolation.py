import json
import urllib.request

import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, SERVICE_ACCOUNT
from hangar._kube.verbs import ApiError, Request
from hangar._support import tls

from harness import tenant_manifest


def token_for_default_account(client):
    path = SERVICE_ACCOUNT.path("default/default") + "/token"
    return client.send(Request("POST", path, json.dumps({"spec": {}}).encode()))["status"]["token"]


def test_nothing_of_one_tenant_opens_another_even_if_its_prefix_starts_the_others(hangar):
    hangar.apply(
        tenant_manifest("a", 1, dataStoreSchema="team", dataStoreUsername="team"),
        tenant_manifest("b", 1, dataStoreSchema="team0"),
    )
    for name in "ab":
        hangar.client(name).create(CONFIG_MAP, CONFIG_MAP.new("default/note", data={"by": name}))
    key_of_a, key_of_b = "/team/configmaps/default/note", "/team0/configmaps/default/note"
    assert hangar.keys(key_of_b) == [key_of_b]
    assert key_of_a in hangar.etcdctl("get", key_of_a, tenant="a").stdout

    for request in (
        ["get", key_of_b],
        ["put", key_of_b, "x"],
        ["del", key_of_b],
        ["get", "--prefix", "/team"],
        ["get", "--from-key", "/team/"],
        ["get", "--prefix", f"/{hangar.schema('demo')}/"],
        ["get", "--prefix", "kubehangar.io/"],
        ["user", "list"],
    ):
        assert "permission denied" in hangar.etcdctl(*request, tenant="a").stderr, request

    a, b = hangar.access("a", "super-admin.conf"), hangar.access("b")
    token = token_for_default_account(hangar.client("a"))
    with_token = a._replace(certificate=b"", key=b"", token=token)
    assert BlockingClient(with_token, "test").send(Request("GET", "/api"))["versions"] == ["v1"]
    for stolen in (a, with_token):
        with pytest.raises(ApiError) as refusal:
            BlockingClient(stolen._replace(server=b.server, ca=b.ca), "t").list(CONFIG_MAP)
        assert refusal.value.code == 401


def test_a_tenants_etcd_certificate_does_not_open_the_peer_port_or_the_hubs_etcd(hangar):
    ports = json.loads((hangar.home / "home.json").read_text())["ports"]
    data = hangar.secret("demo-datastore-certificate")
    for port, ca, path in (
        ("datastore-peer", "peer", "members"),
        ("hub-etcd", "hub-etcd", "health"),
    ):
        pki = hangar.home / "pki" / ca
        url, trusted = f"https://127.0.0.1:{ports[port]}/{path}", (pki / "ca.crt").read_bytes()

        def fetch(certificate, key, url=url, trusted=trusted):
            context = tls.client_context(trusted, certificate, key)
            handlers = (
                urllib.request.ProxyHandler({}),
                urllib.request.HTTPSHandler(context=context),
            )
            return urllib.request.build_opener(*handlers).open(url).status

        assert fetch((pki / "server.crt").read_bytes(), (pki / "server.key").read_bytes()) == 200
        with pytest.raises(OSError, match=r"(?i)certificate|unknown ca|reset|pipe|eof"):
            fetch(data["server.crt"], data["server.key"])
