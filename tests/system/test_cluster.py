"""What `hangar create` gives."""

import base64
import http.client
import json
import ssl
import stat
import subprocess
from contextlib import closing

import psutil
import pytest
import yaml

from hangar._features.tenant import credentials
from hangar._kube import objects
from hangar._kube.blocking import BlockingClient
from hangar._kube.merge import without
from hangar._kube.objects import CONFIG_MAP, NAMESPACE, SECRET, dig
from hangar._kube.verbs import ApiError, Request
from hangar._pki.certificates import Authority, Identity

from harness import KUBERNETES, eventually, tenant_manifest
from harness.fleet import Route
from harness.home import manager
from harness.names import TENANT
from harness.writer import Writer

SECRET_KEYS = {
    "ca": "ca.crt ca.key tls.crt tls.key",
    "front-proxy-ca-certificate": "front-proxy-ca.crt front-proxy-ca.key",
    "sa-certificate": "sa.pub sa.key",
    "api-server-certificate": "apiserver.crt apiserver.key",
    "api-server-kubelet-client-certificate": (
        "apiserver-kubelet-client.crt apiserver-kubelet-client.key"
    ),
    "front-proxy-client-certificate": "front-proxy-client.crt front-proxy-client.key",
    "admin-kubeconfig": "admin.conf super-admin.conf admin.svc super-admin.svc",
    "controller-manager-kubeconfig": "controller-manager.conf",
    "scheduler-kubeconfig": "scheduler.conf",
    "datastore-config": "DB_CONNECTION_STRING DB_SCHEMA DB_USER DB_PASSWORD",
    "datastore-certificate": "ca.crt server.crt server.key",
}


def test_the_merged_context_reaches_a_usable_cluster(hangar):
    assert hangar.first_create.stdout == ""
    assert "Tenant demo is ready" in hangar.first_create.stderr
    command = [hangar.tool("kubectl"), "--context=hangar-demo", "get", "sa", "default", "-oname"]
    answer = subprocess.run(command, env=hangar.env, capture_output=True, text=True)
    assert answer.stdout == "serviceaccount/default\n"
    assert hangar("kubectl", "demo", "--", "get", "--raw", "/readyz").stdout == "ok"


def test_kubectl_keeps_its_exit_status(hangar):
    assert "NotFound" in hangar("kubectl", "demo", "--", "get", "pod", "none", status=1).stderr


@pytest.mark.parametrize("cluster", ["tenant", "hub"])
def test_namespaces_finish_deleting_and_owned_objects_are_collected(hangar, cluster):
    client = hangar.hub if cluster == "hub" else hangar.client("demo")
    owner = client.create(CONFIG_MAP, CONFIG_MAP.new("default/owner"))
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner"}
    owned = {"ownerReferences": [reference | {"uid": owner["metadata"]["uid"]}]}
    client.create(CONFIG_MAP, CONFIG_MAP.new("default/owned", owned))
    client.create(NAMESPACE, NAMESPACE.new("doomed"))
    if cluster == "hub":
        hangar.put(tenant_manifest("doomed/inside"))
    client.delete(CONFIG_MAP, "default/owner")
    client.delete(NAMESPACE, "doomed")
    eventually(lambda: not client.get(CONFIG_MAP, "default/owned"))
    eventually(lambda: not client.get(NAMESPACE, "doomed"))


def test_secrets_have_kamajis_names_and_keys(hangar):
    secrets = hangar.hub.list(SECRET, "default", labelSelector="kamaji.clastix.io/name=demo")
    assert {s["metadata"]["name"]: set(s["data"]) for s in secrets["items"]} == {
        f"demo-{name}": set(keys.split()) for name, keys in SECRET_KEYS.items()
    }
    config = hangar.hub.get(CONFIG_MAP, "default/demo-kubeadmconfig")
    assert set(config["data"]) == {"InitConfiguration", "ClusterConfiguration"}


