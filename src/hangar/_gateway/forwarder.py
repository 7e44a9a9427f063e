"""Forwards the connections of one listener, untouched, to its backends."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar, cast

from hangar._support.address import Address

HOLD_SECONDS = 10
"""How long a connection waits for a backend that is expected, such as one that is restarting."""

LINGER_SECONDS = 60
"""How long a client has to read the rest, once its server has closed."""

WAKE_SECONDS = 60
MAX_HELD = 1024
TLS_HANDSHAKE = b"\x16"
_DIAL_SECONDS = 8

Connection = TypeVar("Connection")


class _Half(asyncio.Protocol):
    """One of a forwarded connection's two sockets."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.peer: _Half | None = None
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

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
        if self.peer and not self.peer.closed.is_set():
            self.peer.transport.close()
            if self.peer.transport.get_write_buffer_size():  # It may never read the rest.
                asyncio.get_running_loop().call_later(LINGER_SECONDS, self.peer.transport.abort)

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


class Incoming(_Half):
    def __init__(self, forwarder: "Forwarder") -> None:
        super().__init__()
        self.lifetime = ExitStack()
        self._forwarder = forwarder
        self.has_spoken = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._task = asyncio.create_task(self._forwarder.forward(self))

    def data_received(self, data: bytes) -> None:
        if not self.has_spoken.is_set():
            self.has_spoken.set()
            if self._forwarder.thaw:
                self._forwarder.thaw()
            if data.startswith(TLS_HANDSHAKE):  # A load balancer's probe is not a client.
                self.lifetime.enter_context(self._forwarder.in_use())
        super().data_received(data)

    def eof_received(self) -> bool:
        """Its answer may still come. A server's end, in contrast, ends the connection."""
        if self.peer is None or self.peer.transport.is_closing():
            return False
        self.peer.transport.write_eof()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.lifetime.close()
        if not self.peer:
            self._task.cancel()


class Forwarder:
    def __init__(self, on_use: Callable[[], None] = lambda: None) -> None:
        self.backends: list[Address] = []
        self.clients = 0
        self.asleep = False
        self.thaw: Callable[[], None] | None = None
        """Set while its backend is frozen."""
        self.expects_backends = False
        self._on_use = on_use
        self._patience = HOLD_SECONDS
        self._used_at = time.monotonic()
        self._held = 0
        self._changed = asyncio.Event()
        self._open: Counter[Address] = Counter()

    def accept(self) -> Incoming:
        return Incoming(self)

    def update(
        self, backends: Sequence[Address], hold: bool, sleeps: bool = False, asleep: bool = False
    ) -> None:
        """Connections to a backend that is left out stay until the backend closes them."""
        if not self.backends:
            self._used_at = time.monotonic()
        self.backends, self.expects_backends, self.asleep = list(backends), hold, asleep
        self._patience = WAKE_SECONDS if sleeps else HOLD_SECONDS
        self._changed.set()
        self._changed = asyncio.Event()
        if self.clients:
            self._on_use()

    @property
    def idle_seconds(self) -> float:
        return 0 if self.clients else time.monotonic() - self._used_at

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self.clients += 1
        if self.thaw:
            self.thaw()
        self._on_use()
        try:
            yield
        finally:
            self.clients -= 1
            self._used_at = time.monotonic()

    @contextmanager
    def busying(self, backend: Address) -> Iterator[None]:
        self._open[backend] += 1
        try:
            yield
        finally:
            self._open -= Counter([backend])

    async def forward(self, client: Incoming) -> None:
        loop = asyncio.get_running_loop()
        try:
            # The places to wait, here or in a frozen server's backlog, are for those who wake it.
            if self.asleep or self.thaw:
                await asyncio.wait_for(client.has_spoken.wait(), HOLD_SECONDS)
                if self.asleep and not client.early.startswith(TLS_HANDSHAKE):
                    raise ConnectionRefusedError
            backend, (_, server) = await self.connect(lambda a: loop.create_connection(_Half, *a))
        except (ConnectionError, TimeoutError):
            client.transport.close()
            return
        if not (client.transport.is_closing() or server.transport.is_closing()):
            server.join(client)
            client.join(server)
            with self.busying(backend):
                await server.closed.wait()
        server.transport.close()
        client.transport.close()

    async def connect(
        self, dial: Callable[[Address], Awaitable[Connection]]
    ) -> tuple[Address, Connection]:
        """Raises ConnectionError or TimeoutError."""
        async with asyncio.timeout(self._patience):
            while True:
                changed = self._changed
                # Taking turns breaks the ties between equally busy backends.
                self.backends = self.backends[1:] + self.backends[:1]
                for backend in sorted(self.backends, key=self._open.__getitem__):
                    with suppress(OSError):
                        async with asyncio.timeout(_DIAL_SECONDS):
                            return backend, await dial(backend)
                if not self.expects_backends or self._held >= MAX_HELD:
                    raise ConnectionRefusedError
                self._held += 1
                try:
                    await changed.wait()
                finally:
                    self._held -= 1
