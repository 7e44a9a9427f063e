import codecs
import json

import pytest

from hangar._api.tenant_spec import TenantSpec
from hangar._client.blueprint import Blueprint
from hangar._client.kind.translation import Translation
from hangar._features.nodes.resource import NodeSetSpec
from hangar._features.tenant.command.create import create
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
    TenantSpec.parse(tenant)
    NodeSetSpec.parse(node_set)
    return tenant, node_set


def patched(*documents):
    return f"kubeadmConfigPatches: {json.dumps([*map(json.dumps, documents)])}"


def api_server(flags, version=None, **more):
    header = {"apiVersion": f"kubeadm.k8s.io/{version}"} if version else {}
    return header | {"kind": "ClusterConfiguration", "apiServer": {"extraArgs": flags, **more}}


def json_patched(*steps, **target):
    entry = {"kind": "ClusterConfiguration", "patch": json.dumps(steps), **target}
    return f"kubeadmConfigPatchesJSON6902: {json.dumps([entry])}"


def flags_of(file, component="apiServer", **options):
    return dig(specs(file, **options)[0], f"controlPlane.deployment.extraArgs.{component}", [])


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
        "labels": {"ingress-ready": "true", "a": "b"},  # The patch replaces `labels`.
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


@pytest.mark.parametrize(("kubernetes", "applied"), [("1.35.0", "v1beta3"), ("1.36.0", "v1beta4")])
def test_only_the_patch_for_kinds_version_of_kubeadm_applies(translate, kubernetes, applied):
    each = [api_server({f"for-{v}": "1"}, v) for v in ("v1beta2", "v1beta3", "v1beta4")]
    step = {"op": "add", "path": "/apiServer/extraArgs/old", "value": "1"}
    old = json_patched(step, group="kubeadm.k8s.io", version="v1beta2")
    file = translate(f"{patched(*each)}\n{old}\nnodes: [{{image: 'kindest/node:v{kubernetes}'}}]")
    assert (flags_of(file), file.unhonoured) == ([f"--for-{applied}=1"], [])


def test_later_patches_replace_and_remove(translate):
    top = patched(
        api_server({"a": "top", "b": "top", "c": "top", "d": "top"}),
        api_server({"b": None, "feature-gates": "B=true"}),
    )
    removal = json_patched({"op": "remove", "path": "/apiServer/extraArgs/c"})
    nodes = (
        f"nodes: [{{{patched(api_server({'a': 'first'}))}}}, {{{patched(api_server({'d': 2}))}}}]"
    )
    file = translate(f"featureGates: {{A: true}}\n{removal}\n{top}\n{nodes}")
    assert flags_of(file) == ["--feature-gates=B=true", "--a=first", "--d=top"]
    assert flags_of(file, "scheduler") == ["--feature-gates=A=true"]
    assert specs(file)[1]["template"] == {"kubeletConfiguration": {"featureGates": {"A": True}}}
    assert flags_of(file, feature_gates="B=false")[0] == "--feature-gates=B=false"


def test_kubelets_are_configured_as_kubeadm_does_it(translate):
    def joining(value):
        flags = {"kubeletExtraArgs": {"register-with-taints": value}}
        return {"kind": "JoinConfiguration", "nodeRegistration": flags}

    first, worker = ({"kind": "KubeletConfiguration", "maxPods": n} for n in (7, 8))
    entries = f"{{{patched(first)}}}, {{role: worker, {patched(worker, joining('b:NoSchedule'))}}}"
    file = translate(f"{patched(joining('a:NoSchedule'))}\nnodes: [{entries}, {{role: worker}}]")
    node_set = specs(file)[1]
    assert node_set["template"] == {"kubeletConfiguration": {"maxPods": 7}}
    assert node_set["nodes"] == [
        {"kubeletExtraArgs": [f"--register-with-taints={key}:NoSchedule"]} for key in "ba"
    ]


@pytest.mark.parametrize(
    ("volumes", "mounts", "value", "found"),
    [
        ({"/pod": "/node"}, {"/node": "/host", "/pod": "/decoy"}, "/pod/f", "/host/f"),
        ({"/pod/f": "/node/g"}, {"/node/": "/host"}, "/pod/f", "/host/g"),
        ({"/p": "/a", "/p/q": "/b"}, {"/a": "/decoy", "/b": "/host"}, "/p/q/f", "/host/f"),
        ({"/n": "/n"}, {"/n": "/decoy", "/n/f": "/host/f"}, "/n/f", "/host/f"),
        ({"/n": "/n"}, {"/n/a": "/decoy", "/n/b": "/host"}, "/n/a/../b/f", "/host/f"),
        ({"/n": "/n"}, {"/n": "/host"}, "/n/c,/n/k:a.test", "/host/c,/host/k:a.test"),
    ],
)
def test_a_path_leads_through_the_volumes_and_then_the_mounts(
    translate, volumes, mounts, value, found
):
    volumes = [{"name": at, "mountPath": at, "hostPath": to} for at, to in volumes.items()]
    mounts = [{"containerPath": at, "hostPath": to} for at, to in mounts.items()]
    flags = {"tls-sni-cert-key": value, "not-a-file-but-a-prefix": value}
    patch = patched(api_server(flags, extraVolumes=volumes))
    file = translate(f"{patch}\nnodes: {json.dumps([{'extraMounts': mounts}])}")
    assert flags_of(file) == [f"--tls-sni-cert-key={found}", f"--not-a-file-but-a-prefix={value}"]
    assert not file.unhonoured


def test_an_empty_value_is_the_default(translate):
    empty = "networking: {kubeProxyMode: '', ipFamily: ''}\nnodes: [{role: ''}]"
    assert specs(translate(empty)) == specs(translate(""))


@pytest.mark.parametrize(
    ("given", "name"), [("e2e-1.34", "e2e-1-34"), ("1.34.3", "kind-1-34-3"), ("7", "kind-7")]
)
def test_kinds_names_become_tenants_names(translate, given, name):
    assert translate(f"name: {given}").name == name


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
            patched({"kind": "ClusterConfiguration", "apiServer": {"extraEnvs": []}}),
            "ClusterConfiguration.apiServer.extraEnvs",
        ),
        (
            "kubeadmConfigPatchesJSON6902: [{kind: X, patch: '[{op: remove, path: /a}]'}]",
            "kubeadmConfigPatchesJSON6902[0] X.a",
        ),
        (patched(api_server({"v": 2}, "v1beta4")), "while kind would use kubeadm.k8s.io/v1beta3"),
        (patched(api_server({"oidc-ca-file": "/etc/kubernetes/pki/ca.crt"})), "--oidc-ca-file"),
        (
            f"nodes: [{{}}, {{role: worker, {patched(api_server({'v': 2}))}}}]",
            "the ClusterConfiguration of nodes[1]",
        ),
        (
            "nodes: [{extraMounts: [{hostPath: /a, containerPath: /m}]},"
            " {role: worker, extraMounts: [{hostPath: /b, containerPath: /m/}]}]",
            "the mount of /a at /m",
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
        (patched(api_server({"token-auth-file": "/etc/hostname"})), "where nothing is mounted"),
        ("containerdConfigPatchesJSON6902: ['a: b']", "not a list of JSON patch"),
        ("---\n" + HEADER, "not one document"),
    ],
)
def test_mistakes_are_named(translate, body, complaint):
    with pytest.raises(BadInput, match=f"^kind.yaml.*{complaint}"):
        translate(body)
