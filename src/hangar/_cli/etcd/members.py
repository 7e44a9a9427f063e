"""Connecting to the members that the flags choose."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import TypeVar

from hangar._api import names
from hangar._cli.etcd import scope
from hangar._cli.etcd.pods import Wiring, wiring_of
from hangar._client.session import Session
from hangar._kube import kubeconfig
from hangar._kube.client import Client
from hangar._kube.objects import POD, SECRET, Object, condition_of, dig, labels_of, secret_data
from hangar._kube.tunnel import Tunnel
from hangar._kube.verbs import ApiError
from hangar._pki import trust
from hangar._support.address import LOOPBACK
from hangar._support.errors import BadInput, HangarError

os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")

from hangar._datastores.etcd.admin import Admin
from hangar._datastores.etcd.connection import ROOT, Login, explained

Result = TypeVar("Result")


def chosen_cluster(session: Session) -> Object:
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
    return dict(clusters[0])


class Members:
    def __init__(self, session: Session, stack: AsyncExitStack) -> None:
        self._session = session
        self._stack = stack
        self._tunnels: list[Tunnel] = []
        self._cluster: Object = {}
        if pod := scope.given("pod"):
            self._namespace, _, name = scope.key(session, pod).partition("/")
            self.names = [name]
        else:
            self._cluster = chosen_cluster(session)
            self._namespace = self._cluster["metadata"]["namespace"]
            if condition_of(self._cluster, names.READY).get("reason") == names.STOPPED:
                raise HangarError("The cluster is paused. Raise its spec.replicas.")
            roster = [
                e for e in dig(self._cluster, "status.members", []) if e["state"] == "Member"
            ]
            # A learner answers few requests.
            roles = {"Leader": 0, "Learner": 2}
            self.names = [
                e["name"] for e in sorted(roster, key=lambda e: roles.get(e.get("role"), 1))
            ]
        if not self.names:
            raise HangarError("The cluster has no member yet. See `hangar etcd list`.")

    def _secret(self, name: str, *keys: str) -> dict[str, bytes]:
        key = name if "/" in name else f"{self._namespace}/{name}"
        data = secret_data(self._session.hub.get(SECRET, key))
        if missing := [wanted for wanted in keys if wanted not in data]:
            raise BadInput(f"There is no Secret {key} with the key {missing[0]}. Check the name.")
        return data

    def _login(self, wiring: Wiring, cluster: Object) -> Login:
        tls, settings = {}, {}
        if wiring.certificate:
            held = self._secret(*wiring.certificate, "ca.crt")
            tls = {"ca.crt": held["ca.crt"], "tls.crt": held[wiring.certificate[1]]}
            served = trust.names_in(tls["tls.crt"]) or [LOOPBACK]
            settings["server_name"] = served[0].replace("*", "any")
        if wiring.key:
            operator = dig(cluster, "status.clientSecretName")
            own = {"tls.key": self._secret(*wiring.key)[wiring.key[1]]}
            tls |= self._secret(operator) if operator else own
        name = scope.given("credentials_secret")
        if not name and dig(cluster, "spec.auth.enabled"):
            name = dig(cluster, "spec.auth.rootCredentialsSecretRef.name")
        account = self._secret(name, "password") if name else {}
        user = (
            account.get("username", b"").decode(errors="replace")
            if scope.given("credentials_secret")
            else ""
        )
        return replace(Login.of(tls, account.get("password"), **settings), user=user or ROOT)

    def _cluster_of(self, resource: Object) -> Object:
        if name := not self._cluster and labels_of(resource).get(names.ETCD_CLUSTER_LABEL):
            with suppress(ApiError):
                return self._session.hub.get(names.ETCD_CLUSTER, f"{self._namespace}/{name}")
        return self._cluster

    async def connect(self, name: str) -> Admin:
        hub, key = self._session.hub, f"{self._namespace}/{name}"
        if resource := hub.get(POD, key):
            wiring = wiring_of(resource)
            far = Client(kubeconfig.load(self._session.hub_kubeconfig), connections=0)
            tunnel = await Tunnel(
                await self._stack.enter_async_context(far), key, wiring.port
            ).open()
            self._tunnels.append(tunnel)
            endpoint = str(tunnel.address)
        else:
            resource = hub.get(names.ETCD_MEMBER, key)
            endpoint = dig(resource, "status.clientURL", "").rpartition("/")[2]
            if not endpoint.startswith(f"{LOOPBACK}:"):
                raise BadInput(f"There is no pod or running member {key}. Check the name.")
            secret = dig(resource, "spec.tls.clientServerSecretRef.name")
            mutual = dig(resource, "spec.tls.clientMTLS")
            wiring = Wiring(0, secret and (secret, "tls.crt"), mutual and (secret, "tls.key"))
        login = self._login(wiring, self._cluster_of(resource))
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
