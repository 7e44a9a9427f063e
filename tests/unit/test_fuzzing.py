"""Whatever a file holds, its reader gives a result or BadInput."""

import asyncio
import hashlib
import json
import random
from collections import Counter

import msgspec
import zstandard

from hangar._client.blueprint import Blueprint
from hangar._client.kind.translation import Translation
from hangar._features.backup import archive
from hangar._features.tenant.command.create import create
from hangar._support import yamltext
from hangar._support.errors import BadInput

from harness.fuzzing import ROUNDS, mutated, spoilt

KEY = {"number": 1, "name": "k1", "createdAt": "now", "resources": ["secrets"], "secret": b"s"}
FRAMES = [
    {
        "kind": "tenant",
        "name": "a/b",
        "takenAt": "now",
        "revision": 7,
        "prefix": "/p",
        "spec": {"a": [1]},
        "secrets": {"ca": {"k": b"v"}},
        "encryptionKeys": [KEY],
    },
    [[b"a", b"", 0], [b"b/c", b"value", 60]],
    [],
]
KIND_FILE = yamltext.load_all(
    b"""
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: mine
featureGates: {A: true}
runtimeConfig: {api/all: "true"}
networking: {ipFamily: dual, apiServerAddress: 127.0.0.1, apiServerPort: 6443, dnsSearch: [a],
  podSubnet: "10.1.0.0/16,fd00::/56", kubeProxyMode: ipvs}
containerdConfigPatches: ['[mirrors."localhost:5001"]']
containerdConfigPatchesJSON6902: [[{op: remove, path: /a}]]
kubeadmConfigPatches:
- kind: ClusterConfiguration
  networking: {dnsDomain: a.test}
  scheduler: {extraArgs: [{name: v, value: 2}]}
  apiServer:
    certSANs: [a.test]
    extraArgs: {audit-policy-file: /etc/p/a, enable-admission-plugins: "NodeRestriction,B"}
- {kind: KubeletConfiguration, evictionHard: {a: b}}
kubeadmConfigPatchesJSON6902:
- {kind: ClusterConfiguration, patch: [{op: add, path: /apiServer/certSANs/-, value: b.test}]}
nodes:
- role: control-plane
  image: kindest/node:v1.34.3
  labels: {rack: 7}
  extraMounts: [{hostPath: here, containerPath: /etc/p, readOnly: true}]
  extraPortMappings: [{containerPort: 80, hostPort: 80, listenAddress: 127.0.0.1, protocol: udp}]
  kubeadmConfigPatches:
  - {kind: InitConfiguration, nodeRegistration: {kubeletExtraArgs: {node-labels: "a=b"}}}
- role: worker
""",
    "the sample",
)[0]


def fuzz(read, sample, damage):
    read(sample)
    outcomes = Counter()
    for seed in range(ROUNDS):
        given = damage(random.Random(seed))
        try:
            read(given)
            outcomes["read"] += 1
        except BadInput:
            outcomes["refused"] += 1
        except Exception as error:
            error.add_note(f"Seed {seed}: {given!r:.3000}")
            raise
    assert outcomes.keys() == {"read", "refused"}


def sealed(frames):
    """With a right checksum, as anybody can make one."""
    packed = map(zstandard.compress, frames)
    body = b"hangar-archive 1 id plain\n" + b"".join(len(f).to_bytes(4) + f for f in packed)
    return body + hashlib.sha256(body).digest()


def read_archive(content):
    async def chunks():
        yield content

    async def read():
        await (reader := archive.Reader("it", chunks(), None)).open()
        return [page async for page in reader.pages()]

    return asyncio.run(read())


def test_archives():
    frames = list(map(msgspec.msgpack.encode, FRAMES))

    def damage(chance):
        match chance.randrange(3):
            case 0:
                return sealed(map(msgspec.msgpack.encode, mutated(FRAMES, chance)))
            case 1:
                return sealed(spoilt(f, chance) if chance.random() < 0.5 else f for f in frames)
        body = spoilt(sealed(frames)[:-32], chance)
        return body + hashlib.sha256(body).digest()

    fuzz(read_archive, sealed(frames), damage)


def as_saved(value, name=""):
    """kind has its patches as text within the text."""
    if name == "patch":
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: as_saved(item, key) for key, item in value.items()}
    if isinstance(value, list):
        nested = name in ("kubeadmConfigPatches", "containerdConfigPatchesJSON6902")
        return [json.dumps(item) if nested else as_saved(item) for item in value]
    return value


def test_kind_files(tmp_path):
    def read(content):
        (path := tmp_path / "kind.yaml").write_bytes(content)
        blueprint = Blueprint(
            {option.name: None for option in create.params}, Translation(str(path))
        )
        json.dumps(
            [blueprint.tenant("default/t", "1.34.3"), blueprint.node_set_spec()], allow_nan=False
        )

    def damage(chance):
        if chance.random() < 0.3:
            return spoilt(sample, chance)
        return yamltext.dump(as_saved(mutated(mutated(KIND_FILE, chance), chance))).encode()

    fuzz(read, sample := yamltext.dump(as_saved(KIND_FILE)).encode(), damage)
