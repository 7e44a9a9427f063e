"""Connecting to the members that the flags choose."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import TypeVar

from hangar._api import names
from hangar._api.tenant import STOPPED
from hangar._client.session import Session
from hangar._features.etcd.command import scope
from hangar._features.etcd.command.pods import Wiring, wiring_of
from hangar._features.etcd.resource.cluster import EtcdCluster
from hangar._features.etcd.resource.member import EtcdMember
from hangar._kube.client import Client
from hangar._kube.models import Secret
from hangar._kube.objects import POD, labels_of
from hangar._kube.tunnel import Tunnel
from hangar._kube.verbs import ApiError
from hangar._pki import trust
from hangar._storage.etcd.admin import Admin
from hangar._storage.etcd.connection import ROOT, Login, explained
from hangar._support.address import LOOPBACK
from hangar._support.errors import BadInput, HangarError

Result = TypeVar("Result")


def chosen_cluster(session: Session) -> EtcdCluster:
    if name := scope.given("cluster"):
        return scope.cluster(session, name)
    clusters = scope.clusters(session, namespace := scope.namespace(session))
    if not clusters:
        raise BadInput(f"The namespace {namespace} has no EtcdCluster. Choose another with -n.")
    if len(clusters) > 1:
        raise BadInput(
            f"The namespace {namespace} has {len(clusters)} EtcdClusters. "
            "Choose one with --cluster, or a member with --pod."
        )
    return clusters[0]


class Members:
    def __init__(self, session: Session, stack: AsyncExitStack) -> None:
        self._session = session
        self._stack = stack
        self._tunnels: list[Tunnel] = []
        self._cluster: EtcdCluster | None = None
        if pod := scope.given("pod"):
            self._namespace, _, name = scope.key(session, pod).partition("/")
            self.names = [name]
        else:
            self._cluster = chosen_cluster(session)
            self._namespace = self._cluster.namespace
            if self._cluster.reason == STOPPED:
                raise HangarError("The cluster is paused. Raise its spec.replicas.")
            entries = [entry for entry in self._cluster.status.members if entry.state == "Member"]
            # A learner answers few requests.
            entries.sort(key=lambda entry: (entry.role != "Leader", entry.role == "Learner"))
            self.names = [entry.name for entry in entries]
        if not self.names:
            raise HangarError("The cluster has no member yet. See `hangar etcd list`.")

    def _secret(self, name: str, *keys: str) -> dict[str, bytes]:
        key = name if "/" in name else f"{self._namespace}/{name}"
        data = secret.data if (secret := self._session.hub.read(Secret, key)) else {}
        if missing := [wanted for wanted in keys if wanted not in data]:
            raise BadInput(f"There is no Secret {key} with the key {missing[0]}. Check the name.")
        return data

    def _login(self, wiring: Wiring, cluster: EtcdCluster | None) -> Login:
        tls, settings = {}, {}
        if wiring.certificate:
            held = self._secret(*wiring.certificate, "ca.crt")
            tls = {"ca.crt": held["ca.crt"], "tls.crt": held[wiring.certificate[1]]}
            served = trust.names_in(tls["tls.crt"]) or [LOOPBACK]
            settings["server_name"] = served[0].replace("*", "any")
        if wiring.key:
            operator = cluster and cluster.status.client_secret_name
            own = {"tls.key": self._secret(*wiring.key)[wiring.key[1]]}
            tls |= self._secret(operator) if operator else own
        name = scope.given("credentials_secret")
        auth = cluster and cluster.spec.auth
        if not name and auth and auth.enabled and auth.root_credentials_secret_ref:
            name = auth.root_credentials_secret_ref.name
        account = self._secret(name, "password") if name else {}
        user = (
            account.get("username", b"").decode(errors="replace")
            if scope.given("credentials_secret")
            else ""
        )
        return replace(Login.of(tls, account.get("password"), **settings), user=user or ROOT)

    def _cluster_of(self, labels: dict[str, str]) -> EtcdCluster | None:
        if name := not self._cluster and labels.get(names.ETCD_CLUSTER_LABEL):
            with suppress(ApiError):
                return self._session.hub.read(EtcdCluster, f"{self._namespace}/{name}")
        return self._cluster

    async def connect(self, name: str) -> Admin:
        hub, key = self._session.hub, f"{self._namespace}/{name}"
        if resource := hub.get(POD, key):
            wiring, labels = wiring_of(resource), labels_of(resource)
            far = Client(self._session.hub_access, connections=0)
            tunnel = await Tunnel(
                await self._stack.enter_async_context(far), key, wiring.port
            ).open()
            self._tunnels.append(tunnel)
            endpoint = str(tunnel.address)
        else:
            member = hub.read(EtcdMember, key)
            endpoint = member.status.client_url.rpartition("/")[2] if member else ""
            if not (member and endpoint.startswith(f"{LOOPBACK}:")):
                raise BadInput(f"There is no pod or running member {key}. Check the name.")
            tls, labels, wiring = member.spec.tls, member.labels, Wiring()
            if secret := tls.client_server_secret_ref:
                own_key = (secret.name, "tls.key") if tls.client_mtls else None
                wiring = Wiring(0, (secret.name, "tls.crt"), own_key)
        login = self._login(wiring, self._cluster_of(labels))
        return await self._stack.enter_async_context(Admin(endpoint, login))

    async def first(self, *, leader: bool = False) -> Admin:
        """The first that answers or, of a whole cluster, its `leader`."""
        for name in self.names[:-1]:
            with suppress(HangarError), explained(name):
                answer = await (admin := await self.connect(name)).status(3)
                if not leader or answer.leader == answer.header.member_id:
                    return admin
        return await self.connect(self.names[-1])

    def check_tunnels(self) -> None:
        for tunnel in self._tunnels:
            if tunnel.refusal:
                raise HangarError(
                    f"Forwarding a port to {tunnel.pod} fails with status {tunnel.refusal.code}. "
                    "The pod must be running, and you need the right to pods/portforward."
                )


def with_members(work: Callable[[Members], Awaitable[Result]]) -> Result:
    session = scope.session()

    async def run() -> Result:
        async with AsyncExitStack() as stack:
            members = Members(session, stack)
            try:
                with explained(members.names[0] if len(members.names) == 1 else "The cluster"):
                    return await work(members)
            except HangarError:
                members.check_tunnels()
                raise

    return asyncio.run(run())
