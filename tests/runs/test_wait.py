from concurrent.futures import ThreadPoolExecutor

import pytest

from hangar import BadInput, HangarError, TimedOut
from hangar._kube.objects import CONFIG_MAP, CRD, JOB, NAMESPACE, POD, Kind

from harness import tenant_manifest
from harness.etcd_cluster import etcd_manifest

POD_SPEC = {"containers": [{"name": "c", "image": "none"}], "restartPolicy": "Never"}


def defined(name):
    """A kind and its CRD."""
    kind = Kind("example.com/v1", name, f"{name.lower()}s")
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    version["schema"] = {
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    }
    spec = {"group": "example.com", "scope": "Namespaced", "versions": [version]}
    return kind, CRD.new(
        f"{kind.plural}.example.com", spec=spec | {"names": {"kind": name, "plural": kind.plural}}
    )


def until_it_says(process, words):
    lines = []
    while words not in (line := process.stderr.readline()):
        assert line, lines
        lines.append(line)
    return [*lines, line]


def test_it_outlasts_a_missing_tenant_type_and_object_and_prints_only_changes(hangar, hangar_hub):
    kite, crd = defined("Kite")
    with hangar.start("wait", "--tenant=late", "kite/red", "--for=condition=Flying") as waiter:
        said = until_it_says(waiter, "no tenant late yet")
        tenant = hangar_hub.create("late", controllers=[])
        said += until_it_says(waiter, "no type kite yet")
        tenant.apply(crd)
        said += until_it_says(waiter, "does not exist yet")
        tenant.apply(kite.new("default/red", spec={"line": 1}))
        tenant.apply(kite.new("default/red", spec={"line": 2}))

        def report(generation):
            flying = {"type": "Flying", "status": "True", "observedGeneration": generation}
            hangar.client("late").patch(
                kite, "default/red", {"status": {"conditions": [flying]}}, part="/status"
            )

        report(1)
        said += until_it_says(waiter, "from before its last change")
        report(2)
        said += until_it_says(waiter, "Flying is True")
        assert waiter.wait() == 0
    states = [line.partition(" s  ")[2] for line in said]
    assert all(map(str.__ne__, states, states[1:]))


def test_it_outlasts_a_missing_hub_and_kubeconfig(fresh, hangar_cluster):
    assert "no hub yet" in fresh("wait", "tenant/t", "--timeout=0", status=3).stderr
    assert not fresh.home.exists()
    with fresh.start("wait", "--kubeconfig=soon", "ns/default") as waiter:
        until_it_says(waiter, "no soon yet")
        (fresh.directory / "soon").symlink_to(hangar_cluster.kubeconfig)
        assert waiter.wait() == 0


def test_a_tenant_may_wait_for_a_datastore_that_is_being_made(hangar):
    store = etcd_manifest(
        "db",
        version="3.4.16",
        dataStore={},
        tls={"client": {"builtIn": {}}, "peer": {"builtIn": {}}},
    )
    assert "does not exist" in hangar.put(tenant_manifest("t", dataStore="db"), "DataStoreMissing")
    assert "in vain: DataStore db does not exist" in hangar("wait", "tenant/t", status=1).stderr
    hangar.apply(store, flags=["--no-wait"])
    hangar(
        "wait",
        "tenant/t",
        "--for",
        'jsonpath={.status.conditions[?(@.type=="Ready")].reason}=Stopped',
    )
    hangar("delete", "t", "--purge", "--no-wait")
    hangar("etcd", "delete", "db", "--no-wait")
    hangar("wait", "tcp/t", "etcdcluster/db", "--for=delete")


def test_a_terminal_state_ends_it_at_once(hangar, hangar_cluster, hangar_namespace):
    job = JOB.new("late", spec={"activeDeadlineSeconds": 1, "template": {"spec": POD_SPEC}})
    hangar_namespace.apply(job)
    place = f"--tenant={hangar_cluster.name}", f"--namespace={hangar_namespace.namespace}"
    failure = hangar("wait", *place, "cm/never", "job/late", "--timeout=1h", status=1).stderr
    assert "job/late is in vain: Failed is True: Job was active longer" in failure


def test_fields_selectors_and_deletion(hangar_namespace):
    cluster, held = hangar_namespace, {"labels": {"app.kubernetes.io/name": "x"}}
    cluster.apply(*(CONFIG_MAP.new(name, held, data={"a": name}) for name in ("one", "two")))
    assert cluster.wait("cm/one", r"jsonpath={.metadata.labels.app\.kubernetes\.io/name}=x")
    with pytest.raises(TimedOut, match=r"1 of 2 to go; two: \.data\.a is two"):
        cluster.wait("cm", "jsonpath=.data.a=one", selector="app.kubernetes.io/name", timeout=0)
    with pytest.raises(BadInput, match="Cannot look for"):
        cluster.wait("cm", selector="=(")
    with ThreadPoolExecutor() as threads:
        gone = threads.submit(cluster.wait, "configmaps/one", "delete")
        cluster.remove("cm/one")
        assert gone.result() == {}
    with pytest.raises(HangarError, match="no ConfigMap"):
        cluster.get("cm/one")


def test_apply_takes_objects_before_their_crds_and_namespaces(hangar, hangar_cluster):
    sail, crd = defined("Sail")
    resources = sail.new("new/main"), POD.new("new/p", spec=POD_SPEC), crd, NAMESPACE.new("new")
    inside = [f"--tenant={hangar_cluster.name}"]
    assert "only with its CRD" in hangar.apply(*resources, flags=[*inside, "--dry-run"]).stdout
    hangar.apply(*resources, flags=inside)
    assert hangar_cluster.get("sail/main", namespace="new")
    hangar_cluster.remove("namespace/new")

    hangar.apply(sail.new("default/main"), crd)
    assert hangar.hub.get(sail, "default/main")
    crd["metadata"]["name"] = "sheets.example.com"
    crd["spec"]["names"]["plural"] = "sheets"
    assert "is already in use" in hangar.apply(crd, status=1).stderr
    for plural in ("sheets", "sails"):
        hangar.hub.delete(CRD, f"{plural}.example.com")
