"""The command line's client. It uses only the standard library, which imports quickly."""

import http.client
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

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

_HANDSHAKE_SECONDS = 30
"""A tenant may be waking."""


class BlockingClient(Verbs[Object]):
    @contextmanager
    def _open(
        self, request: Request, patience: float | None = REQUEST_SECONDS
    ) -> Iterator[http.client.HTTPResponse]:
        if self._login.is_due:
            self._login.renew()
        headers = self._login.headers | {
            "Content-Type": request.content_type,
            "Accept": request.accept,
        }
        try:
            url = urlsplit(self.server)
            connection = http.client.HTTPSConnection(url.netloc, context=self._login.tls)
            with socket.create_connection(
                (connection.host, connection.port), REQUEST_SECONDS
            ) as raw:
                raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                raw.settimeout(_HANDSHAKE_SECONDS)
                name = self._server_name or connection.host
                connection.sock = self._login.tls.wrap_socket(raw, server_hostname=name)
            connection.sock.settimeout(patience)
            with closing(connection):
                connection.request(
                    request.method, url.path + request.target, request.body, headers
                )
                yield connection.getresponse()
        except (OSError, http.client.HTTPException) as error:
            raise Unreachable(
                f"{self.server} does not answer: {error}. Check that it is running."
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

    def follow(self, kind: Kind, key: str) -> Iterator[Object]:
        """The object as it is, then after each change for a second. Empty when it is absent."""
        namespace, _, name = key.rpartition("/")
        for found in self.follow_all(kind, namespace, fieldSelector=f"metadata.name={name}"):
            yield found[0] if found else {}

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
