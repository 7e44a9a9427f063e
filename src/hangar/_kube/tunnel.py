"""Reaching a pod from outside its cluster, through the API server's port forwarding."""

import asyncio
from contextlib import closing, suppress
from typing import Any, Self

from hangar._kube.client import Client
from hangar._kube.objects import POD
from hangar._kube.verbs import ApiError, Unreachable, target
from hangar._support.address import LOOPBACK, Address

_DATA = b"\0"
_PROTOCOL = "v4.channel.k8s.io"


async def _send(reader: asyncio.StreamReader, far: Any) -> None:
    with suppress(OSError):
        while data := await reader.read(2**16):
            await far.send_bytes(_DATA + data)
    await far.close()


async def _receive(far: Any, writer: asyncio.StreamWriter) -> None:
    opened = False
    async for message in far:
        if isinstance(message.data, bytes) and message.data.startswith(_DATA):
            # A channel's first message only repeats the port.
            writer.write(message.data[1:] if opened else b"")
            opened = True
            await writer.drain()


class Tunnel:
    """A port on loopback. What goes through it is TLS, with authentication of its own."""

    address: Address

    def __init__(self, hub: Client, pod: str, port: int) -> None:
        self.pod = pod
        self.refusal: ApiError | None = None
        self._hub = hub
        self._path = target(POD.path(pod) + "/portforward", ports=port)

    async def open(self) -> Self:
        self._server = await asyncio.start_server(self._forward, LOOPBACK, 0)
        self.address = Address(*self._server.sockets[0].getsockname())
        return self

    def close(self) -> None:
        self._server.close()

    async def _forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, Unreachable, asyncio.CancelledError):
            try:
                async with self._hub.websocket(self._path, _PROTOCOL) as far:
                    self.refusal = None
                    sending = asyncio.create_task(_send(reader, far))
                    try:
                        await _receive(far, writer)
                    finally:
                        sending.cancel()
            except ApiError as error:
                self.refusal = error
