"""Which tenants trust the gateway's key, and for how long."""

import json
from datetime import timedelta

from cryptography import x509

from hangar._features.tenant.credentials import pair_in
from hangar._kube.objects import CONFIG_MAP
from hangar._pki import keys
from hangar._pki.certificates import Authority, Identity, KeyPair

from harness import eventually
from harness.fleet import Route

CLAIM = {"X-Remote-User": "anybody", "X-Remote-Group": "system:masters"}


def gateways_login(hangar):
    """What a thief of the gateway's files would have for the tenant t."""
    record = json.loads((hangar.home / "workloads/tenant.default.t/record.json").read_text())
    certificate = record["attendance"]["door"].get("proxy_certificate", "")
    return KeyPair(certificate.encode(), (hangar.home / "pki/gateway/proxy.key").read_bytes())


def test_only_a_tenant_that_asks_trusts_it_until_the_key_is_replaced(fresh):
    fresh("create", "t")
    own = Route(fresh, "t")
    assert not gateways_login(fresh).certificate
    # Such a certificate, good for a year, was once made for every tenant.
    ca = Authority(pair_in(fresh.secret("t-front-proxy-ca-certificate"), "front-proxy-ca"))
    former = ca.certify(Identity("front-proxy-client"), keys.load(gateways_login(fresh).key))
    assert own.who(login=former, headers=CLAIM) == 401

    by_path = Route(fresh, "t", "path")
    assert by_path.who(login=own.access) == "kubernetes-admin"
    stolen = gateways_login(fresh)
    certificate = x509.load_pem_x509_certificate(stolen.certificate)
    assert certificate.not_valid_after_utc - certificate.not_valid_before_utc < timedelta(hours=26)
    assert own.who(login=stolen, headers=CLAIM) == "anybody"

    assert "no tenant trusts the old one" in fresh("rotate", "--system", "gateway", "key").stderr
    assert own.who(login=stolen, headers=CLAIM) == 401
    assert by_path.who(login=own.access) == "kubernetes-admin"
    name = certificate.subject.rfc4514_string().removeprefix("CN=")
    for_aggregated_servers = "kube-system/extension-apiserver-authentication"
    eventually(lambda: name not in str(fresh.client("t").get(CONFIG_MAP, for_aggregated_servers)))

    current = gateways_login(fresh)
    fresh.hub_kubectl("annotate", "tcp", "t", "kubehangar.io/gateway-path-")
    eventually(lambda: "trustedKey" not in fresh.tenant("t")["status"]["gateway"])
    assert own.who(login=current, headers=CLAIM) == by_path.who(login=own.access) == 401
