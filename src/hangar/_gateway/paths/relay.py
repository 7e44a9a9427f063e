"""Passing one request to an API server and its answer back, as the bytes come."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import h11

from hangar._gateway.paths.identity import Headers
from hangar._gateway.paths.streams import MAX_HEAD_BYTES, Peer
from hangar._support.tasks import first_of

_PER_HOP = (b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"proxy-")
_ONLY_OURS = (
    b"x-remote-",
    b"x-hangar-",
    b"x-forwarded-",
    b"x-real-ip",
    b"forwarded",
    b"authorization",
)


def _without(headers: Iterable[tuple[bytes, bytes]], unwanted: tuple[bytes, ...]) -> Headers:
    """A name that ends in a dash stands for all that begin with it."""
    beginnings = tuple(name for name in unwanted if name.endswith(b"-"))
    return [
        (name, value)
        for name, value in headers
        if (usual := name.lower().replace(b"_", b"-")) not in unwanted
        and not usual.startswith(beginnings)
    ]


def onward(request: h11.Request, path: bytes, ours: Headers) -> h11.Request:
    given = dict(request.headers)
    framing = (b"content-length",) if b"transfer-encoding" in given else ()
    headers = _without(request.headers, (*_PER_HOP, *_ONLY_OURS, *framing))
    if protocol := given.get(b"upgrade"):
        headers += [(b"Connection", b"Upgrade"), (b"Upgrade", protocol)]
    if b"host" not in given:
        headers.append((b"Host", b"localhost"))
    return h11.Request(method=request.method, target=path, headers=headers + ours)


async def _upload(client: Peer, server: Peer) -> None:
    """Returns once the client has left, which ends a watch."""
    while isinstance(event := await client.receive(), h11.Data):
        with suppress(OSError):  # The server may have answered already.
            await server.send(event)
    with suppress(OSError):
        await server.send(h11.EndOfMessage())
    ahead = 0
    while ahead < MAX_HEAD_BYTES:
        client.http.receive_data(early := await client.stream.read())
        if not early:
            return
        ahead += len(early)
    await asyncio.Future()


async def _download(server: Peer, client: Peer, prefix: bytes) -> bool:
    """Returns whether the two have switched to another protocol."""
    while isinstance(head := await server.receive(), h11.InformationalResponse):
        await client.send(head)
        if head.status_code == 101:
            return True
    headers = [
        (name, prefix + value if name.lower() == b"location" and value[:1] == b"/" else value)
        for name, value in _without(head.headers.raw_items(), _PER_HOP)
    ]
    events: list[object] = [h11.Response(status_code=head.status_code, headers=headers)]
    while not isinstance(events[-1], h11.EndOfMessage):
        if (event := server.http.next_event()) is h11.NEED_DATA:
            await client.send(*events)  # Together, as each write has its cost.
            events, event = [], await server.receive()
        events.append(event if isinstance(event, h11.Data) else h11.EndOfMessage())
    await client.send(*events)
    return False


async def _pump(source: Peer, sink: Peer, *ignored: type[Exception]) -> None:
    data = source.http.trailing_data[0] or await source.stream.read()
    while data:
        with suppress(*ignored):
            await sink.stream.write(data)
        data = await source.stream.read()


async def exchange(client: Peer, server: Peer, request: h11.Request, prefix: bytes) -> None:
    await server.send(request)
    start = asyncio.create_task
    uploading = start(_upload(client, server))
    if await first_of(start(_download(server, client, prefix)), uploading):
        # A write to a server that has closed must not cut off what it had sent.
        await first_of(start(_pump(server, client)), start(_pump(client, server, OSError)))
