"""What a tenant records, and what `requests`, `rbac` and `settle` make of it."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import yaml

from hangar import BadInput, Cluster, HangarError, TimedOut
from hangar._kube.objects import CONFIG_MAP

ACCOUNT = "shop/operator"
RIGHTS = """
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: operator, namespace: shop}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: generous, namespace: shop}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, patch, delete]}
  - {apiGroups: [apps], resources: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: generous, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: generous}
subjects: [{kind: ServiceAccount, name: operator}]
"""


def note(name="note", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


@contextmanager
def writing(write):
    stop = threading.Event()

    def loop():
        while not stop.wait(0.02):
            write()

    (thread := threading.Thread(target=loop)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def test_the_printed_roles_are_just_what_was_asked(hangar, hangar_clean_cluster, tmp_path):
    cluster = hangar_clean_cluster
    cluster.apply(RIGHTS)
    asked = cluster.name, "--service-account", ACCOUNT
    assert "No request of" in hangar("rbac", *asked, status=2).stderr
    (path := tmp_path / "own").write_text(hangar("kubeconfig", *asked).stdout)
    assert "client-key" not in path.read_text()
    operator = Cluster(path)

    def work():
        operator.find("configmaps")
        operator.apply(note())
        operator.find("nodes")

    with pytest.raises(HangarError, match="forbidden"):
        work()
    with pytest.raises(HangarError, match="forbidden"):
        operator.find("nodes")
    report = hangar("rbac", *asked, status=1).stdout.splitlines()
    assert report[0].endswith('{apiGroups: [""], resources: [configmaps], verbs: [create]}.')
    assert "may not list nodes cluster-wide" in report[1]
    assert report[2:] == [
        "Never used in Role shop/generous: get, delete on configmaps.",
        "Never used in Role shop/generous: * on *.apps.",
    ]
    assert cluster.diagnose().splitlines()[:2] == report[:2]

    printed = hangar("rbac", *asked, "-o", "yaml").stdout
    assert [role["rules"] for role in yaml.safe_load_all(printed) if "rules" in role] == [
        [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}],
        [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create", "list", "patch"]}],
    ]
    cluster.remove("rolebinding/generous", namespace="shop")
    cluster.apply(printed)
    cluster.settle(0.2)
    work()
    assert cluster.rbac(ACCOUNT).unused == []


def test_requests_are_counted_by_client_and_hold_no_secret(hangar, hangar_clean_cluster):
    cluster = hangar_clean_cluster
    since = f"--since={datetime.now(UTC).isoformat()}"
    cluster.kubectl("create", "secret", "generic", "s", "--from-literal=word=hunter2hunter2")
    cluster.find("endpoints")
    (created,) = cluster.requests(verb="create", resource="secrets")
    assert (created.client, created.name, created.status) == (
        "kubernetes-admin (kubectl)",
        "s",
        201,
    )
    report = json.loads(
        hangar("requests", cluster.name, "--client=kubectl", since, "-o", "json").stdout
    )
    (entry,) = [one for one in report["calls"] if one["resource"] == "secrets"]
    assert (entry["verb"], entry["statuses"]) == ("create", {"201": 1})
    assert 0 < entry["medianSeconds"] == entry["maxSeconds"]
    table = hangar("requests", cluster.name).stdout
    assert "deprecated v1 of endpoints" in table and "kube-controller-manager" not in table
    assert "kube-controller-manager" in hangar("requests", cluster.name, "--all").stdout
    logs = list(hangar.home.glob("logs/tenant.*/audit.*"))
    assert logs and not any(b"hunter2" in log.read_bytes() for log in logs)
    assert {log.stat().st_mode & 0o077 for log in logs} == {0}


def test_a_test_sees_only_its_own_requests(hangar_clean_cluster):
    assert hangar_clean_cluster.requests(resource="secrets") == []


@pytest.mark.parametrize("verb", ["update", "patch"])
def test_a_hot_loop_is_named_and_keeps_the_cluster_from_settling(hangar_clean_cluster, verb):
    cluster = hangar_clean_cluster
    (stored,) = cluster.apply(note("same", a="b"))
    for number in range(15):
        cluster.apply(note("counter", number=str(number)))
    cluster.settle()
    assert cluster.hot_loops() == []
    client, kind = cluster._client, CONFIG_MAP
    writes = {"update": lambda: client.put(kind, stored), "patch": lambda: cluster.apply(stored)}
    named = f"keep writing:\n.*: {verb} configmaps default/same, "
    with writing(writes[verb]), pytest.raises(TimedOut, match=named):
        cluster.settle(timeout=2)
    (loop,) = cluster.hot_loops()
    assert f"{verb} configmaps default/same" in loop and "changed nothing" in loop
    assert f"Hot loop: {loop}" in cluster.diagnose()
    cluster.settle()


def test_a_lasting_tenant_records_only_on_request(hangar, hangar_hub):
    hangar("create", "quiet", "--no-merge")
    assert "hangar scale quiet --record-requests" in hangar("requests", "quiet", status=2).stderr
    with pytest.raises(BadInput, match="does not record"):
        hangar_hub.tenant("quiet").settle()
    assert not list(hangar.home.glob("logs/tenant.default.quiet/audit.*"))
    hangar("scale", "quiet", "--record-requests")
    hangar("kubectl", "quiet", "get", "pods")
    hangar("stop", "quiet")
    assert "list   pods" in hangar("requests", "quiet").stdout


def test_granting_what_one_lacks_is_a_denial(hangar_clean_cluster):
    cluster = hangar_clean_cluster
    cluster.apply(
        RIGHTS.replace("[apps]", "[rbac.authorization.k8s.io]").replace(
            'verbs: ["*"]', "verbs: [create]"
        )
    )
    with cluster.client(ACCOUNT) as operator, pytest.raises(HangarError, match="forbidden"):
        operator.kubectl("create", "role", "more", "--verb=get", "--resource=secrets")
    assert "may not grant rights that it lacks, in roles" in cluster.diagnose().splitlines()[0]
