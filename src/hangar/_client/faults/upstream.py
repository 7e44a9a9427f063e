"""The proxy's connections to the real API server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import cast
from urllib.parse import urlsplit

import h11

from hangar._client.faults.serving import Exchange
from hangar._gateway.paths import relay
from hangar._gateway.paths.streams import Peer, Plain
from hangar._kube import blocking
from hangar._kube.kubeconfig import Access
from hangar._kube.login import Login


class Upstream:
    def __init__(self, access: Access) -> None:
        self._access, self._login = access, Login(access)
        self._url = urlsplit(access.server)
        self._idle: list[Peer] = []

    def request_for(self, exchange: Exchange, *, is_watch: bool) -> h11.Request:
        """With the real credentials. A watch's events must arrive uncompressed."""
        dropped = (b"host", b"content-length", b"transfer-encoding", b"accept-encoding" * is_watch)
        headers = [pair for pair in exchange.headers if pair[0] not in dropped]
        headers += [(b"host", self._url.netloc.encode())]
        if exchange.body or exchange.method != b"GET":
            headers += [(b"content-length", b"%d" % len(exchange.body))]
        ours = [
            (name.encode(), value.encode())
            for name, value in self._login.headers_with({})
            if name not in ("Accept", "User-Agent")
        ]
        asked = h11.Request(method=exchange.method, target=exchange.target, headers=headers)
        return relay.onward(asked, self._url.path.encode() + exchange.target, ours)

    async def renew(self) -> None:
        if self._login.is_due:
            await asyncio.to_thread(self._login.renew)
            self.close()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Peer]:
        while self._idle and cast(Plain, self._idle[-1].stream).reader.at_eof():
            _close(self._idle.pop())
        peer = self._idle.pop() if self._idle else await self._connect()
        try:
            yield peer
        finally:
            if peer.next_cycle():
                self._idle.append(peer)
            else:
                _close(peer)

    def close(self) -> None:
        while self._idle:
            _close(self._idle.pop())

    async def _connect(self) -> Peer:
        access, host = self._access, str(self._url.hostname)
        raw = await asyncio.to_thread(blocking.connect, host, self._url.port or 443, access.proxy)
        streams = await asyncio.open_connection(
            sock=raw, ssl=self._login.tls, server_hostname=access.server_name or host
        )
        return Peer(h11.CLIENT, Plain(*streams))


def _close(peer: Peer) -> None:
    cast(Plain, peer.stream).writer.transport.abort()
