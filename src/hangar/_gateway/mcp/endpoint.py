"""The MCP server. It keeps no sessions, so any replica of the gateway can take any request."""

import asyncio
import logging
from collections import Counter
from collections.abc import MutableMapping
from typing import Any

import h11
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import ValidationError

from hangar import __version__
from hangar._gateway.mcp import providers
from hangar._gateway.mcp.providers import Visit
from hangar._gateway.mcp.tools import TOOLS
from hangar._gateway.paths.identity import Headers, Notary, Refusal, User
from hangar._gateway.paths.streams import Peer
from hangar._gateway.paths.upstream import Caller
from hangar._kube.verbs import ApiError, Request
from hangar._support.errors import BadInput, HangarError

MAX_REQUEST_BYTES = 2**20
MAX_CALLS_PER_TENANT, MAX_CALLS_PER_USER = 32, 8
_WHO_AM_I = Request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", b"{}")
_VISIT = "hangar.visit"


async def _list_tools(context: Any, _: object) -> types.ListToolsResult:
    visit: Visit = context.request.scope[_VISIT]
    enabled = visit.caller.tenant.route.providers
    theirs = await asyncio.gather(*(providers.tools_of(visit, provider) for provider in enabled))
    own = [tool.described() for tool in TOOLS.values()]
    return types.ListToolsResult(tools=own + [tool for tools in theirs for tool in tools])


def _text(text: str, *, failed: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=failed)


async def _call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
    visit: Visit = context.request.scope[_VISIT]
    owner, _, name = call.name.partition(providers.SEPARATOR)
    try:
        if tool := TOOLS.get(call.name):
            return _text(await tool.model_validate(call.arguments or {}).run(visit.caller))
        for provider in visit.caller.tenant.route.providers:
            if provider.name == owner and name:
                return await providers.call(visit, provider, name, call.arguments or {})
        raise BadInput(f"There is no tool {call.name[:100]}. List them again.")
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        return _text("; ".join(causes), failed=True)
    except HangarError as error:
        return _text(str(error), failed=True)


class Endpoint:
    def __init__(self) -> None:
        for chatty in ("mcp", "httpx2"):  # They would log callers' arguments and providers' URLs.
            logging.getLogger(chatty).setLevel(logging.CRITICAL)
        server = Server(
            "hangar",
            version=__version__,
            get_tool_input_schema=lambda _: None,
            on_list_tools=_list_tools,
            on_call_tool=_call_tool,
        )
        self._sessions = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
        self._calls: Counter[object] = Counter()
        self._started = asyncio.Event()
        self._running = asyncio.create_task(self._run())

    async def _run(self) -> None:
        async with self._sessions.run():
            self._started.set()
            await asyncio.Future()

    async def authenticate(self, caller: Caller, notary: Notary) -> Visit:
        if caller.is_delegate:  # It could otherwise have its own assertion renewed for ever.
            raise Refusal(403, "An assertion is for the tenant's API, and not for MCP.")
        try:
            told = (await caller.send(_WHO_AM_I))["status"]["userInfo"]
        except ApiError as error:
            code = 401 if error.code in (401, 403) else 503
            raise Refusal(code, f"The tenant does not say who you are: {error}.") from error
        user = User(told["username"], told.get("groups", []), told.get("extra", {}))
        if user.name == "system:anonymous":
            raise Refusal(401, "Send a token or a client certificate of this tenant.")
        return Visit(caller, user, notary)

    async def answer(
        self, visit: Visit, request: h11.Request, client: Peer
    ) -> tuple[int, Headers, bytes]:
        # A browser would send its client certificate for any page that asks.
        if b"origin" in dict(request.headers) and not visit.caller.authorization:
            raise Refusal(403, "From a browser, use a token.")
        key = visit.caller.tenant.route.key
        shares = {(key, None): MAX_CALLS_PER_TENANT, (key, visit.user.name): MAX_CALLS_PER_USER}
        if any(self._calls[share] >= most for share, most in shares.items()):
            raise Refusal(429, "Too many calls are under way. Wait for some.")
        self._calls.update(shares.keys())
        try:
            if client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
            if (body := await asyncio.wait_for(client.body(MAX_REQUEST_BYTES), 30)) is None:
                raise Refusal(413, f"A request may have {MAX_REQUEST_BYTES // 2**20} MiB.")
            await self._started.wait()
            async with asyncio.timeout(providers.CALL_SECONDS + 30):
                return await self._call(visit, request, body)
        finally:
            self._calls -= Counter(shares.keys())

    async def _call(
        self, visit: Visit, request: h11.Request, body: bytes
    ) -> tuple[int, Headers, bytes]:
        """The SDK is an ASGI application."""
        waiting = [{"type": "http.request", "body": body}]
        sent: list[MutableMapping[str, Any]] = []

        async def receive() -> dict[str, Any]:
            return waiting.pop() if waiting else await asyncio.Future()

        async def send(message: MutableMapping[str, Any]) -> None:
            sent.append(message)

        scope = {
            "type": "http",
            "scheme": "https",
            "method": request.method.decode(),
            "path": "/mcp",
            "query_string": b"",
            "headers": [(n, value) for n, value in request.headers if n != b"authorization"],
            _VISIT: visit,
        }
        await self._sessions.handle_request(scope, receive, send)
        head, *parts = sent
        headers = [(n, value) for n, value in head["headers"] if n != b"content-length"]
        return head["status"], headers, b"".join(part.get("body", b"") for part in parts)
