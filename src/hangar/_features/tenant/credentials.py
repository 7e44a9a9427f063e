"""The Secrets of a tenant, under Kamaji's names and keys.

Each function takes what a Secret holds now and returns what it should hold, so a certificate
that is still right is kept.
"""

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from hangar._api import names
from hangar._binaries.catalog import minor_of
from hangar._features.simulated_nodes.resource import has_simulated_nodes
from hangar._features.tenant.config import TenantConfig
from hangar._kube import kubeconfig
from hangar._kube.models import Secret
from hangar._pki import keys, lineage, trust
from hangar._pki.certificates import Authority, Identity, KeyPair
from hangar._support import clock, yamltext
from hangar._support.address import LOOPBACK, Address
from hangar._support.errors import BadInput
from hangar._workload import Exposure

Data = dict[str, bytes]

CA = "ca"
FRONT_PROXY_CA = "front-proxy-ca-certificate"
SERVICE_ACCOUNT_KEY = "sa-certificate"
API_SERVER = "api-server-certificate"
KUBELET_CLIENT = "api-server-kubelet-client-certificate"
FRONT_PROXY_CLIENT = "front-proxy-client-certificate"
AGGREGATOR = "kube-aggregator"
"""That one's common name. Not kubeadm's, which a gateway's unexpired certificate may have."""
ADMIN = "admin-kubeconfig"
CONTROLLER_MANAGER = "controller-manager-kubeconfig"
SCHEDULER = "scheduler-kubeconfig"
DATASTORE_CONFIG = "datastore-config"
DATASTORE_CERTIFICATE = "datastore-certificate"
KONNECTIVITY_CERTIFICATE = "konnectivity-certificate"
KONNECTIVITY_KUBECONFIG = "konnectivity-kubeconfig"
KWOK = "kwok-kubeconfig"
KONNECTIVITY_LEAVES = (KONNECTIVITY_CERTIFICATE, KONNECTIVITY_KUBECONFIG)
LEAVES = (
    API_SERVER,
    KUBELET_CLIENT,
    FRONT_PROXY_CLIENT,
    DATASTORE_CERTIFICATE,
    ADMIN,
    CONTROLLER_MANAGER,
    SCHEDULER,
    *KONNECTIVITY_LEAVES,
    KWOK,
)

RESTORES = "restores"
"""Lists the Restores that have been applied to the tenant."""
RETENTION_FINALIZER = f"{names.HANGAR}/retention"
LIFECYCLE_LABEL = f"{names.KAMAJI}/certificate_lifecycle_controller"
ROTATE_ANNOTATION = f"certs.{names.KAMAJI}/rotate"
"""Empty, it asks for a Secret's certificate to be issued again. It then gets the time of that."""

ADMINS_GROUP = "kubeadm:cluster-admins"
KUBELET_CLIENT_USER = "kube-apiserver-kubelet-client"
_FIRST_MINOR_WITH_BOUND_KUBELET_CLIENT = 35
"""Before it, kubeadm made that user one of the admins."""
KONNECTIVITY_USER = "system:konnectivity-server"
MANAGER = Identity("kubehangar.io:manager", ("system:masters",))
"""Who the manager is inside a tenant. Its certificate is never stored."""
KWOK_USER = Identity("kubehangar.io:kwok", ("system:masters",))
"""Fewer rights would protect nothing, as the CA's key lies beside its kubeconfig."""


def pair_in(data: Mapping[str, bytes], stem: str) -> KeyPair:
    return KeyPair(data.get(f"{stem}.crt", b""), data.get(f"{stem}.key", b""))


def authority_in(data: Data) -> Authority:
    """Of the Secret with the tenant's CA. Raises ValueError if that is unusable."""
    # In a Secret from cert-manager, the pair is tls.* and ca.crt is its issuer.
    return Authority(pair_in(data, "ca" if "ca.key" in data else "tls"))


def _keys_of(pair: KeyPair, *stems: str) -> Data:
    parts = {"crt": pair.certificate, "key": pair.key}
    return {f"{stem}.{ending}": part for stem in stems for ending, part in parts.items()}


