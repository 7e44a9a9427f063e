"""The manager's client."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any, Self

import aiohttp
from yarl import URL

from hangar._kube.kubeconfig import Access
from hangar._kube.merge import merged, with_removals
from hangar._kube.model import R
from hangar._kube.objects import Kind, Object, dig, includes, key_of, pruned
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

    async def _credentials(self, headers: dict[str, str]) -> dict[str, Any]:
        async with self._renewing:
            if self._login.is_due:
                await asyncio.to_thread(self._login.renew)
        return {
            "ssl": self._login.tls,
            "server_hostname": self._server_name,
            "headers": self._login.headers_with(headers),
            "proxy": self._proxy or None,
        }

    @asynccontextmanager
    async def websocket(self, path: str, protocol: str) -> AsyncIterator[Any]:
        url, credentials = URL(self.server + path, encoded=True), await self._credentials({})
        credentials["headers"].remove(("Accept", "application/json"))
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
        credentials = await self._credentials(
            {"Content-Type": request.content_type, "Accept": request.accept}
        )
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

    async def text(self, path: str) -> bytes:
        """Of an answer that is not JSON."""
        async with self._open(
            Request("GET", path, accept="text/plain"), REQUEST_SECONDS
        ) as answer:
            if answer.status != 200:
                raise ApiError(answer.status, await self._read(answer))
            return await self._read(answer)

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

    async def read(self, model: type[R], key: str) -> R | None:
        return model.parse(found) if (found := await self.get(model.KIND, key)) else None

    async def read_all(self, model: type[R], namespace: str = "", **query: object) -> Sequence[R]:
        pages = self.pages(model.KIND, namespace, **query)
        return [model.parse(item) async for page in pages for item in page["items"]]

    async def ensure(
        self,
        kind: Kind,
        wanted: Object,
        current: Object,
        *,
        exact: bool = False,
        apply: bool = False,
    ) -> Object:
        """Create or update the object, unless `current` already has all that is wanted.

        What others have added stays, unless `exact` asks for just this spec or data. With `apply`,
        what we have set before and no longer want goes. A change that was made after `current` was
        read is a conflict.
        """
        bodies = {field: wanted.get(field, {}) for field in ("spec", "data") if exact}
        bodies = {field: body for field, body in bodies.items() if body or current.get(field)}

        def is_right() -> bool:
            return includes(current, wanted) and all(current.get(f) == bodies[f] for f in bodies)

        def if_unchanged(changes: Object) -> Object:
            version = dig(current, "metadata.resourceVersion")
            return merged(changes, {"metadata": pruned({"resourceVersion": version})})

        if not (current or apply):
            return await self.create(kind, wanted)
        if apply and not is_right():
            current = await self.apply(kind, if_unchanged(wanted))
        if is_right():
            return current
        # Also after applying, which leaves what others have added to a list.
        changes = wanted | {f: with_removals(current.get(f), bodies[f]) for f in bodies}
        return await self.patch(kind, key_of(current), if_unchanged(changes))

    async def wait_for(
        self, model: type[R], key: str, holds: Callable[[R], object], seconds: int
    ) -> bool:
        """Whether the object comes to be as `holds` wants it within so many seconds."""
        namespace, _, name = key.rpartition("/")
        query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": "0"}
        async with aclosing(
            self.watch(model.KIND, namespace, seconds=seconds, **query)
        ) as changes:
            async for change, resource in changes:
                if change != "DELETED" and holds(model.parse(resource)):
                    return True
        return False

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
