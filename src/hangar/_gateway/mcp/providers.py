"""The tools of a tenant's providers."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from hangar._api import names
from hangar._gateway.paths.identity import Notary, User
from hangar._gateway.paths.upstream import MAX_ANSWER_BYTES, Caller
from hangar._kube.verbs import Request
from hangar._support import tls
from hangar._support.errors import HangarError
from hangar._workload import Provider

SEPARATOR = "__"
LIST_SECONDS, CALL_SECONDS = 3, 100
_MAX_TOOLS = 200
_ENTRIES = "catalogentries"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

_context = lru_cache(64)(tls.client_context)


class Visit(NamedTuple):
    """One request, by a user whom the tenant has named."""

    caller: Caller
    user: User
    notary: Notary


class _Bounded(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_ANSWER_BYTES:
                raise httpx2.ReadError("the answer is too long")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx2.Response) -> None:
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise httpx2.ReadError("the answer is compressed")
    response.stream = _Bounded(response.stream)


async def _may_use(visit: Visit, provider: Provider) -> bool:
    what = {"verb": "use", "group": names.HANGAR, "resource": _ENTRIES}
    review = {"spec": {"resourceAttributes": what | {"name": provider.name}}}
    request = Request("POST", _REVIEWS, json.dumps(review).encode())
    return bool((await visit.caller.send(request))["status"]["allowed"])


@asynccontextmanager
async def _client(visit: Visit, provider: Provider, seconds: float) -> AsyncIterator[Client]:
    """Nothing of the caller's request is in these headers, and the token stays with us."""
    key = visit.caller.tenant.route.key
    headers = {
        "Authorization": f"Bearer {visit.notary.attest(key, visit.user, provider.name)}",
        "Accept-Encoding": "identity",
        "X-Hangar-Tenant": key,
        "X-Hangar-User": quote(visit.user.name, ":@/"),
    }
    settings: Any = {"verify": _context(provider.ca.encode()), "trust_env": False}
    settings["event_hooks"] = {"response": [_bound]}
    async with (
        asyncio.timeout(seconds),
        httpx2.AsyncClient(headers=headers, timeout=seconds, **settings) as http,
        Client(
            streamable_http_client(provider.url, http_client=http, terminate_on_close=False),
            cache=None,
            validate_tool_results=False,
        ) as client,
    ):
        yield client


async def tools_of(visit: Visit, provider: Provider) -> list[types.Tool]:
    if not await _may_use(visit, provider):
        return []
    tools: list[types.Tool] = []
    try:
        async with _client(visit, provider, LIST_SECONDS) as client:
            tools += (page := await client.list_tools()).tools
            while page.next_cursor and len(tools) < _MAX_TOOLS:
                tools += (page := await client.list_tools(cursor=page.next_cursor)).tools
    except Exception as error:  # noqa: BLE001 - The SDK's errors have no common class.
        logging.warning("provider %s is left out: %s", provider.name, type(error).__name__)
        return []
    prefix = provider.name + SEPARATOR
    return [tool.model_copy(update={"name": prefix + tool.name}) for tool in tools[:_MAX_TOOLS]]


async def call(
    visit: Visit, provider: Provider, tool: str, arguments: dict[str, Any]
) -> types.CallToolResult:
    if not await _may_use(visit, provider):
        raise HangarError(
            f"User {visit.user.name} is forbidden to use {provider.name}. That takes the verb "
            f"`use` on {_ENTRIES}.{names.HANGAR} in this cluster."
        )
    try:
        async with _client(visit, provider, CALL_SECONDS) as client:
            return await client.call_tool(tool, arguments)
    except Exception as error:
        logging.warning("provider %s failed: %s", provider.name, type(error).__name__)
        raise HangarError(f"Provider {provider.name} is down, or has refused the call.") from error
