"""Passing a watch on event by event, so that it can be cut, expired or held back."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

import h11

from hangar._client.faults import last_fault, wire
from hangar._client.faults.plan import Fault
from hangar._client.faults.serving import Exchange
from hangar._gateway.paths.streams import Peer
from hangar._kube.attributes import Attributes

_MAX_HELD = 1000
_CUT, _EXPIRED, _ENDED = "cut", "expired", "ended"


class Watch:
    def __init__(
        self, asked: Attributes, exchange: Exchange, is_protobuf: bool, last: Path
    ) -> None:
        self.asked = asked
        self.late_by: Fault | None = None
        self._exchange, self._is_protobuf, self._last = exchange, is_protobuf, last
        self._events: asyncio.Queue[tuple[float, bytes | str]] = asyncio.Queue()
        self._room = asyncio.Semaphore(_MAX_HELD)

    def suffer(self, fault: Fault, after: float = 0) -> None:
        if fault.watch == "late":
            self.late_by = fault
        else:
            ending = 0, str(fault.watch)
            asyncio.get_running_loop().call_later(after, self._events.put_nowait, ending)

    async def relay(self, server: Peer) -> None:
        reading = asyncio.create_task(self._read(server))
        try:
            while True:
                due, events = await self._events.get()
                await asyncio.sleep(due - time.monotonic())
                if not isinstance(events, bytes):
                    break
                await self._exchange.write(events)
                self._room.release()
        finally:
            reading.cancel()
        if events == _CUT:
            raise ConnectionAbortedError
        if events == _EXPIRED:
            await self._exchange.write(wire.expiry_event(self._is_protobuf))
        await self._exchange.end()

    async def _read(self, server: Peer) -> None:
        received, ending = bytearray(), _CUT
        with suppress(OSError, h11.ProtocolError):
            while isinstance(chunk := await server.receive(), h11.Data):
                received += chunk.data
                if events := wire.whole_events(received, self._is_protobuf):
                    await self._room.acquire()
                    delay = self.late_by.seconds_late if self.late_by else 0
                    if delay:
                        last_fault.note(self._last, f"{self.asked}: events are late", delay)
                    self._events.put_nowait((time.monotonic() + delay, events))
            ending = _ENDED
        self._events.put_nowait((0, ending))
