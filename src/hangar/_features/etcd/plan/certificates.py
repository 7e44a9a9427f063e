"""The certificates that a cluster needs, and how it gets from one CA to another."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from hangar._features.etcd.plan.cluster import OPERATOR, SERVER, Cluster
from hangar._features.etcd.resource.tls import Issuer
from hangar._kube.objects import CERTIFICATE, Object, pruned
from hangar._pki import trust
from hangar._pki.certificates import Identity, KeyPair
from hangar._support.address import LOOPBACK


class Material(NamedTuple):
    pair: KeyPair
    ca: bytes

    @classmethod
    def of(cls, data: Mapping[str, bytes]) -> Self:
        certificate, key, ca = (data.get(name, b"") for name in ("tls.crt", "tls.key", "ca.crt"))
        return cls(KeyPair(certificate, key), ca)

    @property
    def data(self) -> dict[str, bytes]:
        held = {"tls.crt": self.pair.certificate, "tls.key": self.pair.key, "ca.crt": self.ca}
        return {name: content for name, content in held.items() if content}

    @property
    def anchors(self) -> set[bytes]:
        """None, if it is unusable."""
        try:
            self.pair.load()
            return trust.anchors(self.pair.certificate, self.ca)
        except ValueError:
            return set()


Side = dict[str, Material]
"""By role: the server's and the operator's, or the peers'. They share their bundle."""


def identity(cluster: Cluster, role: str) -> Identity:
    """With the names for every runtime."""
    if role == OPERATOR:
        return Identity("root")
    service = f"{cluster.name}.{cluster.namespace}.svc"
    hosts = [f"*.{service}"]
    if role == SERVER:
        hosts += [service, f"{cluster.name}-client.{cluster.namespace}.svc"]
    hosts += [*(f"{host}.{cluster.options.domain}" for host in hosts), "localhost", LOOPBACK]
    return Identity(f"etcd-{role}", hosts=frozenset(hosts), also_client=True)


def usages(cluster: Cluster, role: str) -> list[str]:
    """With mutual TLS, etcd's HTTP gateway logs in with the server's certificate."""
    if role == OPERATOR:
        return ["clientAuth"]
    return ["serverAuth"] if role == SERVER and not cluster.mutual else list(trust.USAGES)


def issued_secret(cluster: Cluster, role: str) -> str:
    return f"{cluster.name}-{role}-tls"


def certificate(cluster: Cluster, role: str, issuer: Issuer) -> Object:
    """For cert-manager."""
    wanted = identity(cluster, role)
    spec = {
        "secretName": issued_secret(cluster, role),
        "commonName": wanted.common_name,
        "dnsNames": sorted(wanted.hosts - {LOOPBACK}),
        "ipAddresses": sorted(wanted.hosts & {LOOPBACK}),
        "usages": ["digital signature", "client auth", *(["server auth"] if wanted.hosts else [])],
        "privateKey": {"algorithm": "ECDSA", "size": 256, "rotationPolicy": "Always"},
        "issuerRef": {"name": issuer.name, "kind": issuer.kind, "group": "cert-manager.io"},
    }
    return CERTIFICATE.new(f"{cluster.key}-{role}", cluster.metadata(), spec=pruned(spec))


def staged(in_use: Side, source: Side, *, settled: bool) -> Side:
    """What to use next. `settled` says that every member runs, and trusts what is `in_use`.

    A new CA takes three stages: trust both, switch the certificates, drop the old one.
    """
    if not all(role in in_use and in_use[role].anchors for role in source):
        return source
    both = trust.joined(*(side[role].ca for side in (in_use, source) for role in source))
    widened = {role: Material(in_use[role].pair, both) for role in source}
    switched = {role: Material(source[role].pair, both) for role in source}
    if all(widened[role].anchors == switched[role].anchors for role in source):
        return source if settled else switched
    return switched if settled and widened == in_use else widened