def _ca_keys(data: Data) -> Data:
    pair = _keys_of(authority_in(data).pair, "ca", "tls")
    return pair | lineage.carried(data | pair)


def _front_proxy_keys(data: Data) -> Data:
    return _keys_of(Authority(pair_in(data, "front-proxy-ca")).pair, "front-proxy-ca")


def _service_account_keys(data: Data) -> Data:
    public, trusted = keys.public_pem(keys.load(data.get("sa.key", b""))), data.get("sa.pub", b"")
    # After the key is replaced, tokens signed with the old one stay valid.
    if b"".join(public.split()) not in b"".join(trusted.split()):
        trusted = public + trusted
    return {"sa.key": data["sa.key"], "sa.pub": trusted}


class Root(NamedTuple):
    """A Secret that others depend on. It is made once, and replaced only on request."""

    needs: str
    create: Callable[[str | None], Data]
    complete: Callable[[Data], Data]
    """Raises ValueError if the data is unusable."""


ROOTS = {
    CA: Root(
        "ca.crt and ca.key, or tls.crt and tls.key",
        lambda algorithm: _keys_of(Authority.create("kubernetes", algorithm).pair, "ca"),
        _ca_keys,
    ),
    FRONT_PROXY_CA: Root(
        "front-proxy-ca.crt and front-proxy-ca.key",
        lambda algorithm: _keys_of(
            Authority.create("front-proxy-ca", algorithm).pair, "front-proxy-ca"
        ),
        _front_proxy_keys,
    ),
    SERVICE_ACCOUNT_KEY: Root(
        "sa.key",
        lambda algorithm: {"sa.key": keys.private_pem(keys.generate(algorithm))},
        _service_account_keys,
    ),
}


IRREPLACEABLE = (*ROOTS, RESTORES)
"""The Secrets that nothing could make again. A finalizer holds them until they are retained."""


def asks_for_rotation(secret: Secret | None) -> bool:
    return secret is not None and secret.annotations.get(ROTATE_ANNOTATION) == ""


def rotation_stamp(secret: Secret | None) -> dict[str, str]:
    if not secret or (value := secret.annotations.get(ROTATE_ANNOTATION)) is None:
        return {}
    return {ROTATE_ANNOTATION: value or clock.timestamp(clock.now())}


def serving_hosts(tenant: TenantConfig, exposure: Exposure) -> frozenset[str]:
    profile = tenant.spec.network_profile
    service = f"{tenant.name}.{tenant.namespace}.svc"
    return frozenset(
        [
            LOOPBACK,
            "localhost",
            tenant.name,
            service,
            f"{service}.cluster.local",
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            f"kubernetes.default.svc.{profile.cluster_domain}",
            *(str(network[1]) for network in tenant.service_networks),
            exposure.address.host,
            exposure.internal.host,
            *exposure.other_hosts,
            tenant.unrouted(exposure).host,
            tenant.advertised(exposure).host,
            tenant.for_nodes(tenant.advertised(exposure)).host,
            *(profile.cert_sans),
        ]
    )


