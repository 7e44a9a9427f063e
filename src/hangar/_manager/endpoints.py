"""The manager's HTTP endpoints, for health and metrics."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import prometheus_client
from aiohttp import web

from hangar._support.address import Address
from hangar._support.errors import HangarError


def serving(
    addresses: Sequence[Address], is_ready: Callable[[], bool], tls: ssl.SSLContext | None = None
) -> AbstractAsyncContextManager[None]:
    async def answer(request: web.BaseRequest) -> web.Response:
        match request.path:
            case "/healthz":
                return web.Response(text="ok\n")
            case "/readyz" if is_ready():
                return web.Response(text="ok\n")
            case "/readyz":
                return web.Response(status=503, text="waiting for the hub or the supervisor\n")
            case "/metrics":
                return web.Response(
                    body=prometheus_client.generate_latest(),
                    headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"},
                )
        return web.Response(status=404, text="try /healthz, /readyz or /metrics\n")

    return listening(addresses, answer, tls)


@asynccontextmanager
async def listening(
    addresses: Sequence[Address],
    answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    try:
        for address in addresses:
            try:
                await web.TCPSite(
                    runner, address.host or None, address.port, ssl_context=tls
                ).start()
            except OSError as error:
                message = f"The manager cannot listen on {address}. Free the port."
                raise HangarError(message) from error
        yield
    finally:
        await runner.cleanup()
