"""The bootstrap token with which a NodeSet's nodes join. It exists only while one needs it."""

import time
from datetime import timedelta

from hangar._features.nodes.cache import TenantCache
from hangar._features.nodes.status import is_ready
from hangar._features.tenant.plan.kubeadm import CLUSTER_INFO
from hangar._kube import bootstrap_token
from hangar._kube.models import ConfigMap
from hangar._kube.objects import NODE, SECRET
from hangar._kube.verbs import Request
from hangar._support.address import Address
from hangar._support.errors import Waiting

_LIFE = timedelta(minutes=15)


class JoinToken:
    def __init__(self) -> None:
        self.usable: str | None = None
        self._token = ""
        self._renew_at = 0.0

    async def provide(self, cache: TenantCache, endpoint: Address) -> None:
        if time.monotonic() > self._renew_at:
            await self.withdraw(cache)
            token = bootstrap_token.generate()
            await cache.client.create(
                SECRET, bootstrap_token.secret(token, _LIFE, "For Hangar's local nodes.")
            )
            self._token, self._renew_at = token, time.monotonic() + _LIFE.total_seconds() / 2

        def vouches(info: ConfigMap) -> bool:
            is_signed = bootstrap_token.has_signed(info, self._token)
            return is_signed and endpoint.url in info.data.get("kubeconfig", "")

        # kubeadm would wait too, but five seconds at a time.
        if not (self.usable or await cache.client.wait_for(ConfigMap, CLUSTER_INFO, vouches, 2)):
            raise Waiting(
                "Joining",
                "Waiting for the controller-manager's bootstrapsigner to sign cluster-info.",
                retry_after=0,
            )
        self.usable = self._token

    async def withdraw(self, cache: TenantCache) -> None:
        if self._token:
            await cache.client.delete(SECRET, bootstrap_token.key(self._token))
        self.usable, self._token, self._renew_at = None, "", 0


async def mark_not_ready(cache: TenantCache, name: str) -> None:
    """kubeadm refuses to join under the name of a node that still seems Ready."""
    if is_ready(cache.nodes.get(name)):
        body = b'{"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}'
        request = Request(
            "PATCH", NODE.path(name) + "/status", body, "application/strategic-merge-patch+json"
        )
        cache.nodes.remember(await cache.client.send(request))
