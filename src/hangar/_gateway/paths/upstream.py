"""Connections to a tenant's API servers, on behalf of one caller."""

import asyncio
import json
import ssl
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple, cast

import h11

from hangar._gateway.paths.identity import Headers, Refusal, User
from hangar._gateway.paths.streams import Peer, Plain
from hangar._gateway.routes import Tenant
from hangar._kube.objects import Object
from hangar._kube.verbs import ApiError, Request
from hangar._support import tls
from hangar._support.address import Address

MAX_ANSWER_BYTES = 4 * 2**20


@lru_cache(512)
def _context(ca: str, certificate: str, key: bytes) -> ssl.SSLContext:
    return tls.client_context(ca.encode(), certificate.encode(), key)


class Caller(NamedTuple):
    tenant: Tenant
    proxy_key: bytes
    user: User | None = None
    """Whom the gateway vouches for. Otherwise the tenant judges the token."""
    authorization: bytes = b""
    is_delegate: bool = False

    def __repr__(self) -> str:
        return f"Caller({self.tenant.route.key})"

    def headers(self) -> Headers:
        if self.user:
            return self.user.headers()
        return [(b"Authorization", self.authorization)] if self.authorization else []

    def context(self) -> ssl.SSLContext:
        """Only a connection that is to vouch has the certificate that may."""
        route = self.tenant.route
        if self.user and not route.proxy_certificate:
            raise Refusal(
                401,
                "This tenant does not trust the gateway to say who calls, or has request headers "
                "of its own. Use a token or SNI, or run `hangar kubeconfig NAME --via path`.",
            )
        try:
            return _context(route.ca, route.proxy_certificate if self.user else "", self.proxy_key)
        except ssl.SSLError:
            raise Refusal(503, "The gateway's key is being replaced. Try again.") from None

    async def fetch(self, request: Request) -> tuple[int, bytes]:
        own = {"Host": "localhost", "Accept": request.accept, "Content-Type": request.content_type}
        own |= {"Content-Length": str(len(request.body or b"")), "User-Agent": "hangar-mcp"}
        headers = [(name.encode(), value.encode()) for name, value in own.items()]
        head = h11.Request(
            method=request.method, target=request.target, headers=headers + self.headers()
        )
        with await Upstream.open(self) as upstream:
            try:
                async with asyncio.timeout(30):
                    await upstream.peer.send(
                        head, h11.Data(request.body or b""), h11.EndOfMessage()
                    )
                    response = await upstream.peer.receive()
                    body = await upstream.peer.body(MAX_ANSWER_BYTES)
            except (OSError, h11.ProtocolError) as error:
                raise Refusal(502, "The tenant's API server broke off. Try again.") from error
        if body is None:
            raise Refusal(
                502, f"The answer has over {MAX_ANSWER_BYTES // 2**20} MiB. Ask for less."
            )
        return response.status_code, body

    async def send(self, request: Request) -> Object:
        code, body = await self.fetch(request)
        if code >= 300:
            raise ApiError(code, body)
        return dict(json.loads(body))


class Upstream(ExitStack):
    def __init__(self, caller: Caller, backend: Address, stream: Plain) -> None:
        super().__init__()
        self.peer = Peer(h11.CLIENT, stream)
        self._stream = stream
        self._backend = backend
        self._made_for = caller.tenant.forwarder, caller.context()
        self.enter_context(caller.tenant.forwarder.busying(backend))
        self.callback(stream.writer.transport.abort)

    @classmethod
    async def open(cls, caller: Caller) -> "Upstream":
        context, (route, forwarder) = caller.context(), caller.tenant
        try:
            backend, streams = await forwarder.connect(
                lambda to: asyncio.open_connection(*to, ssl=context, server_hostname="localhost")
            )
        except (ConnectionError, TimeoutError):
            state = "does not answer" if forwarder.expects_backends else "is stopped"
            raise Refusal(503, f"Tenant {route.key} {state}. See `hangar describe`.") from None
        # At the socket's end, uvloop drops what it has not decrypted. So it must not read ahead.
        cast(Any, streams[1].transport).set_read_buffer_limits(high=1, low=0)
        return cls(caller, backend, Plain(*streams))

    def suits(self, caller: Caller) -> bool:
        """One to a replica that is on its way out does not, which drains that replica."""
        forwarder = caller.tenant.forwarder
        is_open = not (self._stream.reader.at_eof() or self._stream.writer.is_closing())
        same = self._made_for == (forwarder, caller.context())
        return is_open and same and self._backend in forwarder.backends
