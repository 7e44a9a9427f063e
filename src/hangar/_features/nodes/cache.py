"""A running tenant's Nodes and volumes, as its own API has them."""

import asyncio
from collections.abc import Callable
from typing import Any

from hangar._features.nodes.resource import NUMBER_LABEL
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.kubeconfig import Access
from hangar._kube.models import Node, PersistentVolume, PersistentVolumeClaim
from hangar._kube.objects import Object, includes, key_of


class TenantCache:
    def __init__(self, access: Access, on_change: Callable[[], None]) -> None:
        self.access = access
        self.client = Client(access, connections=8)
        self.nodes = Informer(self.client, Node.KIND, Node.parse, NUMBER_LABEL)
        self.claims = Informer.of(self.client, PersistentVolumeClaim)
        self.volumes = Informer.of(self.client, PersistentVolume)
        self.settled: dict[str, object] = {}
        """What has been seen to once, so that later reconciles need not ask again."""
        self._informers: list[Informer[Any]] = [self.nodes, self.claims, self.volumes]
        for informer in self._informers:
            informer.listeners.append(lambda *_: on_change())
        self._tasks = [asyncio.create_task(informer.run()) for informer in self._informers]
        self._tasks.append(asyncio.create_task(self._announce_when_synced(on_change)))

    @property
    def is_synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self._informers)

    @property
    def numbers(self) -> set[int]:
        labels = (node.labels[NUMBER_LABEL] for node in self.nodes.objects.values())
        return {int(label) for label in labels if label.isdecimal()}

    async def ensure_node(self, wanted: Object, first_spec: Object) -> None:
        current = self.nodes.get(name := key_of(wanted))
        if current and includes(current.to_dict(), wanted):
            return
        if first_spec and not current and not await self.client.read(Node, name):
            await self.client.create(Node.KIND, Node.KIND.new(name, spec=first_spec))
        self.nodes.remember(await self.client.apply(Node.KIND, wanted))

    async def patch_node(self, name: str, changes: Object) -> None:
        self.nodes.remember(await self.client.patch(Node.KIND, name, changes))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self.client.close()

    async def _announce_when_synced(self, on_change: Callable[[], None]) -> None:
        for informer in self._informers:
            await informer.synced.wait()
        on_change()
