"""Hangar's certificates and in-tenant objects, beside those of the real kubeadm."""

import pytest
import yaml
from cryptography import x509

from hangar._kube import kubeconfig, objects
from hangar._kube.blocking import BlockingClient
from hangar._kube.objects import CONFIG_MAP, includes, key_of

from harness.kubeadm import UNUSED_ADDRESS, init_phases


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("kubeadm")


@pytest.fixture(scope="module")
def kubeadm(shared_home, directory):
    return init_phases(shared_home, directory)


def essence(pem):
    certificate = x509.load_pem_x509_certificate(pem)
    usages = (x509.KeyUsage, x509.ExtendedKeyUsage, x509.BasicConstraints)
    return (
        set(certificate.subject),
        certificate.issuer,
        {e.value for e in certificate.extensions if isinstance(e.value, usages)},
        (certificate.not_valid_after_utc - certificate.not_valid_before_utc).days,
    )


def test_certificates_match(hangar, kubeadm, directory):
    kubeadm("certs", "all")
    for secret, file in {
        "ca": "ca.crt",
        "api-server-certificate": "apiserver.crt",
        "api-server-kubelet-client-certificate": "apiserver-kubelet-client.crt",
        "front-proxy-ca-certificate": "front-proxy-ca.crt",
    }.items():
        ours = hangar.secret(f"demo-{secret}")[file]
        assert essence(ours) == essence((directory / file).read_bytes()), file
    file = "front-proxy-client.crt"
    subject, *rest = essence(hangar.secret("demo-front-proxy-client-certificate")[file])
    assert tuple(rest) == essence((directory / file).read_bytes())[1:]
    assert [attribute.value for attribute in subject] == ["kube-aggregator"]

    def names(pem):
        extensions = x509.load_pem_x509_certificate(pem).extensions
        found = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        return {str(name.value) for name in found} - {UNUSED_ADDRESS}

    served = hangar.secret("demo-api-server-certificate")["apiserver.crt"]
    assert names(served) >= names((directory / "apiserver.crt").read_bytes())

    kubeadm("kubeconfig", "all", "--kubeconfig-dir", directory)
    for name in ("admin", "super-admin", "controller-manager", "scheduler"):
        ours = hangar.secret(f"demo-{name.removeprefix('super-')}-kubeconfig")[f"{name}.conf"]
        theirs = kubeconfig.load(directory / f"{name}.conf")
        assert essence(kubeconfig.parse(ours, name).certificate) == essence(theirs.certificate)


def test_objects_for_joining_match(hangar, kubeadm, directory):
    # The hub is a cluster that has none of them yet.
    target = ("--kubeconfig", hangar.home / "pki/hub.kubeconfig")
    kubeadm("certs", "ca")
    kubeadm("upload-config", "all", *target)
    kubeadm("bootstrap-token", *target)
    tenant, compared = hangar.client("demo"), 0
    for kind in (
        objects.ROLE,
        objects.ROLE_BINDING,
        objects.CLUSTER_ROLE,
        objects.CLUSTER_ROLE_BINDING,
    ):
        for theirs in hangar.hub.list(kind)["items"]:
            if theirs["metadata"]["name"].startswith("kubeadm:"):
                key, compared = key_of(theirs), compared + 1
                del theirs["metadata"]
                assert includes(tenant.get(kind, key), theirs), key
    assert compared >= 11

    def both(key, field):
        texts = (client.get(CONFIG_MAP, key)["data"][field] for client in (tenant, hangar.hub))
        return [yaml.safe_load(t.replace(str(directory), "/etc/kubernetes/pki")) for t in texts]

    for ours, theirs in (
        both("kube-system/kubelet-config", "kubelet"),
        both("kube-system/kubeadm-config", "ClusterConfiguration"),
    ):
        assert includes(theirs, ours)
    ours, theirs = (info["clusters"][0] for info in both("kube-public/cluster-info", "kubeconfig"))
    assert (ours["name"], set(ours["cluster"])) == (theirs["name"], set(theirs["cluster"]))


def test_the_join_commands_token_reads_what_a_node_needs(hangar):
    _, _, endpoint, _, token, _, _ = hangar("join-command", "demo").stdout.split()
    access = kubeconfig.Access(f"https://{endpoint}", hangar.access("demo").ca)
    info = BlockingClient(access, "test").get(CONFIG_MAP, "kube-public/cluster-info")
    assert f"jws-kubeconfig-{token.partition('.')[0]}" in info["data"]
    node = BlockingClient(access._replace(token=token), "test")
    assert node.get(CONFIG_MAP, "kube-system/kubelet-config")["data"]
