import codecs
import json

import pytest

from hangar._api.node_set import NodeSetSpec
from hangar._api.tenant import TenantSpec
from hangar._cli.create import create
from hangar._cli.kind.translation import Translation
from hangar._client.blueprint import Blueprint
from hangar._kube.objects import dig
from hangar._support.errors import BadInput

HEADER = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n"
NO_OPTIONS = {option.name: None for option in create.params}
INGRESS = """\
nodes:
- role: control-plane
  labels: {rack: 7}
  kubeadmConfigPatches:
  - |
    kind: InitConfiguration
    nodeRegistration:
      kubeletExtraArgs:
        node-labels: "ingress-ready=true"
  extraPortMappings:
  - {containerPort: 80, hostPort: 8080, protocol: tcp}
"""


@pytest.fixture
def translate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def translate(body, encode=str.encode):
        (tmp_path / "kind.yaml").write_bytes(encode(HEADER + body))
        return Translation("kind.yaml")

    return translate


def specs(file, **options):
    blueprint = Blueprint(NO_OPTIONS | options, file)
    tenant, node_set = blueprint.tenant("default/t", "1.34.3")["spec"], blueprint.node_set_spec()
    TenantSpec.model_validate(tenant)
    NodeSetSpec.model_validate(node_set)
    return tenant, node_set


def patched(document):
    return f"kubeadmConfigPatches: {json.dumps([json.dumps(document)])}"


@pytest.mark.parametrize(
    ("roles", "replicas", "nodes"),
    [("", 1, 1), ("c", 1, 1), ("ccc", 3, 1), ("cww", 1, 2), ("wcwcc", 3, 2)],
)
def test_roles_become_replicas_and_nodes(translate, roles, replicas, nodes):
    entries = [{"role": {"c": "control-plane", "w": "worker"}[role]} for role in roles]
    tenant, node_set = specs(translate(f"nodes: {json.dumps(entries)}"))
    assert dig(tenant, "controlPlane.deployment.replicas") == replicas
    assert node_set["replicas"] == nodes


def test_the_first_node_stands_in_for_the_control_plane(translate):
    workers = "- {role: worker, labels: {a: b}}\n- {role: worker, labels: {c: d}}"
    first, second = specs(translate(INGRESS + workers))[1]["nodes"]
    assert first == {
        "labels": {"rack": "7", "ingress-ready": "true", "a": "b"},
        "ports": [{"hostAddress": "0.0.0.0", "hostPort": 8080, "nodePort": 80, "protocol": "TCP"}],
    }
    assert second == {"labels": {"c": "d"}}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"# Ours.\n---\n---\n{text}\n---\n# The end.\n".encode(),
        lambda text: f"{text}networking:\nfeatureGates:\n".encode(),
    ],
)
def test_files_as_people_save_them(translate, encode):
    assert specs(translate(INGRESS, encode)) == specs(translate(INGRESS))


@pytest.mark.parametrize(
    "extra_args",
    [
        {"v": 2, "profiling": False},
        [{"name": "v", "value": "2"}, {"name": "profiling", "value": "false"}],
    ],
)
def test_flags_in_both_of_kubeadms_forms(translate, extra_args):
    patch = {"kind": "ClusterConfiguration", "scheduler": {"extraArgs": extra_args}}
    tenant, _ = specs(translate(patched(patch)))
    flags = dig(tenant, "controlPlane.deployment.extraArgs")
    assert flags == {"scheduler": ["--v=2", "--profiling=false"]}


def test_a_json_patch_adds_a_name_to_the_certificate(translate):
    step = {"op": "add", "path": "/apiServer/certSANs/-", "value": "api.test"}
    entry = {"kind": "ClusterConfiguration", "patch": json.dumps([step])}
    tenant, _ = specs(translate(f"kubeadmConfigPatchesJSON6902: {json.dumps([entry])}"))
    assert tenant["networkProfile"]["certSANs"] == ["api.test"]


