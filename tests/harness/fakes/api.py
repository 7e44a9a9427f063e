"""An API server: versions, generations, status, finalizers, patches, watches and owners.

It validates nothing. tests/system has the real one's word on that.
"""

import asyncio
import json
import re
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from hangar._kube import selectors
from hangar._kube.client import Client
from hangar._kube.merge import without
from hangar._kube.objects import dig, key_of, labels_of
from hangar._kube.verbs import ApiError
from hangar._support import clock

_PATH = re.compile(
    r"(/api/v1|/apis/[^/]+/[^/]+)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/(\w+))?"
)
_LIST_KEYS = {"conditions": ("type",), "healthReports": ("nodeName", "keyID")}
_CORE_KINDS = {"secrets": "Secret", "configmaps": "ConfigMap"}


def _copy(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def _patched(base, patch):
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    merged = base | {name: _patched(base.get(name), value) for name, value in patch.items()}
    return {name: value for name, value in merged.items() if value is not None}


def _applied(base, last, wanted, name=""):
    """What this field manager has left out since its last time is removed."""
    if name in _LIST_KEYS:
        base, last, wanted = (
            {tuple(map(item.get, _LIST_KEYS[name])): item for item in items or []}
            for items in (base, last, wanted)
        )
        return [*({key: item for key, item in base.items() if key not in last} | wanted).values()]
    if not isinstance(last if wanted is None else wanted, dict):
        return wanted
    base, last, given = base or {}, last or {}, wanted or {}
    merged = base | {f: _applied(base.get(f), last.get(f), given.get(f), f) for f in last | given}
    return {field: value for field, value in merged.items() if value is not None} or wanted


def _matches(resource, namespace, query):
    field, _, value = query.get("fieldSelector", "").partition("=")
    return (
        namespace in ("", resource["metadata"].get("namespace"))
        and selectors.parse(query.get("labelSelector", ""))(labels_of(resource))
        and (not field or dig(resource, field) == value)
    )


class Api:
    def __init__(self, on_write):
        self.objects = {}
        """By collection and key."""
        self.texts = {}
        self._on_write = on_write
        self._last_applied = {}
        self._history = []
        self._watchers = {}

    def all(self, kind):
        return _copy([*self.objects.get(kind.path(), {}).values()])

    def get(self, kind, key):
        return _copy(self.objects.get(kind.path(), {}).get(key))

    def is_watched(self, kind):
        return bool(self._watchers.get(kind.path()))

    def create(self, kind, resource):
        return self._store(kind.path(), None, _copy(resource))

    def patch(self, kind, key, changes):
        return self._store(kind.path(), before := self.get(kind, key), _patched(before, changes))

    def delete(self, kind, key):
        self._delete(kind.path(), self.get(kind, key))

    def _store(self, collection, before, after):
        stored, metadata = self.objects.setdefault(collection, {}), after["metadata"]
        if not before:
            metadata.setdefault("name", f"{metadata.get('generateName')}{len(self._history)}")
            if key_of(after) in stored:
                raise ApiError(409, {"message": f"{key_of(after)} already exists"})
            now = clock.timestamp(clock.now())
            metadata |= {"uid": str(uuid.uuid4()), "creationTimestamp": now, "generation": 1}
        elif any(
            metadata[name] != before["metadata"][name] for name in ("uid", "resourceVersion")
        ):
            raise ApiError(409, {"message": "the object has been modified"})
        elif after == before:
            return _copy(after)
        elif after.get("spec") != before.get("spec"):
            metadata["generation"] += 1
        metadata["resourceVersion"] = str(len(self._history) + 1)
        stored[key_of(after)] = after = _copy(after)
        is_gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        self._history.append(event := (collection, before, after, is_gone))
        for queue in self._watchers.get(collection, ()):
            queue.put_nowait(event)
        if is_gone:
            del stored[key_of(after)]
            self._collect_garbage(metadata["uid"])
        return _copy(after)

    def _delete(self, collection, before):
        if "deletionTimestamp" in before["metadata"]:
            return before
        generation, now = before["metadata"]["generation"] + 1, clock.timestamp(clock.now())
        mark = {"metadata": {"deletionTimestamp": now, "generation": generation}}
        return self._store(collection, before, _patched(before, mark))

    def _collect_garbage(self, uid):
        for collection, stored in list(self.objects.items()):
            for resource in list(stored.values()):
                if uid in [o["uid"] for o in resource["metadata"].get("ownerReferences", [])]:
                    self._delete(collection, resource)

    def serve(self, request):
        url = urlsplit(request.target)
        if url.path == "/api/v1":
            served = [{"name": n, "kind": k, "namespaced": True} for n, k in _CORE_KINDS.items()]
            return {"resources": served}
        if url.path == "/apis":
            return {}
        group, namespace, plural, name, part = _PATH.fullmatch(unquote(url.path)).groups("")
        collection, query = f"{group}/{plural}", dict(parse_qsl(url.query))
        stored = self.objects.get(collection, {})
        current = _copy(stored.get(f"{namespace}/{name}".lstrip("/")))
        if name and not (current or "force" in query):
            return request.interpret(404, b"{}")
        if request.method == "GET":
            items = [
                one for one in stored.values() if not name and _matches(one, namespace, query)
            ]
            version = str(len(self._history))
            return current or {"metadata": {"resourceVersion": version}, "items": _copy(items)}
        with self._on_write(f"{request.method} {plural} {part}"):
            return self._write(request, collection, current, part, query)

    def _write(self, request, collection, current, part, query):
        body = json.loads(request.body or "{}")
        if request.method == "POST":
            return self._store(collection, None, body)
        if request.method == "DELETE":
            if not body.get("preconditions", {}).items() <= current["metadata"].items():
                raise ApiError(409, {"message": "a precondition has failed"})
            return self._delete(collection, current)
        place = collection, key_of(current or body), part, query["fieldManager"]
        if "force" in query:
            after = _applied(current, current and self._last_applied.get(place), body)
        else:
            after = _patched(current, body)
        # Only the subresource writes the status, and beyond that only a core kind's annotations.
        same = {f: after["metadata"][f] for f in ("uid", "resourceVersion") if part}
        same |= (
            {"annotations": dig(after, "metadata.annotations")} if "/api/" in collection else {}
        )
        main, status = (current, after) if part else (after, current or {})
        main = main | {"metadata": without(main["metadata"], same)}
        after = _patched(main | {"status": status.get("status")}, {"metadata": same, "status": {}})
        written = self._store(collection, current, after)
        if "force" in query:
            asked = {
                f: v for f, v in body["metadata"].items() if f not in ("uid", "resourceVersion")
            }
            self._last_applied[place] = body | {"metadata": asked}
        return written

    async def watch(self, kind, namespace, seconds, query):
        collection, queue = kind.path(), asyncio.Queue()
        if since := int(query["resourceVersion"]):
            missed = [event for event in self._history[since:] if event[0] == collection]
        else:
            missed = [(collection, None, resource, False) for resource in self.all(kind)]
        for event in missed:
            queue.put_nowait(event)
        self._watchers.setdefault(collection, []).append(queue)
        ending = asyncio.get_running_loop().call_later(seconds, queue.put_nowait, None)
        try:
            while event := await queue.get():
                _, before, after, is_gone = event
                if not is_gone and _matches(after, namespace, query):
                    yield "MODIFIED", _copy(after)
                elif before and _matches(before, namespace, query):
                    yield "DELETED", _copy(after)
        finally:
            ending.cancel()
            self._watchers[collection].remove(queue)


class FakeClient(Client):
    def __init__(self, api):
        self.conflict_listeners, self._field_manager, self._api = [], "hangar-manager", api

    async def close(self):
        pass

    async def send(self, request):
        await asyncio.sleep(0.001)
        return self._api.serve(request)

    def watch(self, kind, namespace="", *, seconds, **query):
        return self._api.watch(kind, namespace, seconds, query)

    async def text(self, path):
        return self._api.texts.get(path, b"")
