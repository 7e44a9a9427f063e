from harness import tenant_manifest
from harness.names import TENANT


def test_a_minor_version_never_means_an_older_patch(hangar):
    newer = {"version": "v1.34.99", "kubelet": {}}
    hangar.hub.apply(TENANT, tenant_manifest("t", kubernetes=newer))
    # As a cluster, which pulls images and so needs no binaries here.
    aim = ("--hub", hangar.hub_kubeconfig, "--no-wait")
    for asked, result in (("1.34", "v1.34.99"), ("v1.34.1", "v1.34.1"), ("1.34", "v1.34.3")):
        hangar("upgrade", "t", f"--kubernetes-version={asked}", *aim)
        assert hangar.tenant("t")["spec"]["kubernetes"]["version"] == result
