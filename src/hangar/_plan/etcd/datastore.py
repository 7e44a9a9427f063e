"""An etcd cluster as a DataStore."""

import re
from collections.abc import Mapping

from hangar._api import names
from hangar._api.etcd.tls import Issuer, Tls
from hangar._kube.objects import Object, dig
from hangar._pki import trust
from hangar._plan.conditions import Finding
from hangar._plan.etcd import versions
from hangar._plan.etcd.certificates import Material
from hangar._plan.etcd.cluster import CLIENT_CA, OPERATOR, PEER, SERVER, Cluster

HIDDEN_LEAKS = ("PlainPeers", "SharedPeerCA", "SharedIssuer")
"""Those that a DataStore cannot find by asking etcd."""


def ca_secret_name(cluster: Cluster) -> str:
    given = cluster.spec.data_store and cluster.spec.data_store.ca_secret_ref
    return given.name if given else cluster.secret_name(CLIENT_CA)


def resource(cluster: Cluster, name: str, endpoint: str) -> Object:
    def pair(secret: str) -> Object:
        place = {"name": secret, "namespace": cluster.namespace}
        return {
            field: {"secretReference": place | {"keyPath": key}}
            for field, key in (("certificate", "tls.crt"), ("privateKey", "tls.key"))
        }

    tls = {
        "certificateAuthority": pair(ca_secret_name(cluster)),
        "clientCertificate": pair(cluster.secret_name(OPERATOR)),
    }
    spec = {"driver": "etcd", "endpoints": [endpoint], "tlsConfig": tls}
    return names.DATASTORE.new(
        name, {"annotations": {names.MADE_FOR_ANNOTATION: cluster.key}}, spec=spec
    )


def leads_to(datastore: Object, cluster: Object) -> bool:
    """Also for one that was written by hand, with any name of a Service or member."""
    name, namespace = (cluster["metadata"][field] for field in ("name", "namespace"))
    in_cluster = rf"([-a-z0-9]+\.{name}|{name}|{name}-client)\.{namespace}(\.svc.*)?:2379"
    return any(
        endpoint == dig(cluster, "status.endpoint") or re.fullmatch(in_cluster, endpoint)
        for endpoint in dig(datastore, "spec.endpoints", [])
    )


def _cluster_issuer(tls: Tls) -> Issuer | None:
    client, peer = tls.client and tls.client.cert_manager, tls.peer and tls.peer.cert_manager
    issuers = [
        *([client.server_issuer_ref, client.operator_client_issuer_ref] if client else []),
        peer.issuer_ref if peer else None,
    ]
    return next((issuer for issuer in issuers if issuer and issuer.kind == "ClusterIssuer"), None)


def isolation(cluster: Cluster, in_use: Mapping[str, Material], status: Object) -> Finding:
    """Whether a client's credentials open only what its role allows."""
    if not cluster.spec.tls.peer:
        message = "Whoever reaches the peer port can copy all data. Use a cluster with tls.peer."
        return Finding(False, "PlainPeers", message)
    if SERVER in in_use and trust.overlap(in_use[SERVER].ca, in_use[PEER].ca):
        message = (
            "Clients and peers share a CA, so a tenant's certificate opens the peer port, and "
            "with it all data. Set tls.peer to builtIn: {}, or to another CA."
        )
        return Finding(False, "SharedPeerCA", message)
    if issuer := _cluster_issuer(cluster.spec.tls):
        message = (
            f"Whoever may use ClusterIssuer {issuer.name} can get a certificate that opens all "
            "data. Use an Issuer with a CA of its own, or builtIn: {}."
        )
        return Finding(False, "SharedIssuer", message)
    if not status.get("authEnabled"):
        message = "Authentication is off, so every client has all rights. Set spec.dataStore."
        return Finding(False, "AuthDisabled", message)
    if bypass := versions.range_bypass([status.get("version") or cluster.target.version]):
        return Finding(False, "RangeBypass", bypass)
    return Finding(True, names.ISOLATED, "Clients' credentials open only what their roles allow.")
