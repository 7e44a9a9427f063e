"""CoreDNS and kube-proxy, in a tenant that has no nodes."""

import pytest
import yaml

from hangar._features.tenant.plan.addons import OBJECTS
from hangar._kube import objects
from hangar._kube.objects import dig

from harness import eventually
from harness.kubeadm import init_phases
from harness.names import TENANT

COREDNS = objects.DEPLOYMENT, "kube-system/coredns"
PROXY = objects.DAEMON_SET, "kube-system/kube-proxy"


@pytest.fixture
def set_addons(hangar):
    def set_addons(**addons):
        hangar.hub.patch(TENANT, "default/demo", {"spec": {"addons": addons}})
        hangar("start", "demo")
        return hangar.client("demo")

    yield set_addons
    set_addons(coreDNS=None, kubeProxy=None)


def image(workload):
    return dig(workload, "spec.template.spec.containers")[0]["image"]


@pytest.mark.parametrize("repository", [None, "mirror.test/k8s"])
def test_they_have_kubeadms_objects_and_images(hangar, set_addons, tmp_path, repository):
    settings = {"imageRepository": repository} if repository else {}
    tenant = set_addons(coreDNS=settings, kubeProxy=settings)
    phase = init_phases(hangar, tmp_path, **settings)
    flags = ["--print-manifest", f"--kubeconfig={hangar.home}/pki/hub.kubeconfig"]
    for name, ours in (("coredns", OBJECTS["coreDNS"]), ("kube-proxy", OBJECTS["kubeProxy"])):
        printed = phase("addon", name, *flags)
        theirs = {(d["kind"], objects.key_of(d)): d for d in yaml.safe_load_all(printed) if d}
        assert set(theirs) == {(kind.name, key) for kind, key in ours}
        *_, workload = made = [tenant.get(*place) for place in ours]
        assert all(made)
        original = theirs[workload["kind"], objects.key_of(workload)]
        assert image(workload) == image(original)
        assert workload["spec"]["selector"] == original["spec"]["selector"]
    assert dig(hangar.tenant("demo"), "status.addons.coreDNS.enabled")


def test_they_are_repaired_changed_and_removed(hangar, set_addons):
    tenant = set_addons(coreDNS={}, kubeProxy={})
    tenant.delete(objects.SERVICE, "kube-system/kube-dns")
    original = image(tenant.get(*PROXY))
    intruder = {"template": {"spec": {"containers": [{"name": "other", "image": "other"}]}}}
    tenant.patch(*PROXY, {"spec": intruder})
    hangar.hub.patch(TENANT, "default/demo", {"metadata": {"annotations": {"repair": "now"}}})
    eventually(lambda: image(tenant.get(*PROXY)) == original)
    assert len(dig(tenant.get(*PROXY), "spec.template.spec.containers")) == 1
    service = eventually(lambda: tenant.get(objects.SERVICE, "kube-system/kube-dns"))
    assert service["spec"]["clusterIP"] == "10.96.0.10"

    set_addons(coreDNS={"imageTag": "v9"}, kubeProxy=None)
    assert image(tenant.get(*COREDNS)).endswith("/coredns:v9")
    assert not any(tenant.get(*place) for place in OBJECTS["kubeProxy"])
    assert not dig(hangar.tenant("demo"), "status.addons.kubeProxy.enabled")


def test_the_users_own_coredns_is_left_alone(hangar, set_addons):
    tenant, (kind, key) = hangar.client("demo"), OBJECTS["coreDNS"][0]
    tenant.create(kind, kind.new(key))
    set_addons(kubeProxy={})
    assert tenant.get(kind, key)
    tenant.delete(kind, key)
