"""A manager on a cluster that has a Kamaji. Its pod stands for it, and never runs."""

import pytest

from hangar._kube.objects import CRD, DEPLOYMENT, LEASE, POD, dig
from hangar._manager import manifests

from harness import eventually, kamaji, names, nodeless, tenant_manifest
from harness.cluster import deployment
from harness.names import TENANT


@pytest.fixture
def user(hangar, tmp_path):
    return nodeless.cluster(hangar, tmp_path)


@pytest.fixture
def adopted(hangar, user):
    """With the stopped tenant `t`, whose keys are under a prefix that Kamaji would not use."""
    with nodeless.managing(user, "--beside-kamaji") as manager:
        eventually(manager.is_ready)
        user.apply(hangar.servers["postgres"].manifest("default"))
        annotations = {names.PAUSE_ANNOTATION: names.ADOPTED_BY_HANGAR}
        user.put(tenant_manifest("t", annotations=annotations))
        yield user


def give_back(user):
    flags = {"apiServer": [f"--etcd-prefix=/{user.schema('t')}"]}
    changes = {"spec": {"controlPlane": {"deployment": {"extraArgs": flags}}}}
    user.hub.patch(TENANT, "default/t", changes)
    return user("adopt", "t", "--undo").stderr


def test_a_manager_that_was_not_told_of_it_touches_nothing(user):
    hub = user.hub
    kamaji.operator(hub, "26.3.2-edge", "pretender", authorized=False)
    pod = kamaji.operator(hub, "26.3.2-edge")
    with nodeless.managing(user) as manager:
        eventually(lambda: manager.is_ready() or "besideKamaji=true" in manager.log.read_text())
        assert not hub.list(CRD)["items"] and pod in manager.log.read_text()

        hub.delete(POD, pod)
        eventually(manager.is_ready)
        hub.apply(TENANT, tenant_manifest("t"))
        eventually(lambda: dig(user.tenant("t"), "status.conditions"))

        kamaji.operator(hub, "26.3.2-edge")
        eventually(lambda: not manager.is_ready())
        lease = f"{names.SYSTEM_NAMESPACE}/{manifests.MANAGER}"
        eventually(lambda: not dig(hub.get(LEASE, lease), "spec.holderIdentity"))


def test_adoption_needs_a_kamaji_that_honours_the_pause(adopted):
    told = give_back(adopted)
    for tag in ("edge-25.7.1", "v1.0.0", "latest"):
        kamaji.operator(adopted.hub, tag)
        refusal = adopted("adopt", "t", status=1).stderr
        assert f"kamaji:{tag}" in refusal and "edge-25.7.2" in refusal
    for tag in ("edge-25.7.2", f"26.3.2-edge@sha256:{'0' * 64}"):
        kamaji.operator(adopted.hub, tag)
        assert "can be adopted" in adopted("adopt", "t", "--dry-run").stderr
    assert "no manager answers" not in told


def test_adoption_is_refused_while_its_pods_use_another_prefix(adopted):
    give_back(adopted)
    eventually(lambda: not adopted.hub.get(DEPLOYMENT, "default/t"))
    container = {"name": "kube-apiserver", "args": ["--etcd-prefix=/elsewhere"]}
    running = deployment("t", replicas=0, container=container)
    running["metadata"] |= kamaji.metadata(adopted.tenant("t"), "deployment")
    running["spec"]["selector"] = {"matchLabels": {names.NAME_LABEL: "t"}}
    running["spec"]["template"]["metadata"] = {"labels": {names.NAME_LABEL: "t"}}
    adopted.hub.apply(DEPLOYMENT, running)
    assert "under /elsewhere" in adopted("adopt", "t", "--dry-run", status=1).stderr


def test_a_tenant_is_not_given_back_with_data_that_kamaji_could_not_read(adopted):
    prefix = f"--etcd-prefix=/{adopted.schema('t')}"
    assert prefix in adopted("adopt", "t", "--undo", status=2).stderr
    adopted.hub.apply(names.ENCRYPTION, names.ENCRYPTION.new("default/t", spec={}))
    assert "hangar decrypt t" in adopted("adopt", "t", "--undo", status=2).stderr
    assert names.is_adopted(adopted.tenant("t"))