def test_status_has_what_cluster_api_reads(hangar):
    tenant = hangar.tenant("demo")
    assert objects.includes(
        tenant["status"],
        {
            "observedGeneration": tenant["metadata"]["generation"],
            "controlPlaneEndpoint": hangar.access("demo").server.removeprefix("https://"),
            "kubernetesResources": {
                "version": {"version": f"v{KUBERNETES}", "status": "Ready"},
                "deployment": dict.fromkeys(
                    ("replicas", "readyReplicas", "availableReplicas", "updatedReplicas"), 1
                )
                | {"selector": "kamaji.clastix.io/name=demo"},
            },
            "kubeconfig": {"admin": {"secretName": "demo-admin-kubeconfig"}},
            "certificates": {"ca": {"secretName": "demo-ca"}},
            "storage": {"dataStoreName": "default", "driver": "etcd"},
        },
    )


def test_list_describe_and_logs(hangar):
    assert hangar("list").stdout.splitlines()[1].split()[:4] == [
        "demo",
        f"v{KUBERNETES}",
        "Ready",
        "1/1",
    ]
    listed = json.loads(hangar("list", "-o", "json").stdout)
    assert listed == yaml.safe_load(hangar("list", "-o", "yaml").stdout)
    assert [item["kind"] for item in listed["items"]] == ["TenantControlPlane"]
    through_flag = hangar("list", "--hub", hangar.home / "pki/hub.kubeconfig")
    assert "demo" in through_flag.stdout

    _, events = hangar("describe", "demo").stdout.split("Events:")
    assert "Serving at" in events
    assert "Serving securely" in hangar("logs", "demo", "scheduler").stdout
    assert len(hangar("logs", "demo", "kube-scheduler", "--tail=2").stdout.splitlines()) == 2


def test_tenant_names_complete_in_the_shell(hangar):
    request = {
        "_HANGAR_COMPLETE": "bash_complete",
        "COMP_WORDS": "hangar stop d",
        "COMP_CWORD": "2",
    }
    answer = subprocess.run([hangar.program], env=hangar.env | request, capture_output=True)
    assert answer.stdout == b"plain,demo\n"
    assert "_HANGAR_COMPLETE" in hangar("completion", "zsh").stdout


def test_stop_keeps_the_data_and_create_resumes(hangar):
    access, client = hangar.access("demo"), hangar.client("demo")
    client.create(CONFIG_MAP, CONFIG_MAP.new("default/kept"))
    hangar("stop", "demo")
    assert not [role for role in hangar.processes() if role.startswith("tenant.")]
    assert "hangar start demo" in hangar("kubectl", "demo", "--", "version", status=1).stderr

    resumed = hangar("create", "demo", "--replicas=3", f"--kubernetes-version={KUBERNETES[:4]}")
    assert "--replicas is 1, not 3" in resumed.stderr
    assert "--kubernetes-version" not in resumed.stderr
    assert hangar.access("demo") == access
    assert client.get(CONFIG_MAP, "default/kept")


def test_fresh_recreates_and_delete_leaves_nothing(hangar):
    hangar("create", "other/short-lived", "--replicas=0")
    before = hangar.tenant("other/short-lived")
    ca = hangar.secret("other/short-lived-ca")
    gate, api = "MutatingAdmissionPolicy", "admissionregistration.k8s.io/v1beta1"
    flags = [f"--feature-gates={gate}=True", f"--runtime-config={api}=true"]
    hangar("create", "other/short-lived", "--fresh", *flags)
    assert hangar.tenant("other/short-lived")["metadata"]["uid"] != before["metadata"]["uid"]
    assert hangar.secret("other/short-lived-ca") != ca
    served = hangar.client("other/short-lived").send(Request("GET", f"/apis/{api}"))
    assert "mutatingadmissionpolicies" in [resource["name"] for resource in served["resources"]]
    prefix = f"/{hangar.schema('other/short-lived')}/"
    assert hangar.keys(prefix)

    hangar("delete", "other/short-lived", "--purge")
    assert not hangar.keys(prefix)
    assert not hangar.hub.list(SECRET, "other")["items"]
    assert not [role for role in hangar.processes() if "short-lived" in role]
    assert not list(hangar.home.glob("*/*short-lived*"))
    assert "short-lived" not in hangar.kubeconfig.read_text()
    assert "hangar-demo" in hangar.kubeconfig.read_text()


