"""The proxy's port and thread."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import h11

from hangar._client.faults.injector import Injector
from hangar._client.faults.plan import Fault
from hangar._client.faults.serving import Http2, serve_http1
from hangar._client.faults.upstream import Upstream
from hangar._gateway.paths.streams import Plain
from hangar._kube.kubeconfig import Access
from hangar._pki.certificates import Authority, Identity
from hangar._support import ports
from hangar._support.address import LOOPBACK, Address
from hangar._support.files import memory_file


def _server_context(ca: Authority) -> ssl.SSLContext:
    pair = ca.issue(Identity("proxy", hosts=frozenset([LOOPBACK])))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with memory_file(pair.certificate + pair.key) as path:
        context.load_cert_chain(path)
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


class FaultProxy:
    """Only who has `access` can use it. The API server knows nothing of it."""

    def __init__(self, real: Access, last_fault: Path) -> None:
        self._upstream = Upstream(real)
        self._injector = Injector(self._upstream, self._disconnect, last_fault)
        self._clients: set[asyncio.StreamWriter] = set()
        self._socket, ca = ports.bind(Address(LOOPBACK, 0)), Authority.create("faults")
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.injected = self._injector.injected
        self.access = Access(
            Address(*self._socket.getsockname()).url,
            ca.pair.certificate,
            token=self._injector.token,
            namespace=real.namespace,
        )
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[_server_context(ca)], daemon=True)
        self._thread.start()

    def add(self, fault: Fault) -> None:
        self._in_loop(lambda: self._injector.add(fault))

    def remove(self, fault: Fault) -> None:
        self._in_loop(lambda: self._injector.remove(fault))

    @property
    def is_closed(self) -> bool:
        return not self._thread.is_alive()

    def close(self) -> None:
        if not self.is_closed:
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _in_loop(self, change: Callable[[], None]) -> None:
        async def run() -> None:
            change()

        if not self.is_closed:
            asyncio.run_coroutine_threadsafe(run(), self._loop).result()

    def _run(self, context: ssl.SSLContext) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen(context))

    async def _listen(self, context: ssl.SSLContext) -> None:
        server = await asyncio.start_server(self._serve, sock=self._socket, ssl=context)
        await self._closing.wait()
        server.close()
        self._disconnect()
        self._upstream.close()

    def _disconnect(self) -> None:
        for writer in self._clients:
            writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stream, handle = Plain(reader, writer), self._injector.handle
        self._clients.add(writer)
        with suppress(OSError, h11.ProtocolError, asyncio.CancelledError):
            if self._injector.is_down:
                writer.transport.abort()
            elif writer.get_extra_info("ssl_object").selected_alpn_protocol() == "h2":
                await Http2(stream, handle).serve()
            else:
                await serve_http1(stream, handle)
        self._clients.remove(writer)
        writer.close()
