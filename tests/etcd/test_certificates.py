import socket
import ssl
from datetime import timedelta

import pytest

from hangar._kube.objects import SECRET, encode_data
from hangar._pki.certificates import Authority, Identity, KeyPair
from hangar._support import tls

from harness import eventually
from harness.etcd_cluster import MUTUAL, ManagedEtcd, etcd_manifest
from harness.etcd_writer import EtcdWriter
from harness.objects import condition_of

CA = Authority.create("theirs")
MEMBER = Identity("etcd", hosts=frozenset(["127.0.0.1"]), also_client=True)
THEIRS = {
    "client": {"serverSecretRef": {"name": "server"}, "operatorClientSecretRef": {"name": "root"}},
    "peer": {"secretRef": {"name": "peer"}},
}


def store(hangar, name, pair, ca=CA):
    data = {"tls.crt": pair.certificate, "tls.key": pair.key, "ca.crt": ca.pair.certificate}
    hangar.hub.apply(SECRET, SECRET.new(f"default/{name}", data=encode_data(data)))


def store_all(hangar):
    for name, identity in {"server": MEMBER, "peer": MEMBER, "root": Identity("root")}.items():
        store(hangar, name, CA.issue(identity))


def greet(etcd, url):
    """With a client's certificate. Returns the other side's, and the first byte of its answer."""
    held = etcd.client_files
    context = tls.client_context(held["ca.crt"], held["tls.crt"], held["tls.key"])
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    host, _, port = url.removeprefix("https://").partition(":")
    with context.wrap_socket(socket.create_connection((host, int(port)), 5)) as connection:
        connection.sendall(b"GET /version HTTP/1.0\r\n\r\n")
        return connection.getpeercert(binary_form=True), connection.recv(1)


def opens_the_peer_port(etcd):
    try:
        return bool(greet(etcd, etcd.command("members")[0]["peerUrls"][0])[1])
    except (ssl.SSLError, ConnectionError):
        return False


def test_built_in_certificates_renew_without_a_restart_or_a_failed_write(etcd):
    brief = {"builtIn": {"validitySeconds": 20}}
    etcd.create(2, tls={"client": brief, "peer": brief})
    pids, served = etcd.pids(), set()
    with EtcdWriter(etcd) as writer:
        eventually(lambda: served.add(greet(etcd, etcd.endpoint)[0]) or len(served) == 3)
    assert not writer.errors and etcd.pids() == pids
    etcd.change(replicas=3)  # The first peer certificate has expired by now.


def test_a_shared_ca_is_reported_and_can_be_left_without_an_outage(etcd):
    store_all(etcd.hangar)
    etcd.create(tls=THEIRS, auth={"enabled": True})
    assert condition_of(etcd.resource, "Isolated")["reason"] == "SharedPeerCA"
    assert opens_the_peer_port(etcd)
    since = condition_of(etcd.resource, "Available")["lastTransitionTime"]
    with EtcdWriter(etcd) as writer:
        etcd.change(tls={"peer": {"secretRef": None, "builtIn": {}}})
    assert (
        not writer.lost()
        and condition_of(etcd.resource, "Available")["lastTransitionTime"] == since
    )
    assert condition_of(etcd.resource, "Isolated")["status"] == "True"
    assert not opens_the_peer_port(etcd)


def test_the_built_in_cas_keep_clients_from_the_peer_port(etcd):
    assert not opens_the_peer_port(etcd.create(1, tls=MUTUAL))


def test_a_bad_certificate_makes_no_member(etcd):
    store_all(etcd.hangar)
    store(etcd.hangar, "peer", CA.issue(Identity("etcd", hosts=frozenset(["elsewhere"]))))
    refusal = etcd.hangar.apply(etcd_manifest(etcd.key, tls=THEIRS), status=1).stderr
    assert "default/peer" in refusal and "lacks the name 127.0.0.1" in refusal
    assert not any(etcd.process(name) or etcd.member(name) for name in etcd.members)


@pytest.fixture(scope="module")
def with_theirs(hangar):
    store_all(hangar)
    yield (
        etcd := ManagedEtcd(hangar, "with-theirs").create(1, tls=THEIRS, auth={"enabled": True})
    )
    etcd.delete()


GOOD = CA.issue(MEMBER)


@pytest.mark.parametrize(
    ("secret", "pair", "cause"),
    [
        ("server", CA.issue(Identity("etcd", hosts=MEMBER.hosts)), "lacks the usage clientAuth"),
        ("server", CA.issue(Identity("etcd")), "lacks the name"),
        ("server", CA.issue(MEMBER, validity=timedelta(seconds=0.01)), "expired"),
        ("peer", Authority.create("other").issue(MEMBER), "no valid CA"),
        ("peer", KeyPair(GOOD.certificate, CA.pair.key), "key"),
        ("peer", KeyPair(b"text", GOOD.key), "PEM"),
        ("root", CA.issue(Identity("somebody")), "common name is not root"),
    ],
    ids=["usage", "name", "expired", "signer", "key", "text", "user"],
)
def test_a_bad_certificate_never_reaches_a_member(with_theirs, secret, pair, cause):
    etcd = with_theirs
    store_all(etcd.hangar)
    etcd.poke("Ready")
    pids = etcd.pids()
    store(etcd.hangar, secret, pair)
    refusal = etcd.poke("InvalidCertificate")
    assert f"Secret default/{secret}" in refusal and cause in refusal
    assert etcd.pids() == pids and etcd.ctl("put", "still", "serving")
