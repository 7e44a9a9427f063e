"""One job at a time reads all of a tenant's data, or erases it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from hangar._api import names
from hangar._kube.objects import Object, condition_of
from hangar._support.errors import Waiting

_QUEUED = "Queued"


class DataTurns:
    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._jobs: dict[str, str] = {}

    @asynccontextmanager
    async def take(self, tenant_key: str, job: str) -> AsyncIterator[None]:
        async with self._locks.setdefault(tenant_key, asyncio.Lock()):
            self._jobs[tenant_key] = job
            try:
                yield
            finally:
                del self._jobs[tenant_key]

    def announce_wait(self, tenant_key: str, resource: Object) -> None:
        """Raises once, so that the resource's status says what it then waits for."""
        told = condition_of(resource, names.READY).get("reason") == _QUEUED
        if not told and (job := self._jobs.get(tenant_key)):
            raise Waiting(_QUEUED, f"Waiting for {job}.", retry_after=0)
