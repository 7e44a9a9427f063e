"""What a tenant with running nodes has in its own API."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from hangar._features.nodes.resource import NUMBER_LABEL
from hangar._kube.client import Client
from hangar._kube.informer import Informer
from hangar._kube.kubeconfig import Access
from hangar._kube.model import R, Resource
from hangar._kube.models import (
    CertificateSigningRequest,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
)
from hangar._kube.objects import Object, includes, key_of
from hangar._support.tasks import together


class TenantCache:
    def __init__(self, access: Access, on_change: Callable[[], None]) -> None:
        self.access = access
        self.client = Client(access, connections=16)
        self.nodes = Informer(self.client, Node.KIND, Node.parse, NUMBER_LABEL)
        self.claims = Informer.of(self.client, PersistentVolumeClaim)
        self.volumes = Informer.of(self.client, PersistentVolume)
        self.requests = Informer.of(self.client, CertificateSigningRequest)
        self.settled: dict[str, object] = {}
        """What has been seen to once, so that later reconciles need not ask again."""
        self._own: list[Informer[Any]] = [self.nodes, self.claims, self.volumes, self.requests]
        self._followed: dict[type[Resource], Informer[Any]] = {}
        self._tasks: dict[Informer[Any], asyncio.Task[object]] = {}
        for informer in self._own:
            self._start(informer, on_change)

    @property
    def is_synced(self) -> bool:
        return all(informer.synced.is_set() for informer in self._own)

    @property
    def numbers(self) -> set[int]:
        labels = (node.labels[NUMBER_LABEL] for node in self.nodes.objects.values())
        return {int(label) for label in labels if label.isdecimal()}

    def follow(
        self, model: type[R], on_change: Callable[[], None], *, needed: bool = True
    ) -> Sequence[R] | None:
        """All such objects, or None until they are listed. A kind has only one follower."""
        if not needed:
            if informer := self._followed.pop(model, None):
                self._tasks.pop(informer).cancel()
            return []
        if model not in self._followed:
            self._followed[model] = Informer.of(self.client, model)
            self._start(self._followed[model], on_change)
        informer = self._followed[model]
        return list(informer.objects.values()) if informer.synced.is_set() else None

    def remember(self, model: type[Resource], written: Object) -> None:
        self._followed[model].remember(written)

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
        for task in self._tasks.values():
            task.cancel()
        await asyncio.wait(self._tasks.values())
        await self.client.close()

    def _start(self, informer: Informer[Any], on_change: Callable[[], None]) -> None:
        async def announce() -> None:
            await informer.synced.wait()
            on_change()

        informer.listeners.append(lambda *_: on_change())
        self._tasks[informer] = asyncio.create_task(together([informer.run(), announce()]))


class TenantCaches:
    """The NodeSet reconciler opens and closes them."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[str], None]] = []
        """Called with a tenant's key when its Nodes, volumes or certificate requests change."""
        self._caches: dict[str, TenantCache] = {}

    def get(self, key: str) -> TenantCache | None:
        cache = self._caches.get(key)
        return cache if cache and cache.is_synced else None

    def access(self, key: str) -> Access | None:
        return self._caches[key].access if key in self._caches else None

    def open(self, key: str, access: Access) -> None:
        def announce() -> None:
            for listener in self.listeners:
                listener(key)

        self._caches[key] = TenantCache(access, announce)

    async def close(self, key: str) -> None:
        if cache := self._caches.pop(key, None):
            await cache.close()

    async def close_all(self) -> None:
        for key in list(self._caches):
            await self.close(key)
