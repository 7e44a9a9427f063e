"""A running tenant's Nodes and volumes, as its own API has them."""

import asyncio
from collections.abc import Callable

from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Object, includes, key_of, labels_of
from hangar._plan.nodes import NUMBER_LABEL


class View:
    def __init__(self, access: Access, on_change: Callable[[], None]) -> None:
        self.access = access
        self.client = Client(access, connections=8)
        self.nodes = Informer(self.client, objects.NODE, NUMBER_LABEL)
        self.claims = Informer(self.client, objects.VOLUME_CLAIM)
        self.volumes = Informer(self.client, objects.VOLUME)
        self.settled: dict[str, object] = {}
        """What has been seen to once, so that later passes need not ask again."""
        self._informers = (self.nodes, self.claims, self.volumes)
        for informer in self._informers:
            informer.listeners.append(lambda *_: on_change())
        self._tasks = [asyncio.create_task(informer.run()) for informer in self._informers]
        self._tasks.append(asyncio.create_task(self._announce_when_filled(on_change)))

    @property
    def filled(self) -> bool:
        return all(informer.synced.is_set() for informer in self._informers)

    @property
    def numbers(self) -> set[int]:
        labels = (labels_of(node)[NUMBER_LABEL] for node in self.nodes.objects.values())
        return {int(label) for label in labels if label.isdecimal()}

    async def ensure_node(self, wanted: Object, first_spec: Object) -> None:
        name = key_of(wanted)
        if includes(current := self.nodes.get(name), wanted):
            return
        if first_spec and not current and not await self.client.get(objects.NODE, name):
            await self.client.create(objects.NODE, objects.NODE.new(name, spec=first_spec))
        self.nodes.remember(await self.client.apply(objects.NODE, wanted))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self.client.close()

    async def _announce_when_filled(self, on_change: Callable[[], None]) -> None:
        for informer in self._informers:
            await informer.synced.wait()
        on_change()
