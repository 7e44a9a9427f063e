"""The proxy's side towards its client: one request at a time, whichever HTTP carries it."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions
import h11

from hangar._gateway.paths.identity import Headers
from hangar._gateway.paths.streams import Peer, Plain

MAX_BODY_BYTES = 64 * 2**20


class Exchange(ABC):
    """A handler that raises OSError leaves the client without the rest of its answer."""

    def __init__(self, method: bytes, target: bytes, headers: Headers) -> None:
        self.method, self.target, self.headers = method, target, headers
        self.body = bytearray()
        """At most a little more than MAX_BODY_BYTES."""

    @abstractmethod
    async def begin(self, status: int, headers: Headers) -> None: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abstractmethod
    async def end(self) -> None: ...


Handler = Callable[[Exchange], Coroutine[Any, Any, None]]


class Http1Exchange(Exchange):
    def __init__(self, peer: Peer, request: h11.Request) -> None:
        super().__init__(request.method, request.target, list(request.headers))
        self.peer = peer

    @property
    def is_upgrade(self) -> bool:
        return b"upgrade" in dict(self.headers)

    async def begin(self, status: int, headers: Headers) -> None:
        await self.peer.send(h11.Response(status_code=status, headers=headers))

    async def write(self, data: bytes) -> None:
        await self.peer.send(h11.Data(data))

    async def end(self) -> None:
        await self.peer.send(h11.EndOfMessage())


async def _until_client_leaves(peer: Peer, work: Coroutine[Any, Any, None]) -> None:
    async def listen() -> None:
        with suppress(OSError):
            while early := await peer.stream.read():
                peer.http.receive_data(early)
        working.cancel()

    working, listening = asyncio.create_task(work), asyncio.create_task(listen())
    try:
        await working
    finally:
        listening.cancel()
        await asyncio.wait([listening])


async def serve_http1(stream: Plain, handle: Handler) -> None:
    peer = Peer(h11.SERVER, stream)
    while isinstance(request := await peer.receive(), h11.Request):
        if (exchange := Http1Exchange(peer, request)).is_upgrade:
            return await handle(exchange)
        while len(exchange.body) <= MAX_BODY_BYTES and isinstance(
            event := await peer.receive(), h11.Data
        ):
            exchange.body += event.data
        await _until_client_leaves(peer, handle(exchange))
        if not peer.next_cycle():
            break
    return None


class _Http2Exchange(Exchange):
    def __init__(self, connection: "Http2", number: int, headers: Headers) -> None:
        own, given = [pair for pair in headers if not pair[0].startswith(b":")], dict(headers)
        super().__init__(given[b":method"], given.get(b":path", b"/"), own)
        self._connection, self._http, self._number = connection, connection.http, number

    async def begin(self, status: int, headers: Headers) -> None:
        self._http.send_headers(self._number, [(b":status", b"%d" % status), *headers])
        await self._connection.flush()

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            window = self._http.local_flow_control_window(self._number)
            if (room := min(window, self._http.max_outbound_frame_size)) > 0:
                self._http.send_data(self._number, bytes(rest[:room]))
                rest = rest[room:]
                await self._connection.flush()
            else:
                self._connection.window_opened.clear()
                await self._connection.window_opened.wait()

    async def end(self) -> None:
        self._http.end_stream(self._number)
        await self._connection.flush()


class Http2:
    def __init__(self, stream: Plain, handle: Handler) -> None:
        self.http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        self.window_opened = asyncio.Event()
        self._stream, self._handle = stream, handle
        self._arriving: dict[int, _Http2Exchange] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}

    async def flush(self) -> None:
        if data := self.http.data_to_send():
            await self._stream.write(data)

    async def serve(self) -> None:
        self.http.initiate_connection()
        try:
            await self.flush()
            with suppress(h2.exceptions.H2Error):
                while data := await self._stream.read():
                    for event in self.http.receive_data(data):
                        self._hear(event)
                    self.window_opened.set()
                    await self.flush()
        finally:
            for task in self._tasks.values():
                task.cancel()

    def _hear(self, event: h2.events.Event) -> None:
        match event:
            case h2.events.RequestReceived(stream_id=number):
                self._arriving[number] = _Http2Exchange(self, number, event.headers)
            case h2.events.DataReceived(stream_id=number):
                self.http.acknowledge_received_data(event.flow_controlled_length, number)
                if len(body := self._arriving[number].body) <= MAX_BODY_BYTES:
                    body += event.data
            case h2.events.StreamEnded(stream_id=number):
                task = asyncio.create_task(self._answer(number, self._arriving.pop(number)))
                task.add_done_callback(lambda _: self._tasks.pop(number))
                self._tasks[number] = task
            case h2.events.StreamReset(stream_id=number):
                self._arriving.pop(number, None)
                if number in self._tasks:
                    self._tasks[number].cancel()

    async def _answer(self, number: int, exchange: Exchange) -> None:
        try:
            await self._handle(exchange)
        except (OSError, h11.ProtocolError, h2.exceptions.H2Error):
            with suppress(OSError, h2.exceptions.H2Error):
                self.http.reset_stream(number, h2.errors.ErrorCodes.INTERNAL_ERROR)
                await self.flush()