@dataclass
class Leaves:
    """The Secrets that the roots and the datastore's CA sign."""

    tenant: TenantConfig
    current: Mapping[str, Data]
    """A Secret to be rotated is left out."""
    renew_within: timedelta = timedelta(0)
    """Of its expiry, if that is before two thirds of a certificate's life."""
    never_renewed: Container[str] = ()
    wanted: dict[str, Data] = field(default_factory=dict)
    reissued: dict[str, str] = field(default_factory=dict)
    """Why a Secret that had a certificate got another."""
    renewal_times: list[datetime] = field(default_factory=list)

    def _pair(self, secret: str, held: KeyPair, authority: Authority, who: Identity) -> KeyPair:
        algorithm = self.tenant.key_algorithm
        renews = secret not in self.never_renewed
        fault = authority.fault(held, who, algorithm, ageing=renews)
        if not fault and renews and held.expiry - self.renew_within <= clock.now():
            fault = "it expires soon"
        if fault:
            if self.current.get(secret):
                self.reissued[secret] = fault
            held = authority.issue(who, algorithm)
        if renews:
            self.renewal_times.append(min(held.renewal_time, held.expiry - self.renew_within))
        return held

    def certificate(
        self, secret: str, stem: str, authority: Authority, who: Identity, chain: bytes = b""
    ) -> None:
        pair = self._pair(secret, pair_in(self.current.get(secret, {}), stem), authority, who)
        if chain:
            pair = KeyPair(trust.split(pair.certificate)[0] + chain, pair.key)
        self.wanted[secret] = _keys_of(pair, stem)

    def kubeconfigs(
        self, secret: str, servers: Mapping[str, Address], ca: Data, who: Identity
    ) -> None:
        """One kubeconfig per key of `servers`, all with the same certificate."""
        held = KeyPair(b"", b"")
        with suppress(BadInput, KeyError):
            access = kubeconfig.parse(self.current[secret][next(iter(servers))], secret)
            held = KeyPair(access.certificate, access.key)
        pair = self._pair(secret, held, authority_in(ca), who)
        user, cluster = who.common_name, self.tenant.name
        for name, server in servers.items():
            access = kubeconfig.Access(server.url, lineage.trusted(ca), pair.certificate, pair.key)
            config = kubeconfig.build(
                access, cluster=cluster, user=user, context=f"{user}@{cluster}"
            )
            self.wanted.setdefault(secret, {})[name] = yamltext.dump(config).encode()


def plan_leaves(
    leaves: Leaves,
    exposure: Exposure,
    roots: Mapping[str, Data],
    datastore_ca: Authority | None,
    datastore_user: str,
) -> Leaves:
    tenant, ca = leaves.tenant, authority_in(roots[CA])
    front_proxy_ca = Authority(pair_in(roots[FRONT_PROXY_CA], "front-proxy-ca"))

    server = Identity("kube-apiserver", hosts=serving_hosts(tenant, exposure))
    # For kubelets and pods that know only an earlier CA.
    chain = roots[CA].get(lineage.CROSS, b"")
    leaves.certificate(API_SERVER, "apiserver", ca, server, chain)
    is_admin = minor_of(tenant.version) < _FIRST_MINOR_WITH_BOUND_KUBELET_CLIENT
    kubelet_client = Identity(KUBELET_CLIENT_USER, (ADMINS_GROUP,) * is_admin)
    leaves.certificate(KUBELET_CLIENT, "apiserver-kubelet-client", ca, kubelet_client, chain)
    proxy_client = Identity(AGGREGATOR)
    leaves.certificate(FRONT_PROXY_CLIENT, "front-proxy-client", front_proxy_ca, proxy_client)
    if datastore_ca:
        leaves.certificate(DATASTORE_CERTIFICATE, "server", datastore_ca, Identity(datastore_user))
        leaves.wanted[DATASTORE_CERTIFICATE]["ca.crt"] = datastore_ca.pair.certificate

    for name, group in (("admin", ADMINS_GROUP), ("super-admin", "system:masters")):
        servers = {f"{name}.conf": tenant.advertised(exposure), f"{name}.svc": exposure.internal}
        leaves.kubeconfigs(ADMIN, servers, roots[CA], Identity(f"kubernetes-{name}", (group,)))
    for secret, name in ((CONTROLLER_MANAGER, "controller-manager"), (SCHEDULER, "scheduler")):
        component = Identity(f"system:kube-{name}")
        leaves.kubeconfigs(secret, {f"{name}.conf": exposure.own}, roots[CA], component)
    if tenant.spec.addons.konnectivity:
        proxy, servers = Identity(KONNECTIVITY_USER), {"konnectivity-server.conf": exposure.own}
        leaves.certificate(KONNECTIVITY_CERTIFICATE, "tls", ca, proxy)
        leaves.kubeconfigs(KONNECTIVITY_KUBECONFIG, servers, roots[CA], proxy)
    if has_simulated_nodes(tenant.resource):
        leaves.kubeconfigs(KWOK, {"kwok.conf": exposure.own}, roots[CA], KWOK_USER)
    return leaves
