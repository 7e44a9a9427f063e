from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from hangar._kube.client import Client
from hangar._kube.tunnel import Tunnel
from hangar._support.address import Address
from hangar._support.errors import Stalled


class Tunnels:
    """One for each Workload, if the manager is outside the cluster and has no route to pods."""

    def __init__(self, hub: Client | None) -> None:
        self._hub = hub
        self._open: dict[str, Tunnel] = {}

    async def reach(self, name: str, pod: str, address: Address) -> Address:
        if not self._hub:
            return address
        tunnel = self._open.get(name)
        if tunnel and (refusal := tunnel.refusal) and refusal.code in (401, 403):
            tunnel.refusal = None
            raise Stalled(
                "TunnelRefused",
                f"From outside the cluster the manager needs to get and create pods/portforward "
                f"for {pod}. Grant that.",
                retry_after=2,
            )
        if not tunnel or tunnel.pod != pod:
            self.close(name)
            tunnel = self._open[name] = await Tunnel(self._hub, pod, address.port).open()
        return tunnel.address

    @asynccontextmanager
    async def briefly(self, pod: str, address: Address) -> AsyncIterator[Address]:
        if not self._hub:
            yield address
            return
        with closing(await Tunnel(self._hub, pod, address.port).open()) as tunnel:
            yield tunnel.address

    def close(self, name: str) -> None:
        if tunnel := self._open.pop(name, None):
            tunnel.close()

    def close_all(self) -> None:
        for name in list(self._open):
            self.close(name)
