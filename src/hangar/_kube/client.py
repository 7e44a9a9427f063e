"""The manager's client."""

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
    def __init__(self, access: Access, connections: int = 32) -> None:
        super().__init__(access, FIELD_MANAGER)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=connections),
            headers=self._headers | {"Accept-Encoding": "identity"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    @asynccontextmanager
    async def _open(self, request: Request, patience: float) -> AsyncIterator[Any]:
        try:
            async with self._session.request(
                request.method,
                URL(self.server + request.target, encoded=True),
                data=request.body,
                headers={"Content-Type": request.content_type},
                timeout=aiohttp.ClientTimeout(sock_connect=REQUEST_SECONDS, sock_read=patience),
                allow_redirects=False,
            ) as response:
                yield response
        except aiohttp.ClientConnectorCertificateError as error:
            raise Unreachable(f"{self.server} has a certificate from another CA") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unreachable(f"{self.server} does not answer") from error

    async def send(self, request: Request) -> Object:
        async with self._open(request, REQUEST_SECONDS) as response:
            return request.interpret(response.status, await response.read())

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
                raise ApiError(response.status, await response.read())
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    yield watch_event(line)