def test_a_flag_finds_the_file_that_is_mounted_for_it(translate, tmp_path):
    flags = {"audit-policy-file": "/etc/policies/audit.yaml", "audit-log-path": "-"}
    patch = patched({"kind": "ClusterConfiguration", "apiServer": {"extraArgs": flags}})
    mounts = "nodes: [{extraMounts: [{hostPath: here, containerPath: /etc/policies}]}]"
    tenant, _ = specs(translate(f"{patch}\n{mounts}"))
    assert dig(tenant, "controlPlane.deployment.extraArgs.apiServer") == [
        f"--audit-policy-file={tmp_path}/here/audit.yaml",
        "--audit-log-path=-",
    ]


def test_options_win_over_the_file(translate):
    file = translate(INGRESS + "featureGates: {A: true, B: true}")
    tenant, node_set = specs(file, feature_gates="B=false", nodes=3, ports=[])
    flags = dig(tenant, "controlPlane.deployment.extraArgs.scheduler")
    assert flags == ["--feature-gates=A=true,B=false"]
    assert (node_set["replicas"], node_set["nodes"][0]["ports"]) == (3, [])


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("kindest/node:v1.33.4", "1.33.4"),
        ("mirror.test:5000/kindest/node:v1.32.3@sha256:ab", "1.32.3"),
        ("kindest/node:latest", None),
    ],
)
def test_the_version_is_in_the_tag(translate, image, version):
    assert translate(f"nodes: [{{image: '{image}'}}]").options["kubernetes_version"] == version


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (
            patched(
                {
                    "kind": "ClusterConfiguration",
                    "apiServer": {"extraArgs": {"audit-log-path": "/a"}},
                }
            ),
            "--audit-log-path",
        ),
        ("networking: {kubeProxyMode: ipvs}", "networking.kubeProxyMode"),
        ("networking: {apiServerAddress: 0.0.0.0}", "networking.apiServerAddress"),
        ("nodes: [{image: 'mine:v1.33.4'}]", "nodes[0].image"),
        (
            "nodes: [{image: 'kindest/node:v1.33.4'}, {image: 'kindest/node:v1.34.0'}]",
            "nodes[1].image",
        ),
        (
            "nodes: [{extraMounts: [{hostPath: a, containerPath: /a, selinuxRelabel: true}]}]",
            "nodes[0].extraMounts[0].selinuxRelabel",
        ),
        (
            "nodes: [{extraPortMappings: [{containerPort: 1, listenAddress: '::1'}]}]",
            "nodes[0].extraPortMappings[0]",
        ),
        (patched({"kind": "KubeProxyConfiguration", "mode": "x"}), "KubeProxyConfiguration.mode"),
        (
            patched({"kind": "ClusterConfiguration", "apiServer": {"extraVolumes": []}}),
            "ClusterConfiguration.apiServer.extraVolumes",
        ),
        (
            "kubeadmConfigPatchesJSON6902: [{kind: X, patch: '[{op: remove, path: /a}]'}]",
            "kubeadmConfigPatchesJSON6902[0] remove /a",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named(translate, body, field):
    (named,) = translate(body).unhonoured
    assert field in named


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("nodes: [{labels: {v: 1.10}}]", "got `float`"),
        ("node: []", "unknown field `node`"),
        ("nodes: [{role: master}]", r"nodes\[0\].role"),
        ("nodes: [{role: worker}]", "at least one control-plane"),
        (f"nodes: [{{}}{', {role: worker}' * 33}]", "at most 32 workers"),
        ("nodes: [{extraPortMappings: [{containerPort: 70000}]}]", "containerPort"),
        ("nodes: [{extraPortMappings: [{containerPort: 1, listenAddress: me}]}]", "listenAddress"),
        ("kubeadmConfigPatches: ['a: b']", "has no kind"),
        ("kubeadmConfigPatches: ['a: [']", r"kubeadmConfigPatches\[0\]"),
        (patched({"kind": "ClusterConfiguration", "apiServer": {"extraArgs": ["-v"]}}), "neither"),
        ("containerdConfigPatchesJSON6902: ['a: b']", "not a list of JSON patch"),
        ("---\n" + HEADER, "not one document"),
    ],
)
def test_mistakes_are_named(translate, body, complaint):
    with pytest.raises(BadInput, match=f"^kind.yaml.*{complaint}"):
        translate(body)
