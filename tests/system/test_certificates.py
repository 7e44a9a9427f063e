from datetime import timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from hangar._features.tenant.credentials import pair_in
from hangar._kube.objects import SECRET, annotations_of, encode_data
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports

from harness import eventually, tenant_manifest
from harness.names import ROTATE_ANNOTATION, TENANT


def load(pem):
    return x509.load_pem_x509_certificate(pem)


def server_certificate(hangar, name):
    return load(hangar.secret(f"{name}-api-server-certificate")["apiserver.crt"])


def hosts(certificate):
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def test_ecdsa_by_default_and_rsa_on_request(hangar):
    assert isinstance(server_certificate(hangar, "demo").public_key(), ec.EllipticCurvePublicKey)
    hangar("create", "old-style", "--replicas=0", "--key-algorithm=RSA-2048", "--no-merge")
    ca = load(hangar.secret("old-style-ca")["ca.crt"])
    for certificate in (ca, server_certificate(hangar, "old-style")):
        assert isinstance(certificate.public_key(), rsa.RSAPublicKey)
    assert "old-style" not in hangar.kubeconfig.read_text()


def test_a_supplied_ca_is_used_and_outlives_the_tenant(hangar):
    pair = Authority.create("mine", "RSA-2048").pair
    supplied = {"ca.crt": pair.certificate.replace(b"\n", b"\r\n"), "ca.key": pair.key}
    hangar.hub.create(SECRET, SECRET.new("default/own-ca", data=encode_data(supplied)))
    hangar.put(tenant_manifest("own"))
    server_certificate(hangar, "own").verify_directly_issued_by(load(pair.certificate))
    hangar.drop("own")
    assert hangar.secret("own-ca").items() >= supplied.items()
    assert "ownerReferences" not in hangar.hub.get(SECRET, "default/own-ca")["metadata"]


def test_an_unusable_ca_is_reported_and_never_overwritten(hangar):
    one, other = Authority.create("one").pair, Authority.create("other").pair
    mismatched = {"ca.crt": one.certificate, "ca.key": other.key}
    hangar.hub.create(SECRET, SECRET.new("default/typo-ca", data=encode_data(mismatched)))
    message = hangar.put(tenant_manifest("typo"), "InvalidSecret")
    assert "default/typo-ca" in message and "does not belong" in message
    assert hangar.secret("typo-ca") == mismatched
    hangar.hub.patch(SECRET, "default/typo-ca", {"data": encode_data({"ca.key": one.key})})
    hangar.until("typo", "Stopped")


def test_leaves_are_reissued_on_request_on_loss_and_when_the_spec_changes(hangar):
    hangar.put(tenant_manifest("leaves"))
    ca, first = hangar.secret("leaves-ca"), server_certificate(hangar, "leaves")
    key = "default/leaves-api-server-certificate"

    hangar.hub.patch(SECRET, key, {"metadata": {"annotations": {ROTATE_ANNOTATION: ""}}})
    eventually(lambda: annotations_of(hangar.hub.get(SECRET, key))[ROTATE_ANNOTATION])
    assert server_certificate(hangar, "leaves") != first

    hangar.hub.delete(SECRET, "default/leaves-admin-kubeconfig")
    eventually(lambda: hangar.secret("leaves-admin-kubeconfig"))

    allocated, port = hangar.access("leaves").server, ports.allocate(())
    profile = {"address": "127.0.0.7", "port": port, "certSANs": ["api.example.test"]}
    hangar.put(tenant_manifest("leaves", networkProfile=profile))
    assert {"127.0.0.7", "api.example.test"} <= hosts(server_certificate(hangar, "leaves"))
    assert hangar.access("leaves").server == f"https://127.0.0.7:{port}"

    hangar.hub.patch(TENANT, "default/leaves", {"spec": {"networkProfile": None}})
    hangar.until("leaves", "Stopped")
    assert hosts(server_certificate(hangar, "leaves")) == hosts(first)
    assert hangar.access("leaves").server == allocated
    assert hangar.secret("leaves-ca") == ca


def test_a_leaf_that_the_user_replaces_during_a_pass_is_kept(hangar):
    hangar.put(tenant_manifest("busy"))
    ca = Authority(pair_in(hangar.secret("busy-front-proxy-ca-certificate"), "front-proxy-ca"))
    name = "default/busy-front-proxy-client-certificate"
    for number in range(20):
        pair = ca.issue(Identity("kube-aggregator"))
        data = {"front-proxy-client.crt": pair.certificate, "front-proxy-client.key": pair.key}
        hangar.hub.patch(
            TENANT, "default/busy", {"spec": {"networkProfile": {"port": number + 1}}}
        )
        hangar.hub.patch(SECRET, name, {"data": encode_data(data)})
        hangar.until("busy", "Stopped")
        assert hangar.secret(name) == data


def test_a_leaf_is_renewed_before_it_expires(hangar):
    hangar.put(tenant_manifest("ageing"))
    ca = Authority(pair_in(hangar.secret("ageing-front-proxy-ca-certificate"), "front-proxy-ca"))
    brief = ca.issue(Identity("kube-aggregator"), validity=timedelta(seconds=9))
    name = "default/ageing-front-proxy-client-certificate"
    data = {"front-proxy-client.crt": brief.certificate, "front-proxy-client.key": brief.key}
    hangar.hub.patch(SECRET, name, {"data": encode_data(data)})
    eventually(lambda: hangar.secret(name) != data)
    renewed = load(hangar.secret(name)["front-proxy-client.crt"])
    issued_at = renewed.not_valid_after_utc - timedelta(days=365)
    assert brief.renewal_time - timedelta(seconds=1) <= issued_at
    assert issued_at < load(brief.certificate).not_valid_after_utc


def test_a_copy_of_another_tenants_ca_counts_as_supplied(hangar):
    original = hangar.hub.get(SECRET, "default/demo-ca")
    metadata = {field: original["metadata"][field] for field in ("labels", "ownerReferences")}
    hangar.hub.create(SECRET, SECRET.new("default/twin-ca", metadata, data=original["data"]))
    hangar.put(tenant_manifest("twin"))
    assert hangar.secret("twin-ca") == hangar.secret("demo-ca")
