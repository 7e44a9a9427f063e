"""A cluster's certificates. Members use copies, so that a bad change never reaches them."""

from collections.abc import Collection
from datetime import timedelta

from hangar._api.ownership import check_ours
from hangar._features.etcd.plan import certificates
from hangar._features.etcd.plan.certificates import Material, Side
from hangar._features.etcd.plan.cluster import CLIENT_CA, OPERATOR, PEER, PEER_CA, SERVER
from hangar._features.etcd.resource.cluster import EtcdSecret
from hangar._features.etcd.resource.tls import BuiltIn, Issuer
from hangar._features.etcd.state import ClusterState
from hangar._kube import readiness
from hangar._kube.model import READY
from hangar._kube.objects import CERTIFICATE
from hangar._kube.verbs import ApiError
from hangar._pki import trust
from hangar._pki.certificates import Authority, KeyPair
from hangar._storage.etcd.connection import ROOT
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting

PARTS = (SERVER, OPERATOR, PEER, CLIENT_CA, PEER_CA)

_Source = BuiltIn | Issuer | str


class Credentials:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._cluster = state.cluster
        self._clusters = state.clusters
        self._hub = state.hub

    async def ensure(self) -> None:
        """Fills `state.in_use`."""
        state = self._state
        before = {role: held for role in (SERVER, OPERATOR, PEER) if (held := self._held(role))}
        settled = state.monitor.settled_with == before
        for sources in self._sides():
            in_use = {role: before[role] for role in sources if role in before}
            try:
                in_use = certificates.staged(in_use, await self._obtain(sources), settled=settled)
            except NotReady as problem:
                if in_use.keys() != sources.keys():
                    raise
                state.problems.append(problem)
            state.in_use |= in_use
        if SERVER in state.in_use and OPERATOR not in state.in_use:
            state.in_use[OPERATOR] = Material(KeyPair(b"", b""), state.in_use[SERVER].ca)
        for role, material in state.in_use.items():
            await self._write(role, material)
            if role in before and material.pair != before[role].pair:
                await state.event("CertificateRenewed", f"Members get a new {role} certificate.")

    def _sides(self) -> list[dict[str, _Source]]:
        sides: list[dict[str, _Source | None]] = []
        if client := self._cluster.spec.tls.client:
            issuers, server = client.cert_manager, client.server_secret_ref
            operator = client.operator_client_secret_ref
            sides.append(
                {
                    SERVER: client.built_in
                    or (issuers.server_issuer_ref if issuers else server.name if server else None),
                    OPERATOR: (client.built_in if client.mutual else None)
                    or (issuers.operator_client_issuer_ref if issuers else None)
                    or (operator.name if operator else None),
                }
            )
        if peer := self._cluster.spec.tls.peer:
            issuer = peer.cert_manager.issuer_ref if peer.cert_manager else None
            secret = peer.secret_ref.name if peer.secret_ref else None
            sides.append({PEER: peer.built_in or issuer or secret})
        return [{role: source for role, source in side.items() if source} for side in sides]

    async def _obtain(self, sources: dict[str, _Source]) -> Side:
        issuers = {role: source for role, source in sources.items() if isinstance(source, Issuer)}
        pending = [await self._order(role, issuer) for role, issuer in issuers.items()]
        side, origins = {}, {}
        for role, source in sources.items():
            if isinstance(source, BuiltIn):
                side[role], origins[role] = await self._issue(role, source), "The built-in CA's"
                continue
            name = (
                certificates.issued_secret(self._cluster, role) if role in issuers else str(source)
            )
            try:
                secret = await self._clusters.read_secret(
                    self._cluster, name, ["tls.crt", "tls.key"]
                )
            except Stalled as lack:
                raise next(filter(None, pending), lack) from None
            side[role] = Material.of(secret.data)
            origins[role] = f"Secret {self._cluster.beside(name)}"
        return self._checked(side, origins)

    def _checked(self, side: Side, origins: dict[str, str]) -> Side:
        """With one bundle for all."""
        bundle = b""
        for role, (pair, ca) in side.items():
            try:
                if not Material(pair, bundle).anchors:
                    bundle = trust.joined(*filter(None, [bundle, ca]) if bundle else [ca])
                trust.check(
                    pair, bundle, self._hosts(role), certificates.usages(self._cluster, role)
                )
                if (
                    role == OPERATOR
                    and self._needs_root
                    and trust.common_name(pair.certificate) != ROOT
                ):
                    raise ValueError(f"its common name is not {ROOT}")
            except ValueError as error:
                raise Stalled(
                    "InvalidCertificate",
                    f"{origins[role]} cannot serve as the {role} certificate: {error}. "
                    "Correct it.",
                    retry_after=1,
                ) from error
        return {role: Material(material.pair, bundle) for role, material in side.items()}

    @property
    def _needs_root(self) -> bool:
        spec = self._cluster.spec
        return bool(
            spec.data_store or (spec.auth.enabled and not spec.auth.root_credentials_secret_ref)
        )

    def _hosts(self, role: str) -> Collection[str]:
        members = {one.addresses["client"].host for one in self._state.members.values()}
        endpoint = self._state.status.endpoint.rpartition(":")[0]
        return sorted({SERVER: members | {endpoint}, PEER: members}.get(role, ()))

    async def _order(self, role: str, issuer: Issuer) -> Waiting:
        """From cert-manager. Returns what to say until its Secret exists."""
        client, allowed = self._hub.client, self._clusters.options.cluster_issuers
        if issuer.kind == "ClusterIssuer" and allowed is not None and issuer.name not in allowed:
            raise Stalled(
                "IssuerNotAllowed",
                f"ClusterIssuer {issuer.name} is not open to EtcdClusters. Use an Issuer, or have "
                "an administrator list it under etcd.clusterIssuers in the chart.",
            )
        wanted, key = (
            certificates.certificate(self._cluster, role, issuer),
            f"{self._cluster.key}-{role}",
        )
        if current := await client.get(CERTIFICATE, key):
            check_ours(current, wanted)
        try:
            current = await client.ensure(CERTIFICATE, wanted, current)
        except ApiError as error:
            if error.code != 404:
                raise
            raise Stalled(
                "CertManagerNotInstalled",
                "spec.tls names cert-manager's issuers, and the hub has no kind Certificate. "
                "Install cert-manager, or use builtIn: {}.",
                retry_after=2,
            ) from error
        said = readiness.find_condition(current, READY).get("message", "it has not answered")
        message = f"Waiting for cert-manager to issue Certificate {key}: {said.rstrip('.')}."
        return Waiting("WaitingForCertificates", message, retry_after=0.5)

    async def _issue(self, role: str, asked: BuiltIn) -> Material:
        authority = await self._authority(PEER_CA if role == PEER else CLIENT_CA)
        identity, held = certificates.identity(self._cluster, role), self._held(role)
        validity = timedelta(seconds=asked.validity_seconds)
        if (
            held
            and not authority.fault(held.pair, identity)
            and held.pair.expiry <= clock.now() + validity
        ):
            pair = held.pair
        else:
            pair = authority.issue(identity, validity=validity)
        self._state.requeue((pair.renewal_time - clock.now()).total_seconds())
        return Material(pair, authority.pair.certificate)

    async def _authority(self, part: str) -> Authority:
        key = self._key(part)
        if not (held := self._held(part)):
            pair = Authority.create(f"etcd-{part}", years=50).pair
            await self._write(part, held := Material(pair, pair.certificate))
            if self._state.status.cluster_id:
                await self._state.event("NewCA", f"Secret {key} holds a new CA.", warning=True)
        try:
            return Authority(held.pair)
        except ValueError as error:
            raise Stalled(
                "InvalidSecret",
                f"Secret {key} is unusable: {error}. Restore it, or delete it to have a new CA.",
                retry_after=2,
            ) from error

    def _key(self, part: str) -> str:
        return self._cluster.beside(self._cluster.secret_name(part))

    def _held(self, part: str) -> Material | None:
        if secret := self._hub.get(EtcdSecret, self._key(part)):
            check_ours(secret.to_dict(), {"metadata": self._cluster.metadata()})
        return Material.of(secret.data) if secret else None

    async def _write(self, part: str, material: Material) -> None:
        wanted = EtcdSecret(self._cluster.owned(key := self._key(part)), material.data)
        if current := self._hub.get(EtcdSecret, key) or await self._hub.read(EtcdSecret, key):
            check_ours(current.to_dict(), wanted.to_dict())
        # Like the data, they must outlast a cascading deletion that has to wait.
        wanted.metadata.owner_references = []
        await self._hub.ensure(wanted, current, exact=True)
