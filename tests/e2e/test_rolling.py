"""Changes to a tenant, and to its neighbours, as a client that never pauses sees them."""

import ssl

import psutil
import yaml
from cryptography import x509

from hangar._kube.objects import CONFIG_MAP, SECRET
from hangar._kube.verbs import Request
from hangar._support import ports

from harness import eventually, tenant_manifest
from harness.names import ROTATE_ANNOTATION
from harness.writer import Writer


def api_servers(hangar):
    found = hangar.processes()
    return {pid for role, (pid,) in found.items() if "tenant." in role and "apiserver" in role}


def test_an_upgrade_of_two_replicas(fresh):
    fresh("create", "demo", "--kubernetes-version=1.33", "--replicas=2")
    client = fresh.client("demo")
    assert client.send(Request("GET", "/version"))["minor"] == "33"
    with Writer(fresh.access("demo")) as writer:
        fresh("upgrade", "demo", "--kubernetes-version=1.34")
        writer.wait_for_more()
    print(f"{len(writer.acknowledged)} writes")
    assert writer.errors == []
    assert not writer.lost(client)
    assert {client.send(Request("GET", "/version"))["minor"] for _ in range(4)} == {"34"}


def test_ten_neighbours_coming_and_going(fresh):
    fresh("create", "demo")
    names = [f"neighbour-{number}" for number in range(10)]
    with Writer(fresh.access("demo")) as writer:
        for batch in (names[:5], names[5:]):
            creations = [fresh.start("create", name) for name in batch]
            assert [(run.communicate(), run.returncode)[1] for run in creations] == [0] * 5
        for name in names:
            fresh("delete", name)
        writer.wait_for_more()
    print(f"{len(writer.acknowledged)} writes")
    assert writer.errors == []
    assert not writer.lost(fresh.client("demo"))


def test_scaling_a_flag_change_and_a_rotation(fresh):
    fresh("create", "demo")
    access = fresh.access("demo")

    def served():
        host, port = access.server.removeprefix("https://").split(":")
        return x509.load_pem_x509_certificate(ssl.get_server_certificate((host, port)).encode())

    with Writer(access) as writer:
        first = api_servers(fresh)
        fresh("scale", "demo", "--replicas=2")
        assert len(api_servers(fresh)) == 2 and api_servers(fresh) > first
        fresh("scale", "demo", "--replicas=1")

        issuers = [f"--service-account-issuer=https://{name}.test" for name in ("new", "old")]
        fresh.apply(tenant_manifest("demo", 1, deployment={"extraArgs": {"apiServer": issuers}}))
        (server,) = api_servers(fresh)
        assert psutil.Process(server).cmdline()[-2:] == issuers
        writer.wait_for_more()

        before = served()
        rotate = {"metadata": {"annotations": {ROTATE_ANNOTATION: ""}}}
        fresh.hub.patch(SECRET, "default/demo-api-server-certificate", rotate)
        eventually(lambda: not psutil.pid_exists(server))
        assert served() != before
        writer.wait_for_more()
    assert writer.errors == []
    assert not writer.lost(fresh.client("demo"))


def test_a_new_address_reaches_the_certificate_the_kubeconfigs_and_cluster_info(fresh):
    fresh("create", "demo")
    port = ports.allocate(())
    fresh.apply(tenant_manifest("demo", 1, networkProfile={"address": "127.0.0.9", "port": port}))
    assert fresh.access("demo").server == f"https://127.0.0.9:{port}"
    info = fresh.client("demo").get(CONFIG_MAP, "kube-public/cluster-info")["data"]["kubeconfig"]
    assert yaml.safe_load(info)["clusters"][0]["cluster"]["server"] == f"https://127.0.0.9:{port}"
    assert fresh("kubectl", "demo", "--", "get", "--raw=/readyz").stdout == "ok"
