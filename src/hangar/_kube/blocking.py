"""The command line's client. It is built on the standard library's, which imports quickly."""

import base64
import http.client
import math
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from urllib.parse import unquote, urlsplit

from msgspec import ValidationError

from hangar._kube.model import R, Resource
from hangar._kube.objects import Kind, Object, key_of
from hangar._kube.verbs import (
    REQUEST_SECONDS,
    ApiError,
    Request,
    Unreachable,
    Verbs,
    target,
    watch_event,
)
from hangar._support.errors import HangarError

_HANDSHAKE_SECONDS = 30
"""A tenant may be waking."""
_THROTTLED_SECONDS = 30


def connect(host: str, port: int, proxy: str) -> socket.socket:
    if not proxy:
        return socket.create_connection((host, port), REQUEST_SECONDS)
    url, headers = urlsplit(proxy), {}
    if url.username:
        pair = unquote(f"{url.username}:{url.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    connection = http.client.HTTPConnection(str(url.hostname), url.port or 80, REQUEST_SECONDS)
    connection.set_tunnel(host, port, headers)
    connection.connect()
    return connection.sock


def parsed(model: type[R], resource: Object) -> R:
    try:
        return model.parse(resource)
    except ValidationError as error:
        raise HangarError(
            f"{model.KIND.name} {key_of(resource)} cannot be read: {error}. "
            "Correct it, or upgrade Hangar."
        ) from error


class BlockingClient(Verbs[Object]):
    @contextmanager
    def _open(
        self, request: Request, patience: float | None = REQUEST_SECONDS
    ) -> Iterator[http.client.HTTPResponse]:
        """A server that answers 429 has done nothing, so any request can be sent again."""
        give_up = time.monotonic() + _THROTTLED_SECONDS
        while True:
            with self._exchange(request, patience) as response:
                asked = response.getheader("Retry-After", "")
                delay = max(int(asked), 0.1) if asked.isdecimal() else math.inf
                if response.status != 429 or time.monotonic() + delay > give_up:
                    yield response
                    return
            time.sleep(delay)

    @contextmanager
    def _exchange(
        self, request: Request, patience: float | None
    ) -> Iterator[http.client.HTTPResponse]:
        if self._login.is_due:
            self._login.renew()
        headers = self._login.headers_with(
            {"Content-Type": request.content_type, "Accept": request.accept}
        )
        if request.method != "GET":
            headers.append(("Content-Length", str(len(request.body or b""))))
        try:
            url = urlsplit(self.server)
            connection = http.client.HTTPSConnection(url.netloc, context=self._login.tls)
            with connect(connection.host, connection.port, self._proxy) as raw:
                raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                raw.settimeout(_HANDSHAKE_SECONDS)
                name = self._server_name or connection.host
                connection.sock = self._login.tls.wrap_socket(raw, server_hostname=name)
            connection.sock.settimeout(patience)
            with closing(connection):
                connection.putrequest(request.method, url.path + request.target)
                for header, value in headers:
                    connection.putheader(header, value.encode())
                connection.endheaders(request.body)
                response = connection.getresponse()
                self._login.heed(response.status)
                yield response
        except (OSError, http.client.HTTPException) as error:
            way = f" through the proxy {urlsplit(self._proxy).hostname}" if self._proxy else ""
            raise Unreachable(
                f"{self.server} does not answer{way}: {error}. Check that it is running."
            ) from error

    def send(self, request: Request) -> Object:
        with self._open(request) as response:
            return request.interpret(response.status, response.read())

    def lines(self, path: str, patience: float | None = None) -> Iterator[str]:
        """Of an answer that may never end."""
        with self._open(Request("GET", path), patience) as response:
            if response.status != 200:
                raise ApiError(response.status, response.read())
            for line in response:
                yield line.decode(errors="replace").rstrip("\n")

    def items(self, kind: Kind, namespace: str = "", **query: object) -> Iterator[Object]:
        """All of them, a page at a time."""
        query["limit"] = 500
        while query.get("continue") != "":
            page = self.list(kind, namespace, **query)
            query["continue"] = page["metadata"].get("continue", "")
            yield from map(kind.typed, page["items"])

    def read(self, model: type[R], key: str) -> R | None:
        return parsed(model, found) if (found := self.get(model.KIND, key)) else None

    def read_all(self, model: type[R], namespace: str = "", **query: object) -> Sequence[R]:
        return [parsed(model, item) for item in self.items(model.KIND, namespace, **query)]

    def write(self, resource: R) -> R:
        """By server-side apply, as a POST is delayed by two seconds while a CRD is new."""
        return parsed(type(resource), self.apply(resource.KIND, resource.to_dict()))

    def change(self, resource: R, changes: Object, *, dry_run: bool = False) -> R:
        return parsed(type(resource), self.patch(resource.KIND, resource.key, changes, dry_run))

    def annotate(self, resource: R, annotations: Mapping[str, str | None]) -> R:
        return self.change(resource, {"metadata": {"annotations": annotations}})

    def remove(self, resource: Resource) -> None:
        """Only this very object, and never a later one of its name."""
        self.delete(resource.KIND, resource.key, resource.uid)

    def follow(self, model: type[R], key: str) -> Iterator[R | None]:
        """The object as it is, and then after each change for a second."""
        namespace, _, name = key.rpartition("/")
        for found in self.follow_all(model.KIND, namespace, fieldSelector=f"metadata.name={name}"):
            yield parsed(model, found[0]) if found else None

    def follow_all(
        self, kind: Kind, namespace: str, **selectors: str
    ) -> Iterator[Sequence[Object]]:
        listing = self.list(kind, namespace, **selectors)
        found = {key_of(item): kind.typed(item) for item in listing["items"]}
        yield [*found.values()]
        path = target(
            kind.path(namespace and namespace + "/"),
            watch="true",
            resourceVersion=listing["metadata"]["resourceVersion"],
            timeoutSeconds=1,
            **selectors,
        )
        with self._open(Request("GET", path)) as response:
            if response.status != 200:
                raise ApiError(response.status, response.read())
            for line in response:
                change, resource = watch_event(line)
                found[key_of(resource)] = resource
                if change == "DELETED":
                    del found[key_of(resource)]
                yield [*found.values()]
