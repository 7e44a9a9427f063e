"""Forwards the connections of one listener, untouched, to its backends."""

import asyncio
from collections import Counter
from typing import cast

from hangar._support.address import Address

HOLD_SECONDS = 10
"""How long a connection waits for a backend that is expected, such as one that is restarting."""

MAX_HELD = 1024


class _Half(asyncio.Protocol):
    """One of a forwarded connection's two sockets."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.peer: _Half | None = None
        self.at_eof = False
        self.closed = asyncio.Event()
        self.early = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.peer is None:
            self.early += data
            self.transport.pause_reading()
        elif not self.peer.transport.is_closing():
            self.peer.transport.write(data)

    def eof_received(self) -> bool:
        self.at_eof = True
        if self.peer is None or self.peer.at_eof or self.peer.transport.is_closing():
            return False
        self.peer.transport.write_eof()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        if self.peer:
            self.peer.transport.close()

    def pause_writing(self) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.peer and not self.peer.transport.is_closing():
            self.peer.transport.resume_reading()

    def join(self, peer: "_Half") -> None:
        self.peer = peer
        if self.early:
            self.transport.resume_reading()
            self.data_received(self.early)
            self.early = b""


class _Incoming(_Half):
    def __init__(self, forwarder: "Forwarder") -> None:
        super().__init__()
        self._forwarder = forwarder

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._task = asyncio.create_task(self._forwarder.forward(self))


class Forwarder:
    def __init__(self) -> None:
        self._backends: list[Address] = []
        self._hold = False
        self._held = 0
        self._changed = asyncio.Event()
        self._open: Counter[Address] = Counter()

    def accept(self) -> asyncio.Protocol:
        return _Incoming(self)

    def update(self, backends: list[Address], hold: bool) -> None:
        """Connections to a backend that is left out stay until the backend closes them."""
        self._backends, self._hold = backends, hold
        self._changed.set()
        self._changed = asyncio.Event()

    async def forward(self, client: _Half) -> None:
        try:
            async with asyncio.timeout(HOLD_SECONDS):
                backend, server = await self._connect()
        except (ConnectionError, TimeoutError):
            client.transport.close()
            return
        if not (client.transport.is_closing() or server.transport.is_closing()):
            server.join(client)
            client.join(server)
            await server.closed.wait()
        server.transport.close()
        client.transport.close()
        self._open -= Counter([backend])

    async def _connect(self) -> tuple[Address, _Half]:
        loop = asyncio.get_running_loop()
        while True:
            changed = self._changed
            # Taking turns breaks the ties between equally busy backends.
            self._backends = self._backends[1:] + self._backends[:1]
            for backend in sorted(self._backends, key=self._open.__getitem__):
                try:
                    _, server = await loop.create_connection(_Half, *backend)
                except OSError:
                    continue
                self._open[backend] += 1
                return backend, server
            if not self._hold or self._held >= MAX_HELD:
                raise ConnectionRefusedError
            self._held += 1
            try:
                await changed.wait()
            finally:
                self._held -= 1
