"""The manager's client."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

import aiohttp
from yarl import URL

from hangar._kube.kubeconfig import Access
from hangar._kube.objects import Kind, Object
from hangar._kube.verbs import (
    REQUEST_SECONDS,
    ApiError,
    Request,
    Unreachable,
    Verbs,
    target,
    watch_event,
)

FIELD_MANAGER = "hangar-manager"


class Client(Verbs[Coroutine[Any, Any, Object]]):
    def __init__(self, access: Access, connections: int = 32, max_bytes: float = math.inf) -> None:
        """`max_bytes` limits each answer, for a server that somebody else controls."""
        super().__init__(access, FIELD_MANAGER)
        self.conflict_listeners: list[Callable[[str], None]] = []
        """Called with the path of an object that had changed when it was written."""
        self._max_bytes = max_bytes
        self._renewing = asyncio.Lock()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=connections),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def _credentials(self) -> dict[str, Any]:
        async with self._renewing:
            if self._login.is_due:
                await asyncio.to_thread(self._login.renew)
        login = self._login
        return {"ssl": login.tls, "server_hostname": self._server_name, "headers": login.headers}

    @asynccontextmanager
    async def websocket(self, path: str, protocol: str) -> AsyncIterator[Any]:
        url, credentials = URL(self.server + path, encoded=True), await self._credentials()
        del credentials["headers"]["Accept"]
        try:
            async with self._session.ws_connect(url, protocols=[protocol], **credentials) as peer:
                yield peer
        except aiohttp.WSServerHandshakeError as error:
            raise ApiError(error.status, b"") from error
        except aiohttp.ClientError as error:
            raise Unreachable(f"{self.server} does not answer") from error

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Unreachable(f"{self.server} answers with more than {self._max_bytes} bytes")

    @asynccontextmanager
    async def _open(self, request: Request, patience: float) -> AsyncIterator[Any]:
        credentials = await self._credentials()
        credentials["headers"] |= {"Content-Type": request.content_type, "Accept": request.accept}
        try:
            async with self._session.request(
                request.method,
                URL(self.server + request.target, encoded=True),
                data=request.body,
                timeout=aiohttp.ClientTimeout(sock_connect=REQUEST_SECONDS, sock_read=patience),
                allow_redirects=False,
                **credentials,
            ) as response:
                self._login.heed(response.status)
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(f"{self.server} has a certificate from another CA") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"{self.server} does not answer") from error

    async def send(self, request: Request) -> Object:
        async with self._open(request, REQUEST_SECONDS) as response:
            if response.status == 409 and request.method in ("PATCH", "PUT"):
                for listener in self.conflict_listeners:
                    listener(request.target.partition("?")[0].removesuffix("/status"))
            return request.interpret(response.status, await self._read(response))

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            self._check_size(len(body))
        return bytes(body)

    async def pages(
        self, kind: Kind, namespace: str = "", **query: object
    ) -> AsyncIterator[Object]:
        query["limit"] = 100
        while query.get("continue") != "":
            page = await self.list(kind, namespace, **query)
            query["continue"] = page["metadata"].get("continue", "")
            yield page

    async def wait_for(
        self, kind: Kind, key: str, holds: Callable[[Object], object], seconds: int
    ) -> Object:
        """The object as soon as `holds` for it, or after so long an empty dictionary."""
        namespace, _, name = key.rpartition("/")
        query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": "0"}
        async with aclosing(self.watch(kind, namespace, seconds=seconds, **query)) as changes:
            async for change, resource in changes:
                if change != "DELETED" and holds(resource):
                    return resource
        return {}

    async def watch(
        self, kind: Kind, namespace: str = "", *, seconds: int, **query: object
    ) -> AsyncGenerator[tuple[str, Object], None]:
        path = kind.path(namespace and namespace + "/")
        request = Request("GET", target(path, watch="true", timeoutSeconds=seconds, **query))
        async with self._open(request, seconds + REQUEST_SECONDS) as response:
            if response.status != 200:
                raise ApiError(response.status, await self._read(response))
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                self._check_size(len(unfinished))
                for line in lines:
                    yield watch_event(line)