def test_everything_listens_on_loopback_with_tls_and_authentication(hangar):
    listeners = [
        (role, connection.laddr)
        for role, (pid,) in hangar.processes().items()
        for connection in psutil.Process(pid).net_connections("inet")
        if connection.status == "LISTEN"
    ]
    assert len(listeners) == 12
    with closing(Route(hangar, "demo").connect()):  # Only a client of the gateway keeps it thawed.
        for role, address in listeners:
            assert address.ip == "127.0.0.1", role
            for path in ("/metrics", "/api/v1/secrets", "/members"):
                assert status_without_credentials(address.port, path) in (None, 401, 403), role


def status_without_credentials(port, path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=10)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except (ssl.SSLError, ConnectionError) as error:
        assert "WRONG_VERSION_NUMBER" not in str(error), "it speaks plain text"
        return None
    finally:
        connection.close()


def test_files_are_private_and_keys_stay_out_of_logs_and_arguments(hangar):
    files = [path for path in hangar.home.rglob("*") if path.is_file()]
    keys = [p for p in files if p.suffix in (".key", ".conf", ".kubeconfig", ".json")]
    assert len(keys) > 30
    assert {stat.S_IMODE(path.stat().st_mode) for path in [*keys, hangar.kubeconfig]} == {0o600}
    public = [log.read_text(errors="replace") for log in hangar.home.glob("logs/*/*")]
    public += [str(psutil.Process(pid).cmdline()) for (pid,) in hangar.processes().values()]
    public.append(json.dumps(hangar.tenant("demo")))
    for key in ("demo-ca", "ca.key"), ("hangar-system/datastore-default", "ca.key"):
        pem = hangar.secret(key[0])[key[1]]
        for needle in (pem.decode().splitlines()[1], base64.b64encode(pem).decode()[60:100]):
            assert not any(needle in text for text in public)


def test_the_manager_has_health_metrics_and_structured_logs(hangar):
    assert manager(hangar, "/healthz") == manager(hangar, "/readyz") == "ok\n"
    metrics = manager(hangar, "/metrics")
    assert 'hangar_tenants{phase="Ready"} 1.0' in metrics
    assert 'hangar_datastore_isolated{datastore="default"} 1.0' in metrics
    entries = map(json.loads, hangar("logs", "--system", "manager").stdout.splitlines())
    assert any(entry.get("object") == "default/demo" for entry in list(entries))
    assert "has a manager already" in hangar("manager", status=1).stderr


def test_a_killed_manager_comes_back_and_rewrites_nothing(hangar):
    def versions():
        kinds = (TENANT, SECRET, CONFIG_MAP)
        items = [item for kind in kinds for item in hangar.hub.list(kind)["items"]]
        # Its size and latency are measurements, which may really have changed.
        measured = ["status.sizeBytes", "status.latencyMilliseconds", "metadata"]
        rest = {"default": without(hangar.datastore(), measured)}
        return rest | {objects.key_of(i): dig(i, "metadata.resourceVersion") for i in items}

    eventually(lambda: hangar.datastore()["status"]["usedBy"] == ["default/demo"])
    client = hangar.client("demo")
    client.delete(objects.CLUSTER_ROLE_BINDING, "kubeadm:kubelet-bootstrap")
    before, processes = versions(), hangar.processes()
    (pid,) = processes.pop("system.manager/0/python")
    with Writer(hangar.access("demo")) as writer:
        psutil.Process(pid).kill()
        eventually(lambda: client.get(objects.CLUSTER_ROLE_BINDING, "kubeadm:kubelet-bootstrap"))
    assert writer.errors == []
    assert versions() == before
    assert objects.includes(hangar.processes(), processes)


def test_node_restriction_is_on(hangar):
    ca = Authority(credentials.pair_in(hangar.secret("demo-ca"), "ca"))
    pair = ca.issue(Identity("system:node:one", ("system:nodes",)))
    access = hangar.access("demo")._replace(certificate=pair.certificate, key=pair.key)
    node = objects.Kind("v1", "Node", "nodes", namespaced=False)
    with pytest.raises(ApiError, match="not allowed to modify node"):
        BlockingClient(access, "test").create(node, node.new("another"))
