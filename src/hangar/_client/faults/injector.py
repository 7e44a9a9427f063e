"""Answering a client's requests: as the API server does, or as a fault has it."""

import asyncio
import json
import secrets
import time
from collections.abc import Callable
from pathlib import Path

import h11

from hangar._client.faults import last_fault, wire
from hangar._client.faults.plan import Fault
from hangar._client.faults.serving import MAX_BODY_BYTES, Exchange, Http1Exchange
from hangar._client.faults.upstream import Upstream
from hangar._client.faults.watch import Watch
from hangar._gateway.paths import relay
from hangar._gateway.paths.streams import Peer
from hangar._kube.attributes import Attributes
from hangar._support.errors import HangarError

_WATCH_SECONDS = 1.1
"""client-go takes a watch that ends within a second for a failure to establish it."""
_PER_HOP = (b"connection", b"keep-alive", b"transfer-encoding")


async def _refuse(exchange: Exchange, code: int, message: str) -> None:
    body = json.dumps(wire.status(code, message)).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await exchange.begin(code, headers + [(b"retry-after", b"1")] * (code == 429))
    await exchange.write(body * (exchange.method != b"HEAD"))
    await exchange.end()


class Injector:
    def __init__(self, upstream: Upstream, disconnect: Callable[[], None], last: Path) -> None:
        self.token = secrets.token_urlsafe(32)
        """Other users of this machine can reach the port too."""
        self.injected: list[str] = []
        self._upstream, self._disconnect = upstream, disconnect
        self._last = last
        self._faults: list[Fault] = []
        self._watches: set[Watch] = set()
        self._forgotten: set[Attributes] = set()
        self._down_until = 0.0

    @property
    def is_down(self) -> bool:
        return time.monotonic() < self._down_until

    def add(self, fault: Fault) -> None:
        self._faults.append(fault)
        for watch in self._watches:
            if fault.watch and fault.strikes(watch.asked):
                self._note(f"{watch.asked}: {fault.effect}", fault)
                watch.suffer(fault)
        is_unconditional = not (fault.verb or fault.resource) and fault.probability == 1
        if fault.restart is not None and is_unconditional:
            fault.injected = fault.count = 1
            self._note(fault.effect, fault)
            self._restart(fault.restart)

    def remove(self, fault: Fault) -> None:
        self._faults.remove(fault)
        for watch in self._watches:
            watch.late_by = None if watch.late_by is fault else watch.late_by

    def _note(self, what: str, fault: Fault) -> None:
        self.injected.append(what)
        last_fault.note(self._last, what, fault.delay or fault.restart or 0)

    def _restart(self, seconds: float) -> None:
        """A new API server has an empty watch cache, so no watch can resume."""
        self._down_until = time.monotonic() + seconds
        self._forgotten |= {watch.asked for watch in self._watches}
        self._disconnect()

    async def handle(self, exchange: Exchange) -> None:
        given = dict(exchange.headers).get(b"authorization", b"").partition(b" ")[2]
        if not secrets.compare_digest(given, self.token.encode()):
            return await _refuse(exchange, 401, "Unauthorized")
        if len(exchange.body) > MAX_BODY_BYTES:
            return await _refuse(exchange, 413, f"The body has over {MAX_BODY_BYTES} bytes.")
        asked = Attributes.of(exchange.method.decode(), exchange.target.decode(errors="replace"))
        if not (fault := next((one for one in self._faults if one.strikes(asked)), None)):
            return await self._forward(exchange, asked, Fault())
        self._note(f"{asked}: {fault.effect}", fault)
        if fault.status:
            return await _refuse(
                exchange, fault.status, f"Hangar has injected this {fault.status}"
            )
        if fault.restart is not None:
            self._restart(fault.restart)
            raise ConnectionAbortedError
        await asyncio.sleep(0 if fault.watch else fault.delay or 0)
        return await self._forward(exchange, asked, fault)

    async def _forward(self, exchange: Exchange, asked: Attributes, fault: Fault) -> None:
        try:
            await self._upstream.renew()
        except HangarError as error:
            return await _refuse(exchange, 401, str(error))
        request = self._upstream.request_for(exchange, is_watch=asked.verb == "watch")
        async with self._upstream.connection() as server:
            if isinstance(exchange, Http1Exchange) and exchange.is_upgrade and not fault.answer:
                return await relay.exchange(exchange.peer, server, request, b"")
            await server.send(request, h11.Data(bytes(exchange.body)), h11.EndOfMessage())
            while isinstance(head := await server.receive(), h11.InformationalResponse):
                if head.status_code == 101:
                    break
            if fault.answer:
                raise ConnectionAbortedError
            await exchange.begin(
                head.status_code, [p for p in head.headers if p[0] not in _PER_HOP]
            )
            type_ = dict(head.headers).get(b"content-type", b"")
            is_known = type_.startswith(b"application/json") or b"protobuf" in type_
            if asked.verb == "watch" and head.status_code == 200 and is_known:
                watch = Watch(asked, exchange, b"protobuf" in type_, self._last)
                return await self._relay_watch(watch, server, fault, exchange.target)
            while isinstance(chunk := await server.receive(), h11.Data):
                await exchange.write(bytes(chunk.data))
        return await exchange.end()

    async def _relay_watch(self, watch: Watch, server: Peer, fault: Fault, target: bytes) -> None:
        resumes = b"resourceVersion=" in target and b"sendInitialEvents=true" not in target
        if watch.asked in self._forgotten and resumes:
            watch.suffer(Fault(watch="expired"))
        elif fault.watch:
            watch.suffer(fault, _WATCH_SECONDS)
        self._forgotten.discard(watch.asked)
        self._watches.add(watch)
        try:
            await watch.relay(server)
        finally:
            self._watches.remove(watch)
