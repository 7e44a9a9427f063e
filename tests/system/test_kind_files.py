"""Control planes from kind's files, without nodes."""

import pytest

from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import POD
from hangar._kube.verbs import ApiError

from harness import tenant_manifest

FILE = """
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: e2e-1.34
networking: {kubeProxyMode: "", apiServerAddress: 127.0.0.1}
featureGates: {ImageVolume: true}
kubeadmConfigPatches:
- |
  apiVersion: kubeadm.k8s.io/v1beta2
  kind: ClusterConfiguration
  apiServer:
    extraArgs: {service-account-api-audiences: aud.test}
- |
  apiVersion: kubeadm.k8s.io/v1beta3
  kind: ClusterConfiguration
  apiServer:
    extraArgs:
      authorization-mode: Node,RBAC
      disable-admission-plugins: ServiceAccount
      token-auth-file: /srv/in-pod/tokens.csv
    extraVolumes:
    - {name: mine, hostPath: /srv/in-node, mountPath: /srv/in-pod}
nodes:
- extraMounts: [{hostPath: mounted, containerPath: /srv/in-node}]
  kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs: {authorization-mode: RBAC}
"""
CONTAINERS = [{"name": "c", "image": "none"}]
ORPHAN = POD.new("default/p", spec={"serviceAccountName": "none", "containers": CONTAINERS})


def test_a_file_means_what_it_means_to_kind(hangar):
    (hangar.directory / "mounted").mkdir()
    (hangar.directory / "mounted/tokens.csv").write_text("sesame,jo,1\n")
    create = ("create", "--config=-", "--nodes=0", "--no-merge", "--feature-gates=WatchList=false")
    for _ in range(2):
        said = hangar(*create, input=FILE).stderr
        assert [line for line in said.splitlines() if "Warning" in line] == [
            "Warning: no tenant can be named e2e-1.34, so it is e2e-1-34."
        ]
    assert hangar.client("e2e-1-34").create(POD, ORPHAN)
    access = hangar.access("e2e-1-34")._replace(certificate=b"", key=b"", token="sesame")
    with pytest.raises(ApiError, match='User "jo" cannot'):
        BlockingClient(access, "test").list(POD)

    changed = FILE.replace("mode: RBAC", "mode: Node")
    assert "extraArgs is not as in the file" in hangar(*create, input=changed).stderr


def test_an_unchanged_file_makes_no_difference(hangar):
    file = "{kind: Cluster, apiVersion: kind.x-k8s.io/v1alpha4}"
    create = ("create", "same", "--config=-", "--nodes=0", "--replicas=0", "--no-merge")
    for _ in range(2):
        assert "Warning" not in hangar(*create, input=file).stderr


def test_a_manifest_may_disable_a_plugin_that_is_on_by_default(hangar):
    flags = {"apiServer": ["--disable-admission-plugins", "ServiceAccount"]}
    hangar.apply(tenant_manifest("t", 1, deployment={"extraArgs": flags}))
    assert hangar.client("t").create(POD, ORPHAN)
