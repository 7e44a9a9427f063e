"""The bootstrap token with which a NodeSet's nodes join. It exists only while one needs it."""

import time
from datetime import timedelta

from hangar._controllers.nodes.view import View
from hangar._kube import bootstrap_token
from hangar._kube.objects import CONFIG_MAP, NODE, SECRET, Object, dig, is_true
from hangar._kube.verbs import Request
from hangar._plan.kubeadm import CLUSTER_INFO
from hangar._support.address import Address
from hangar._support.errors import Waiting

_LIFE = timedelta(minutes=15)


class JoinToken:
    def __init__(self) -> None:
        self.usable: str | None = None
        self._token = ""
        self._renew_at = 0.0

    async def provide(self, view: View, endpoint: Address) -> None:
        if time.monotonic() > self._renew_at:
            await self.withdraw(view)
            token = bootstrap_token.generate()
            await view.client.create(
                SECRET, bootstrap_token.secret(token, _LIFE, "For Hangar's local nodes.")
            )
            self._token, self._renew_at = token, time.monotonic() + _LIFE.total_seconds() / 2

        def vouches(info: Object) -> bool:
            return bootstrap_token.has_signed(info, self._token) and endpoint.url in dig(
                info, "data.kubeconfig", ""
            )

        # kubeadm would wait too, but five seconds at a time.
        if not (self.usable or await view.client.wait_for(CONFIG_MAP, CLUSTER_INFO, vouches, 2)):
            raise Waiting(
                "Joining",
                "Waiting for the controller-manager's bootstrapsigner to sign cluster-info.",
                retry_after=0,
            )
        self.usable = self._token

    async def withdraw(self, view: View) -> None:
        if self._token:
            await view.client.delete(SECRET, bootstrap_token.key(self._token))
        self.usable, self._token, self._renew_at = None, "", 0


async def make_way(view: View, name: str) -> None:
    """kubeadm refuses to join under the name of a node that still seems Ready."""
    if is_true(view.nodes.get(name), "Ready"):
        body = b'{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}'
        request = Request(
            "PATCH", NODE.path(name) + "/status", body, "application/strategic-merge-patch+json"
        )
        view.nodes.remember(await view.client.send(request))
