"""Pools, `run` and `diagnose`, with a cluster as the hub."""

from hangar import Hub

from harness import tenant_manifest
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
