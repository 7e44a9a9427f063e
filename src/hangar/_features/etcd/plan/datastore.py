"""An etcd cluster as a DataStore."""

from collections.abc import Mapping

from hangar._api.datastore import ISOLATED, MADE_FOR_ANNOTATION, DataStore, DataStoreSpec
from hangar._features.etcd.plan.certificates import Material
from hangar._features.etcd.plan.cluster import CLIENT_CA, OPERATOR, PEER, SERVER, Cluster
from hangar._features.etcd.resource.tls import Issuer, Tls
from hangar._kube.model import Condition, ObjectMeta
from hangar._pki import trust
from hangar._storage.etcd import versions


def resource(cluster: Cluster, name: str) -> DataStore:
    given = cluster.spec.data_store and cluster.spec.data_store.ca_secret_ref
    ca = cluster.beside(given.name if given else cluster.secret_name(CLIENT_CA))
    client = cluster.beside(cluster.secret_name(OPERATOR))
    spec = DataStoreSpec.for_etcd(cluster.resource.status.endpoint, (ca, "tls"), (client, "tls"))
    return DataStore(ObjectMeta(name, annotations={MADE_FOR_ANNOTATION: cluster.key}), spec)


def _cluster_issuer(tls: Tls) -> Issuer | None:
    client, peer = tls.client and tls.client.cert_manager, tls.peer and tls.peer.cert_manager
    issuers = [
        *([client.server_issuer_ref, client.operator_client_issuer_ref] if client else []),
        peer.issuer_ref if peer else None,
    ]
    return next((issuer for issuer in issuers if issuer and issuer.kind == "ClusterIssuer"), None)


def isolation(cluster: Cluster, in_use: Mapping[str, Material]) -> Condition:
    """Whether a client's credentials open only what its role allows."""
    if not cluster.spec.tls.peer:
        message = "Whoever reaches the peer port can copy all data. Use a cluster with tls.peer."
        return Condition.of(ISOLATED, False, "PlainPeers", message)
    if SERVER in in_use and trust.overlap(in_use[SERVER].ca, in_use[PEER].ca):
        message = (
            "Clients and peers share a CA, so a tenant's certificate opens the peer port, and "
            "with it all data. Set tls.peer to builtIn: {}, or to another CA."
        )
        return Condition.of(ISOLATED, False, "SharedPeerCA", message)
    if issuer := _cluster_issuer(cluster.spec.tls):
        message = (
            f"Whoever may use ClusterIssuer {issuer.name} can get a certificate that opens all "
            "data. Use an Issuer with a CA of its own, or builtIn: {}."
        )
        return Condition.of(ISOLATED, False, "SharedIssuer", message)
    if not (status := cluster.resource.status).auth_enabled:
        message = "Authentication is off, so every client has all rights. Set spec.dataStore."
        return Condition.of(ISOLATED, False, "AuthDisabled", message)
    if bypass := versions.range_bypass([status.version or cluster.target.version]):
        return Condition.of(ISOLATED, False, "RangeBypass", bypass)
    return Condition.of(
        ISOLATED, True, ISOLATED, "Clients' credentials open only what their roles allow."
    )
