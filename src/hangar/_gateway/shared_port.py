"""The port for all tenants. It reads the start of each connection, and no more, to route it."""

import asyncio
import importlib
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from hangar._api import names
from hangar._gateway import hello
from hangar._gateway.forwarder import LINGER_SECONDS
from hangar._gateway.limits import ConnectionLimiter
from hangar._gateway.routes import Keys, Routes

if TYPE_CHECKING:
    from hangar._gateway.paths.server import PathServer

HELLO_SECONDS = 5


class SharedPort(Routes):
    def __init__(self, keys: Keys) -> None:
        super().__init__(keys)
        self.limiter = ConnectionLimiter()
        self._paths: PathServer | None = None

    def accept(self) -> asyncio.Protocol:
        return _Greeting(self)

    async def paths(self) -> "PathServer":
        """Loaded on first use, as most gateways never end TLS."""
        if not self._paths:
            module = await asyncio.to_thread(
                importlib.import_module, f"{__package__}.paths.server"
            )
            self._paths = self._paths or module.PathServer(self)
        return self._paths


_serving: set[asyncio.Task[None]] = set()


class _Greeting(asyncio.Protocol):
    def __init__(self, shared: SharedPort) -> None:
        self._shared = shared
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        source, *_ = transport.get_extra_info("peername") or ("",)
        self._slot = self._shared.limiter.enter(source, self._transport.abort)
        self._timer = asyncio.get_running_loop().call_later(HELLO_SECONDS, self._transport.abort)

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        self._slot.leave()

    def data_received(self, data: bytes) -> None:
        self._received += data
        try:
            name = hello.server_name(self._received)
        except hello.Incomplete:
            return
        except ValueError:
            self._transport.abort()
            return
        self._timer.cancel()
        tenant = self._shared.tenants.get(names.key_of_server_name(name))
        if tenant and self._slot.settle(tenant.route.key):
            incoming = tenant.forwarder.accept()
            incoming.lifetime.callback(self._slot.leave)
            self._hand_over(incoming)
        elif not tenant and self._shared.limiter.may_shake_hands(self._slot.source):
            self._end_tls_here()
        else:
            self._transport.abort()

    def _hand_over(self, protocol: asyncio.Protocol) -> None:
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(self._received)

    def _end_tls_here(self) -> None:
        async def serve() -> None:
            try:
                await (await self._shared.paths()).serve(reader, writer, self._slot)
                writer.close()
                with suppress(OSError):  # It may never read the rest.
                    await asyncio.wait_for(writer.wait_closed(), LINGER_SECONDS)
            finally:
                self._slot.leave()
                self._transport.abort()

        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        self._hand_over(protocol := asyncio.StreamReaderProtocol(reader))
        writer = asyncio.StreamWriter(self._transport, protocol, reader, loop)
        _serving.add(task := loop.create_task(serve()))
        task.add_done_callback(_serving.discard)
