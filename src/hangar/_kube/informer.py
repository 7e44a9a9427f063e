"""A cache of one kind, kept current by a watch."""

import asyncio
import logging
from collections.abc import Callable, Iterable, MutableMapping, Set
from typing import Generic, TypeVar

from msgspec import ValidationError

from hangar._kube import selectors
from hangar._kube.client import Client
from hangar._kube.model import R, Resource
from hangar._kube.objects import Kind, Object, key_of, labels_of
from hangar._kube.verbs import ApiError, Unreachable
from hangar._support.tasks import until

log = logging.getLogger(__name__)

LAG_SECONDS = 10
T = TypeVar("T")


def _version(resource: Object) -> int:
    return int(resource["metadata"]["resourceVersion"])


def by_namespace(resource: Resource) -> list[str]:
    return [resource.namespace]


def _reindex(keys: dict[str, set[str]], key: str, old: Iterable[str], new: Iterable[str]) -> None:
    for value in set(old):
        keys[value].remove(key)
        if not keys[value]:
            del keys[value]
    for value in new:
        keys.setdefault(value, set()).add(key)


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        kind: Kind,
        parse: Callable[[Object], T],
        selector: str = "",
        namespace: str = "",
        store: Callable[[], MutableMapping[str, T]] = dict,
    ) -> None:
        self.kind = kind
        self.objects = store()
        self.unreadable: set[str] = set()
        """The keys of objects that do not parse. They exist, though `objects` may lack them."""
        self.synced = asyncio.Event()
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        """Called with an object as it was before a change, and as it is after."""
        self._client = client
        self._parse = parse
        self._selector = selector
        self._selects = selectors.parse(selector)
        self._namespace = namespace
        self._store = store
        self._indices: dict[Callable[[T], Iterable[str]], dict[str, set[str]]] = {}
        self._versions: dict[str, int] = {}
        self._seen_version = 0
        self._watching = False
        self._missed_a_change = asyncio.Event()

    @staticmethod
    def of(client: Client, model: type[R], namespace: str = "") -> "Informer[R]":
        return Informer(client, model.KIND, model.parse, model.SELECTOR, namespace)

    def get(self, key: str) -> T | None:
        return self.objects.get(key)

    def version_of(self, key: str) -> int | None:
        return self._versions.get(key)

    def index_keys(self, index: Callable[[T], Iterable[str]], value: str) -> Set[str]:
        """Of the objects for which `index` gives this value.

        An index is built at its first use and kept for good, so do not pass a new lambda.
        """
        if index not in self._indices:
            self._indices[index] = {}
            for key, one in self.objects.items():
                _reindex(self._indices[index], key, (), index(one))
        return self._indices[index].get(value, frozenset())

    def remember(self, resource: Object) -> Object:
        """Take in the answer to our own write, so that no reconcile acts on the past."""
        if _version(resource) > self._seen_version and self._selects(labels_of(resource)):
            self._observe("MODIFIED", resource)
        return resource

    async def run(self) -> None:
        self._client.conflict_listeners.append(self._on_conflict)
        try:
            while True:
                await until(self._missed_a_change.wait(), self._follow())
                log.warning("watch missed a change", extra={"kind": self.kind.name})
                self._missed_a_change.clear()
        finally:
            self._client.conflict_listeners.remove(self._on_conflict)

    def _on_conflict(self, path: str) -> None:
        """A watch can lose an event when the hub's etcd crashes, and every retry would fail."""

        def check(version: int) -> None:
            if self._versions.get(key) == version and self._watching:
                self._missed_a_change.set()

        *_, namespace, _, name = path.split("/")
        key = f"{namespace}/{name}" if self.kind.namespaced else name
        if self.kind.path(key) == path and key in self._versions:
            asyncio.get_running_loop().call_later(LAG_SECONDS, check, self._versions[key])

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
                    self._seen_version, failures = _version(resource), 0
                    version = str(self._seen_version)
                    self._observe(change, resource)
            except (ApiError, Unreachable) as error:
                if not failures:
                    log.warning(
                        "watch interrupted", extra={"kind": self.kind.name, "cause": str(error)}
                    )
                version, failures = "", failures + 1
                await asyncio.sleep(min(0.05 * failures, 1))

    def _observe(self, change: str, resource: Object) -> None:
        if change == "BOOKMARK":
            return
        key, version = key_of(resource), _version(resource)
        known = self._versions.get(key, 0)
        if change == "DELETED" and version >= known:
            self._replace(key, None, 0)
        elif version > known and (parsed := self._parsed(resource)) is not None:
            self._replace(key, parsed, version)

    async def _relist(self) -> str:
        self._watching, listed, versions = False, self._store(), {}
        async for page in self._client.pages(
            self.kind, self._namespace, labelSelector=self._selector
        ):
            for item in page["items"]:
                versions[key_of(item)] = _version(item)
                if (parsed := self._parsed(self.kind.typed(item))) is not None:
                    listed[key_of(item)] = parsed
        self._seen_version = _version(page)
        for key in {*self.objects, *self.unreadable} - versions.keys():
            self._replace(key, None, 0)
        for key in list(listed):
            # By content too, as versions start again in a hub that is restored.
            if (current := listed.pop(key)) != self.get(key):
                self._replace(key, current, versions[key])
            self._versions[key] = versions[key]
        self._watching = True
        self.synced.set()
        return str(self._seen_version)

    def _parsed(self, resource: Object) -> T | None:
        resource["metadata"].pop("managedFields", None)
        self.unreadable.discard(key := key_of(resource))
        try:
            return self._parse(resource)
        except ValidationError as error:
            log.error(
                "cannot read an object",
                extra={"kind": self.kind.name, "object": key, "cause": str(error)},
            )
            self.unreadable.add(key)
            return None

    def _replace(self, key: str, after: T | None, version: int) -> None:
        before = self.objects.pop(key, None)
        self._versions.pop(key, None)
        if after is None:
            self.unreadable.discard(key)
        else:
            self.objects[key], self._versions[key] = after, version
        for index, keys in self._indices.items():
            _reindex(keys, key, index(before) if before else (), index(after) if after else ())
        for listener in self.listeners if before or after else ():
            listener(before, after)
