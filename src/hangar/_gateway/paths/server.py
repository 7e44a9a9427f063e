"""One client's connection: each request is authenticated, and goes to the tenant in its path."""

import asyncio
import importlib
import json
import re
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING
from urllib.parse import unquote

import h11

from hangar._gateway.limits import Slot
from hangar._gateway.paths import identity, relay, streams
from hangar._gateway.paths.identity import Headers, Notary, Refusal
from hangar._gateway.paths.streams import Peer, Plain, Secured
from hangar._gateway.paths.upstream import Caller, Upstream
from hangar._gateway.routes import Keys, Routes, Tenant

if TYPE_CHECKING:
    from hangar._gateway.mcp.endpoint import Endpoint

HEAD_SECONDS = 10
IDLE_SECONDS = 60
"""Less than an API server's 90, so that none closes a connection as we use it."""
_DRAIN_SECONDS = 5
_PATH = re.compile(rb"(/clusters/([^/?]{1,200}))(/.*|\?.*|)", re.DOTALL)
_WEBSOCKET_TOKEN = b"base64url.bearer.authorization.k8s.io."


class PathServer:
    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self._keys: Keys | None = None
        self._mcp: Endpoint | None = None

    async def serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, slot: Slot
    ) -> None:
        if self._keys != (keys := self.routes.keys):
            self._context = streams.server_context(keys.certificate, keys.key)
            self._keys, self.notary = keys, Notary(keys.proxy_key)
        with suppress(OSError, h11.ProtocolError):
            secured = Secured(Plain(reader, writer), self._context)
            await asyncio.wait_for(secured.shake_hands(), HEAD_SECONDS)
            await _Connection(self, secured, slot).run()

    async def mcp(self) -> "Endpoint":
        if not self._mcp:
            try:
                module = await asyncio.to_thread(
                    importlib.import_module, "hangar._gateway.mcp.endpoint"
                )
            except ImportError:
                raise Refusal(501, "The gateway lacks MCP. Install kubehangar[mcp].") from None
            self._mcp = self._mcp or module.Endpoint()
        return self._mcp


class _Connection:
    def __init__(self, server: PathServer, secured: Secured, slot: Slot) -> None:
        self._server = server
        self._client = Peer(h11.SERVER, secured)
        self._slot = slot
        leaf = secured.tls.get_peer_certificate()
        self._chain = (
            [leaf, *(secured.tls.get_peer_cert_chain() or [])][: streams.MAX_CHAIN] if leaf else []
        )
        self._judged: tuple[object, identity.User | None] = None, None
        self._upstream: Upstream | None = None

    async def run(self) -> None:
        patience = HEAD_SECONDS
        try:
            while await self._next(patience):
                patience = IDLE_SECONDS
                await asyncio.sleep(0)  # A client that sends ahead takes turns like any other.
        finally:
            self._drop_upstream()

    async def _next(self, patience: float) -> bool:
        client, method = self._client, b""
        try:
            try:
                async with asyncio.timeout(patience):
                    request = await client.receive()
            except h11.RemoteProtocolError as error:
                raise Refusal(
                    error.error_status_hint, "The request is malformed or too long."
                ) from error
            if not isinstance(request, h11.Request):
                return False
            method = request.method
            await self._answer(request)
        except Refusal as refusal:
            self._drop_upstream()
            if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                await self._refuse(refusal, method)
            # It may still be sending, and would lose the answer to a reset.
            unfinished = client.http.their_state in (h11.SEND_BODY, h11.ERROR)
            async with asyncio.timeout(_DRAIN_SECONDS):
                while unfinished and await client.stream.read():
                    await asyncio.sleep(0)
            return False
        return client.next_cycle()

    async def _reply(self, code: int, headers: Headers, body: bytes, method: bytes) -> None:
        headers = [*headers, (b"Content-Length", b"%d" % len(body))]
        content = [] if method == b"HEAD" else [h11.Data(body)]
        async with asyncio.timeout(IDLE_SECONDS):
            await self._client.send(
                h11.Response(status_code=code, headers=headers), *content, h11.EndOfMessage()
            )

    async def _refuse(self, refusal: Refusal, method: bytes) -> None:
        status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure"}
        reason = HTTPStatus(refusal.code).phrase.replace(" ", "")
        body = status | {"message": str(refusal), "reason": reason, "code": refusal.code}
        headers = [(b"Content-Type", b"application/json"), (b"Connection", b"close")]
        headers += {401: [(b"WWW-Authenticate", b"Bearer")], 429: [(b"Retry-After", b"1")]}.get(
            refusal.code, []
        )
        await self._reply(refusal.code, headers, json.dumps(body).encode(), method)

    async def _answer(self, request: h11.Request) -> None:
        if request.target == b"/jwks":
            await asyncio.wait_for(self._client.body(0), HEAD_SECONDS)
            content = json.dumps(self._server.notary.key_set()).encode()
            return await self._reply(
                200, [(b"Content-Type", b"application/json")], content, request.method
            )
        match = _PATH.fullmatch(request.target)
        key = unquote(match[2].decode()).replace(":", "/", 1) if match else ""
        if not (match and (tenant := self._server.routes.tenants.get(key))):
            raise Refusal(403, "That path leads to no tenant. Use /clusters/NAMESPACE:NAME.")
        caller, path = self._caller(request, tenant), b"/" + match[3].removeprefix(b"/")
        if not self._slot.settle(key):
            raise Refusal(429, "There are too many connections to this tenant. Close some.")
        with tenant.forwarder.in_use():
            if path.partition(b"?")[0].rstrip(b"/") != b"/mcp":
                return await self._relay(request, caller, match[1], path)
            endpoint = await self._server.mcp()
            visit = await endpoint.authenticate(caller, self._server.notary)
            return await self._reply(
                *await endpoint.answer(visit, request, self._client), request.method
            )

    def _caller(self, request: h11.Request, tenant: Tenant) -> Caller:
        route, notary, given = tenant.route, self._server.notary, dict(request.headers)
        caller = Caller(tenant, self._server.routes.keys.proxy_key)
        # Judged again every second, as a certificate may expire or lose its CA.
        if self._chain and self._judged[0] != (
            moment := (route.ca, int(asyncio.get_running_loop().time()))
        ):
            self._judged = moment, identity.certified(self._chain, route.ca)
        if user := self._judged[1]:
            return caller._replace(user=user)
        authorization = given.get(b"authorization", b"")
        if notary.is_ours(token := authorization.partition(b" ")[2].decode(errors="replace")):
            user = notary.attested(
                token, route.key, [provider.name for provider in route.providers]
            )
            return caller._replace(user=user, is_delegate=True)
        if authorization or _WEBSOCKET_TOKEN in given.get(b"sec-websocket-protocol", b""):
            return caller._replace(authorization=authorization)
        raise Refusal(401, "Send a token or a client certificate of this tenant.")

    async def _relay(
        self, request: h11.Request, caller: Caller, prefix: bytes, path: bytes
    ) -> None:
        source = (b"X-Forwarded-For", self._slot.source.encode())
        onward = relay.onward(request, path, [*caller.headers(), source])
        if not (self._upstream and self._upstream.suits(caller)):
            self._drop_upstream()
            self._upstream = await Upstream.open(caller)
        try:
            await relay.exchange(self._client, self._upstream.peer, onward, prefix)
        except (OSError, h11.ProtocolError) as error:
            raise Refusal(502, "The tenant's API server broke off. Try again.") from error
        if not self._upstream.peer.next_cycle():
            self._drop_upstream()

    def _drop_upstream(self) -> None:
        if self._upstream:
            self._upstream.close()
        self._upstream = None
