"""Passes archives between a manager in a pod and the commands that forward a port to it.

A path is the UID of a Backup or Restore. Nothing is kept for anybody who has not connected.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from hangar._storage.stores import Directory
from hangar._support.errors import HangarError, Waiting

_CHUNK = 2**20


class Relay(Directory):
    def __init__(self, spool: Path) -> None:
        super().__init__(spool)
        self._downloads: dict[str, tuple[web.StreamResponse, asyncio.Event]] = {}

    async def answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if not re.fullmatch("[-0-9a-f]{36}", uid := request.path[1:]):
            return web.Response(status=404)
        if request.method == "PUT":
            await super().write(uid, request.content.iter_chunked(_CHUNK))
            return web.Response()
        response, over = self._downloads[uid] = web.StreamResponse(), asyncio.Event()
        try:
            await response.prepare(request)
            while not over.is_set() and request.transport:
                with suppress(TimeoutError):
                    await asyncio.wait_for(over.wait(), 5)
        finally:
            self._downloads.pop(uid, None)
        return response

    async def expect(self, uid: str) -> None:
        if uid not in self._downloads and not await self.has(uid):
            message = "Waiting for the command that made it to connect."
            raise Waiting("WaitingForTransfer", message, retry_after=0.2)

    async def write(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        response, over = self._downloads[path]
        try:
            async for chunk in chunks:
                await response.write(chunk)
        except ConnectionError as error:
            raise HangarError(
                "The command that was receiving it has gone. Run it again."
            ) from error
        finally:
            over.set()
