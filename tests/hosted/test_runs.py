"""Pools, `run` and `diagnose`, with a cluster as the hub."""

import pytest

from hangar import BadInput, HangarError, Hub
from hangar._binaries.catalog import KWOK

from harness import eventually, tenant_manifest
from harness.hosting import tool_image
from harness.names import POOL, TENANT


def test_a_run_claims_a_tenant_of_pods_and_leaves_its_evidence(host, tmp_path):
    hangar = host.hangar
    hangar.apply(POOL.new("default/warm", spec={"size": 1}))
    with Hub(hangar.hub_kubeconfig) as hub:
        (warm,) = hub.find("tenants", selector="kubehangar.io/pool-state=warm")
        name = warm["metadata"]["name"]
        command = hangar.tool("kubectl"), "get", "configmap", "absent"
        failure = hangar("run", "--pool=warm", "--out", tmp_path, "--", *command, status=1).stderr
        hub.remove("pool/warm")
    assert 'configmaps "absent" not found' in failure and not hangar.hub.get(
        TENANT, f"default/{name}"
    )
    assert list(tmp_path.glob(f"logs/hub/pods/default/{name}-*/kube-apiserver.log"))
    assert (tmp_path / f"resources/tenant.default.{name}/namespaces.yaml").exists()


def test_diagnose_finds_the_container_that_fails(host):
    flags = {"extraArgs": {"apiServer": ["--no-such-flag"]}}
    host.hangar.apply(tenant_manifest("t", 1, deployment=flags), status=1)
    text = host.hangar("diagnose", "t").stdout
    assert text.startswith("Root cause: Pod default/t-") and "holds up Tenant default/t" in text
    assert "  | Error: unknown flag: --no-such-flag" in text


def test_simulated_nodes_and_the_audit_log_work_in_pods(host):
    hangar = host.hangar
    hangar("tools", "fetch", "kwok")
    name = f"registry.k8s.io/kwok/kwok:v{KWOK.default_version}"
    host.home("load", "host", tool_image(name, "kwok", KWOK.default_version))
    with Hub(hangar.hub_kubeconfig) as hub, hub.create(simulated_nodes=5) as cluster:
        cluster.kubectl("create", "deployment", "web", "--image=example.com/none", "--replicas=9")
        cluster.wait("deployment/web", timeout=60)
        cluster.settle()
        cluster.kubectl("create", "serviceaccount", "operator")
        with cluster.client("default/operator") as client:
            with client.faults(status=500, count=1), pytest.raises(HangarError, match="injected"):
                client.find("pods")
            with pytest.raises(HangarError, match="forbidden"):
                client.find("pods")
        (denial,) = eventually(lambda: cluster.requests(client="operator", resource="pods"))
        assert denial.denied == "list" and cluster.diagnose().startswith("Denied once: ")
        assert len(cluster.requests(verb="create", resource="deployments")) == 1
        with pytest.raises(BadInput, match="embedded hub"):
            cluster.webhooks()
