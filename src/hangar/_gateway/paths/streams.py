"""HTTP/1.1 over TLS, towards clients and towards tenants."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import h11
from cryptography import x509
from OpenSSL import SSL

from hangar._pki import keys

MAX_HEAD_BYTES = 64 * 2**10
MAX_CHAIN = 5
_CHUNK = 2**18
_MAX_HANDSHAKE_BYTES = 64 * 2**10

Result = TypeVar("Result")


class Stream(Protocol):
    async def read(self) -> bytes: ...

    async def write(self, data: bytes) -> None: ...


class Plain:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader = reader
        self.writer = writer

    async def read(self) -> bytes:
        return await self.reader.read(_CHUNK)

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()


def server_context(certificate: bytes, key: bytes) -> SSL.Context:
    """It takes any client certificate, as only the request's path says which CA is to judge it.

    The standard library cannot do that. OpenSSL still has the client prove that it has the key.
    """
    context = SSL.Context(SSL.TLS_SERVER_METHOD)
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.use_certificate(x509.load_pem_x509_certificate(certificate))
    context.use_privatekey(keys.load(key))
    context.set_verify(SSL.VERIFY_PEER, lambda _, __, ___, depth, ____: depth < MAX_CHAIN)
    context.set_session_id(b"hangar")
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.set_options(SSL.OP_NO_TICKET | SSL.OP_NO_RENEGOTIATION)
    return context


class Secured:
    def __init__(self, below: Plain, context: SSL.Context) -> None:
        self._below = below
        self.tls = SSL.Connection(context)
        self.tls.set_accept_state()

    async def _flush(self) -> None:
        pieces = []
        with suppress(SSL.WantReadError):
            while True:
                pieces.append(self.tls.bio_read(_CHUNK))
        if pieces:
            await self._below.write(b"".join(pieces))

    async def _drive(self, step: Callable[[], Result], most: float) -> Result:
        while True:
            try:
                return step()
            except SSL.WantReadError:
                await self._flush()
                if not (data := await self._below.read()) or (most := most - len(data)) < 0:
                    raise SSL.ZeroReturnError from None
                self.tls.bio_write(data)

    async def shake_hands(self) -> None:
        try:
            await self._drive(self.tls.do_handshake, _MAX_HANDSHAKE_BYTES + _CHUNK)
        except SSL.Error as error:
            raise ConnectionResetError from error
        finally:
            await self._flush()

    async def read(self) -> bytes:
        try:
            return await self._drive(lambda: self.tls.recv(2**14), float("inf"))
        except SSL.Error:
            return b""

    async def write(self, data: bytes) -> None:
        try:
            self.tls.sendall(data)
        except SSL.Error as error:
            raise ConnectionResetError from error
        await self._flush()


class Peer:
    def __init__(self, role: Any, stream: Stream) -> None:
        self.http = h11.Connection(role, MAX_HEAD_BYTES)
        self.stream = stream
        self._events = 0

    async def receive(self) -> Any:
        self._events += 1
        if not self._events % 32:  # A body may come in chunks of one byte.
            await asyncio.sleep(0)
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.read())
        return event

    async def send(self, *events: Any) -> None:
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.write(data)

    async def body(self, most: int) -> bytes | None:
        """Nothing, if it is longer."""
        received = bytearray()
        while isinstance(event := await self.receive(), h11.Data):
            received += event.data
            if len(received) > most:
                return None
        return bytes(received)

    def next_cycle(self) -> bool:
        """Whether the connection can be used again."""
        if done := self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        return done
