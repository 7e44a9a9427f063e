from hangar._features.upgrade.resource import Upgrade
from hangar._kube.objects import Kind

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


def test_what_the_target_removes_is_listed_and_stops_the_upgrade(hangar):
    alpha = "--runtime-config=storagemigration.k8s.io/v1alpha1,storage.k8s.io/v1beta1"
    hangar(
        "create",
        "t2",
        "--kubernetes-version=1.34",
        alpha,
        "--feature-gates=StorageVersionMigrator=true,InformerResourceVersion=true",
    )
    dry_run = "upgrade", "t2", "--kubernetes-version=1.37", "--dry-run"
    assert "It would go to v1.35.12, then v1.36.8, then v1.37.3." in hangar(*dry_run).stderr

    kind = Kind(
        "storagemigration.k8s.io/v1alpha1",
        "StorageVersionMigration",
        "storageversionmigrations",
        False,
    )
    hangar.client("t2").create(
        kind, kind.new("m", spec={"resource": {"version": "v1", "resource": "pods"}})
    )
    hangar("kubectl", "t2", "get", "volumeattributesclasses.v1beta1.storage.k8s.io")
    said = hangar(*dry_run[:-1], status=1).stderr
    assert f"1.35 removes {kind.plural} in {kind.api_version} (1 stored object and " in said
    assert (
        "1.37 removes volumeattributesclasses in storage.k8s.io/v1beta1 (1 recent request)" in said
    )
    assert "--force" in said and hangar.tenant("t2")["spec"]["kubernetes"]["version"] == "v1.34.3"
    hangar("stop", "t2")
    held_up = Upgrade.KIND.new("default/held-up", spec={"tenant": "t2", "version": "1.35.12"})
    hangar.hub.create(Upgrade.KIND, held_up)
    assert "hangar start t2" in hangar(*dry_run[:-1], status=1).stderr
    assert hangar.hub.get(Upgrade.KIND, "default/held-up"), "a refused command calls nothing off"
    hangar.drop("t2")
