"""The requests of the Kubernetes API, shared by the blocking and the asynchronous client."""

import json
import re
from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

from msgspec.json import decode  # It shares keys between objects, which caches are full of.

from hangar._kube.kubeconfig import Access
from hangar._kube.login import Login
from hangar._kube.objects import Kind, Object, key_of
from hangar._support.errors import HangarError

Reply = TypeVar("Reply")

REQUEST_SECONDS = 15


class ApiError(HangarError):
    """The server refused a request."""

    def __init__(self, code: int, body: bytes | Object) -> None:
        try:
            status = json.loads(body) if isinstance(body, bytes) else body
            message = status["message"]
        except (KeyError, TypeError, ValueError):
            status, message = {}, f"the API server answered with status {code}"
        super().__init__(message)
        self.code = code
        self.details: Object = status.get("details") or {}

    @property
    def is_refusal(self) -> bool:
        """Whether the object is at fault. A value of the wrong type gets a 500."""
        return self.code in (400, 413, 422) or "typed patch" in str(self)

    @property
    def causes(self) -> str:
        """The message, without what the server says about its own validation machinery."""
        causes = []
        for cause in self.details.get("causes", []):
            message = re.sub(r'^Invalid value: ("(array|object|string)": )?', "", cause["message"])
            if "some validation rules were not checked" not in message:
                field = cause.get("field", "<nil>")
                causes.append(message if field == "<nil>" else f"{field}: {message}")
        return "; ".join(causes) or str(self)


class Unreachable(HangarError):
    """The server did not answer."""


class Request(NamedTuple):
    method: str
    target: str
    body: bytes | None = None
    content_type: str = "application/json"
    missing_ok: bool = False
    accept: str = "application/json"

    def interpret(self, code: int, body: bytes) -> Object:
        if code == 404 and self.missing_ok:
            return {}
        if code >= 300:
            raise ApiError(code, body)
        return dict(decode(body)) if body.startswith(b"{") else {}


def target(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


def watch_event(line: bytes) -> tuple[str, Object]:
    event = decode(line)
    if event["type"] == "ERROR":
        raise ApiError(event["object"].get("code", 500), event["object"])
    return event["type"], event["object"]


class Verbs(ABC, Generic[Reply]):
    def __init__(self, access: Access, field_manager: str) -> None:
        self.server = access.server
        self.namespace = access.namespace
        self._field_manager = field_manager
        self._server_name = access.server_name
        self._proxy = access.proxy
        self._login = Login(access)

    @abstractmethod
    def send(self, request: Request) -> Reply: ...

    def get(self, kind: Kind, key: str) -> Reply:
        """The object, or an empty dictionary."""
        return self.send(Request("GET", kind.path(key), missing_ok=True))

    def list(self, kind: Kind, namespace: str = "", **query: object) -> Reply:
        return self.send(Request("GET", target(kind.path(namespace and namespace + "/"), **query)))

    def create(self, kind: Kind, resource: Object) -> Reply:
        namespace = resource["metadata"].get("namespace", "")
        path = target(kind.path(namespace and namespace + "/"), fieldManager=self._field_manager)
        return self.send(Request("POST", path, json.dumps(resource).encode()))

    def put(self, kind: Kind, resource: Object, *, dry_run: bool = False) -> Reply:
        """Replaces the object if `resource` has a resourceVersion, and otherwise creates it."""
        exists = "resourceVersion" in resource["metadata"]
        key = key_of(resource)
        path = target(
            kind.path(key if exists else key[: key.find("/") + 1]),
            fieldManager=self._field_manager,
            fieldValidation="Strict",
            dryRun=dry_run and "All",
        )
        return self.send(Request("PUT" if exists else "POST", path, json.dumps(resource).encode()))

    def apply(
        self,
        kind: Kind,
        resource: Object,
        part: str = "",
        manager: str = "",
        *,
        dry_run: bool = False,
    ) -> Reply:
        """Server-side apply."""
        path = target(
            kind.path(key_of(resource)) + part,
            fieldManager=manager or self._field_manager,
            force="true",
            fieldValidation="Strict",
            dryRun=dry_run and "All",
        )
        body = json.dumps(resource, ensure_ascii=False).encode(errors="replace")
        return self.send(Request("PATCH", path, body, "application/apply-patch+yaml"))

    def patch(
        self, kind: Kind, key: str, changes: Object, dry_run: bool = False, part: str = ""
    ) -> Reply:
        path = target(
            kind.path(key) + part,
            fieldManager=self._field_manager,
            fieldValidation="Strict",
            dryRun=dry_run and "All",
        )
        body = json.dumps(changes).encode()
        return self.send(Request("PATCH", path, body, "application/merge-patch+json"))

    def patch_status(self, kind: Kind, key: str, status: Object) -> Reply:
        """Of a built-in kind, whose conditions merge by their type."""
        path = target(f"{kind.path(key)}/status", fieldManager=self._field_manager)
        body = json.dumps({"status": status}).encode()
        return self.send(
            Request("PATCH", path, body, "application/strategic-merge-patch+json", True)
        )

    def delete(self, kind: Kind, key: str, uid: str | None = None, **options: object) -> Reply:
        options |= {"preconditions": {"uid": uid}} if uid else {}
        body = json.dumps(options).encode() if options else None
        return self.send(Request("DELETE", kind.path(key), body, missing_ok=True))
