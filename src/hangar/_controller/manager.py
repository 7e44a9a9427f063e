"""Runs reconcilers, and the caches that they read."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any

import prometheus_client
from prometheus_client.core import GaugeMetricFamily

from hangar._controller.hub import HubClient
from hangar._controller.metrics import Gauges
from hangar._controller.queue import WorkQueue
from hangar._controller.reconciler import Reconciler
from hangar._kube.informer import Informer
from hangar._kube.model import Resource

log = logging.getLogger(__name__)


class Manager(AsyncExitStack):
    def __init__(self, hub: HubClient) -> None:
        super().__init__()
        self.hub = hub
        self._informers: list[Informer[Any]] = []
        self._queues: list[WorkQueue] = []

    def cache(self, *models: type[Resource]) -> None:
        self._informers += map(self.hub.informer, models)

    def add(self, *reconcilers: Reconciler[Any]) -> None:
        for reconciler in reconcilers:
            self._queues.append(queue := reconciler.start())
            self.callback(queue.close)

    def expose(self, *sources: Callable[[], Iterable[GaugeMetricFamily]]) -> None:
        prometheus_client.REGISTRY.register(gauges := Gauges(sources))
        self.callback(prometheus_client.REGISTRY.unregister, gauges)

    async def run(self, working: asyncio.Event) -> None:
        """Until it is cancelled. No reconcile begins before every cache is full."""
        self.callback(working.clear)
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            for informer in self._informers:
                await informer.synced.wait()
            for queue in self._queues:
                tasks.create_task(queue.run())
            working.set()
            log.info("ready")
