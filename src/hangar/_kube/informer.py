"""A cache of one kind, kept current by a watch."""

import asyncio
from collections.abc import Callable, MutableMapping

import structlog

from hangar._kube.client import Client
from hangar._kube.objects import Kind, Object, key_of, without_bookkeeping
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.tasks import until

log = structlog.get_logger()

LAG_SECONDS = 10

Listener = Callable[[Object, Object], None]
"""Called with the object before and after a change; an absent one is empty."""


def _version(resource: Object) -> int:
    return int(resource["metadata"]["resourceVersion"])


class Informer:
    def __init__(
        self,
        client: Client,
        kind: Kind,
        label_selector: str = "",
        trim: Callable[[Object], Object] = dict,
        namespace: str = "",
        store: Callable[[], MutableMapping[str, Object]] = dict,
    ) -> None:
        """`trim` gives the part of an object that is worth its memory."""
        self._trim = trim
        self._namespace = namespace
        self.kind = kind
        self.objects = store()
        self._store = store
        self.synced = asyncio.Event()
        self.listeners: list[Listener] = []
        self._client = client
        self._selector = label_selector
        self._seen_version = 0
        self._watching = False
        self._missed_a_change = asyncio.Event()

    def get(self, key: str) -> Object:
        return self.objects.get(key, {})

    def remember(self, resource: Object) -> Object:
        """Take in the answer to our own write, so that the next pass does not act on the past."""
        if _version(resource) > self._seen_version:
            self._observe("MODIFIED", resource)
        return resource

    async def run(self) -> None:
        self._client.conflict_listeners.append(self._on_conflict)
        try:
            while True:
                await until(self._missed_a_change.wait(), self._follow())
                log.warning("watch missed a change", kind=self.kind.name)
                self._missed_a_change.clear()
        finally:
            self._client.conflict_listeners.remove(self._on_conflict)

    def _on_conflict(self, path: str) -> None:
        """A watch can lose an event when the hub's etcd crashes, and every retry would fail."""

        def check(version: int) -> None:
            if (current := self.get(key)) and _version(current) == version and self._watching:
                self._missed_a_change.set()

        *_, namespace, _, name = path.split("/")
        key = f"{namespace}/{name}" if self.kind.namespaced else name
        if self.kind.path(key) == path and (held := self.get(key)):
            asyncio.get_running_loop().call_later(LAG_SECONDS, check, _version(held))

    async def _follow(self) -> None:
        version, failures = "", 0
        while True:
            try:
                version = version or await self._relist()
                async for change, resource in self._client.watch(
                    self.kind,
                    self._namespace,
                    seconds=300,
                    labelSelector=self._selector,
                    resourceVersion=version,
                    allowWatchBookmarks="true",
                ):
                    version, failures = resource["metadata"]["resourceVersion"], 0
                    self._seen_version = int(version)
                    self._observe(change, resource)
            except (ApiError, Unreachable) as error:
                if not failures:
                    log.warning("watch interrupted", kind=self.kind.name, cause=str(error))
                version, failures = "", failures + 1
                await asyncio.sleep(min(0.05 * failures, 1))

    def _observe(self, change: str, resource: Object) -> None:
        if change == "BOOKMARK":
            return
        key = key_of(resource)
        known = _version(held) if (held := self.get(key)) else 0
        if change == "DELETED" and _version(resource) >= known:
            self._replace(key, {})
        elif _version(resource) > known:
            self._replace(key, self._trim(resource))

    async def _relist(self) -> str:
        self._watching, listed = False, self._store()
        async for page in self._client.pages(
            self.kind, self._namespace, labelSelector=self._selector
        ):
            for item in page["items"]:
                item.update(apiVersion=self.kind.api_version, kind=self.kind.name)
                listed[key_of(item)] = self._trim(without_bookkeeping(item))
        self._seen_version = _version(page)
        for key in listed.keys() | self.objects.keys():
            if (current := listed.pop(key, {})) != self.get(key):
                self._replace(key, current)
        self._watching = True
        self.synced.set()
        return str(self._seen_version)

    def _replace(self, key: str, resource: Object) -> None:
        before = self.objects.pop(key, {})
        if resource:
            self.objects[key] = without_bookkeeping(resource)
        for listener in self.listeners:
            listener(before, resource)
