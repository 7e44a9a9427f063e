import json
from base64 import b64decode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from hangar._kube import kubeconfig
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import (
    CONFIG_MAP,
    NAMESPACE,
    NODE,
    SECRET,
    SERVICE_ACCOUNT,
    Kind,
    dig,
    encode_data,
)
from hangar._kube.verbs import ApiError
from hangar._pki import keys
from hangar._pki.certificates import Authority, Identity

from harness import eventually, tenant_manifest
from harness.killing import killing
from harness.kms import SecretUser
from harness.objects import secret_data


def lets_in(access):
    try:
        BlockingClient(access, "test").list(NAMESPACE)
    except ApiError as error:
        # A token's owner has no rights here, and is told so by name.
        return "system:serviceaccount" in str(error)
    return True


def with_token(access, token):
    return kubeconfig.Access(access.server, access.ca, token=token)


def test_a_rotation_trusts_both_until_it_is_finished(hangar, tmp_path):
    hangar("create", "a", "--replicas=2")
    old, client = hangar.access("a"), hangar.client("a")
    client.create(NODE, NODE.new("elsewhere"))
    client.create(SERVICE_ACCOUNT, SERVICE_ACCOUNT.new("default/robot"))
    of_robot = {"annotations": {"kubernetes.io/service-account.name": "robot"}}
    client.create(
        SECRET, SECRET.new("default/t", of_robot, type="kubernetes.io/service-account-token")
    )
    token = eventually(lambda: secret_data(client.get(SECRET, "default/t")).get("token")).decode()

    def step_of(request):
        if request["name"] == "a-ca":
            return json.loads(b64decode(request["object"]["data"]["rotation.json"]))["phase"]
        return "the signer" if request["name"] == "a-sa-certificate" else None

    with (
        killing(hangar, tmp_path, SECRET, ["secrets"], step_of) as tries,
        SecretUser(old) as writer,
    ):
        shown = hangar("rotate", "a", "ca").stdout
    assert writer.errors == [] and tries.keys() >= {"Trusting", "Switching", "Waiting"}
    assert "Node elsewhere" in shown and "Secret default/t" in shown
    new = hangar.access("a")
    assert kubeconfig.load(hangar.kubeconfig).certificate == new.certificate != old.certificate
    assert lets_in(old) and lets_in(new) and lets_in(with_token(old, token))

    assert "2 still depend" in hangar("rotate", "a", "ca", "--finish", status=1).stderr
    assert "Node elsewhere" in hangar("describe", "a").stdout
    client.delete(NODE, "elsewhere")
    client.patch(SECRET, "default/t", {"data": {"token": None}})
    renewed = eventually(
        lambda: secret_data(client.get(SECRET, "default/t")).get("token")
    ).decode()
    hangar("rotate", "a", "ca", "--finish")
    assert not lets_in(old) and not lets_in(with_token(new, token))
    assert lets_in(new) and lets_in(with_token(old, renewed)), "the old CA still vouches for it"
    ca, client = hangar.secret("a-ca"), hangar.client("a")
    assert "previous.crt" not in ca and hangar.access("a").ca == ca["ca.crt"]
    told = client.get(CONFIG_MAP, "kube-system/extension-apiserver-authentication")
    assert told["data"]["client-ca-file"].encode() == ca["ca.crt"]

    hangar("rotate", "a", "certificates")
    assert kubeconfig.load(hangar.kubeconfig).certificate != new.certificate
    assert lets_in(new) and lets_in(kubeconfig.load(hangar.kubeconfig))


def test_a_backup_brings_back_the_stage_that_it_was_taken_in(hangar, tmp_path):
    hangar.put(tenant_manifest("a"))
    first = hangar.secret("a-ca")
    hangar("backup", "a", "--to", before := tmp_path / "before")
    hangar("rotate", "a", "ca")
    second = hangar.secret("a-ca")
    hangar("backup", "a", "--to", during := tmp_path / "during")
    assert "is unknown" in hangar("rotate", "a", "ca", "--finish", status=1).stderr
    hangar("rotate", "a", "ca", "--finish", "--force")
    last = hangar.secret("a-ca")
    hangar("restore", "a", "--from", before, "--accept-data-loss")
    assert hangar.secret("a-ca") == last  # What was revoked stays so.
    for archive, held, phase in ((during, second, "Waiting"), (before, first, "Complete")):
        hangar("restore", "a", "--from", archive, "--accept-data-loss", "--keep-identity")
        assert hangar.secret("a-ca") == held
        eventually(lambda p=phase: dig(hangar.tenant("a"), "status.caRotation.phase") == p)


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["ca"], 1, "is your own"),
        (["ca", "--finish"], 2, "No rotation"),
        (["encryption-key"], 2, "not encrypted"),
    ],
)
def test_what_cannot_be_rotated_is_refused(hangar, words, status, cause):
    pair = Authority.create("own").pair
    own = {"ca.crt": pair.certificate, "ca.key": pair.key}
    hangar.hub.create(SECRET, SECRET.new("default/a-ca", data=encode_data(own)))
    hangar.put(tenant_manifest("a"))
    assert cause in hangar("rotate", "a", *words, status=status).stderr
    assert hangar.secret("a-ca")["ca.crt"] == pair.certificate
    hangar.drop("a")
    hangar.hub.delete(SECRET, "default/a-ca")


def test_a_node_stops_depending_on_the_old_ca_when_it_is_issued_a_certificate(hangar):
    def dependents():
        hangar("rotate", "a", "ca", "--finish", status=1)
        return hangar.tenant("a")["status"]["caRotation"]["dependents"]

    hangar("create", "a")
    (client := hangar.client("a")).create(NODE, NODE.new("far"))
    hangar("rotate", "a", "ca")
    assert dependents() == ["Node far"]
    request = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(Identity("system:node:far", ("system:nodes",)).subject)
        .sign(keys.generate(), SHA256())
    )
    spec = encode_data({"request": request.public_bytes(Encoding.PEM)}) | {
        "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        "usages": ["digital signature", "client auth"],
    }
    kind = Kind(
        "certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests", False
    )
    client.create(kind, kind.new("far", spec=spec))
    hangar("kubectl", "a", "--", "certificate", "approve", "far")
    eventually(lambda: dependents() == ["The tokens of pods on far, for up to an hour"])
    hangar("rotate", "a", "ca", "--finish", "--force")
