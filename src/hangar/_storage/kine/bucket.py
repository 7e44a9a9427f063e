"""A tenant's keys in NATS. How they are encoded is kine's own matter, so a kine is asked."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, Protocol

from aetcd import rpc

from hangar._storage.base import Account, Settings
from hangar._storage.etcd.connection import Connection, Login
from hangar._storage.etcd.errors import EtcdError, EtcdUnreachable
from hangar._storage.etcd.keyspace import ranges
from hangar._storage.etcd.watch import EtcdWatch, watch_request
from hangar._storage.keyspace import Blobs, Page, Record, Watch
from hangar._storage.kine.program import ADDRESS, ENDPOINT, SOCKET, TLS_FLAGS
from hangar._storage.kine.server import KINES_OWN, refusing, unreachable
from hangar._support.files import memory_file
from hangar._support.tasks import mapped, together

_START_SECONDS = 120
_WRITERS = 16
_FILLER = b"/kubehangar.io/filler"


class Streams(Protocol):
    def session(self) -> AbstractAsyncContextManager[Any]: ...

    async def limit_messages(self, account: Account, size: int) -> None: ...

    def journal_of(self, account: Account) -> Blobs: ...


class Bucket:
    keeps_every_revision = False  # It has the last ten of each key.

    def __init__(self, server: Streams, settings: Settings, account: Account) -> None:
        self.journal = server.journal_of(account)
        self._server = server
        self._settings = settings
        self._account = account
        self._prefix = f"{account.key_prefix}/".encode()
        self._stream = f"KV_{account.schema}"
        self._stack = AsyncExitStack()
        self._kine: Connection | None = None
        self._starting = asyncio.Lock()
        self._revisions: dict[bytes, int] = {}
        """Of the keys that were last read or written."""

    async def aclose(self) -> None:
        await self._stack.aclose()
        self._kine = None

    async def revision(self) -> int:
        """kine follows the stream with a delay."""
        deadline, last = time.monotonic() + _START_SECONDS, (await self._state()).last_seq
        probe = rpc.RangeRequest(key=KINES_OWN)
        while (reached := (await self._call("kv.Range", probe)).header.revision) < last:
            if time.monotonic() > deadline:
                raise unreachable(self._settings, "kine does not catch up with the bucket")
            await asyncio.sleep(0.02)
        return int(reached)

    async def pages(self, revision: int) -> AsyncIterator[Page]:
        self._revisions = {}
        async for page in self._newer_than(0, revision):
            yield page

    async def changes(self, since: int, until: int) -> AsyncIterator[Page]:
        before, self._revisions = self._revisions, {}
        async for page in self._newer_than(since, until):
            yield page
        yield [
            Record(key[len(self._prefix) :], None)
            for key in before.keys() - self._revisions.keys()
        ]

    @asynccontextmanager
    async def watch(self, since: int) -> AsyncIterator[Watch]:
        """Not every message of the bucket is an event, so a write of our own shows progress."""

        async def newest() -> int:
            return await self._replace(_FILLER, b"-", 0)

        kine = await self._connection()
        async with AsyncExitStack() as stack:
            with self._explained():
                stream = await stack.enter_async_context(kine.watch(watch_request(b"/", since)))
            yield EtcdWatch(stream, self._prefix, self._explained, newest, False, KINES_OWN)

    async def has_writes_since(self, revision: int) -> bool:
        return any([page async for page in self._newer_than(revision, await self.revision())])

    async def put(self, page: Page) -> list[int]:
        async def put_one(record: Record) -> int:
            return await self._replace(self._prefix + record.key, record.value, record.ttl)

        return await mapped(put_one, page, _WRITERS)

    async def count(self, revision: int) -> int:
        return sum([len(page) async for page in self._newer_than(0, revision)])

    async def values(self, keys: Sequence[bytes]) -> list[bytes | None]:
        await self.revision()
        found = [
            await self._call("kv.Range", rpc.RangeRequest(key=self._prefix + k)) for k in keys
        ]
        return [answer.kvs[0].value if answer.kvs else None for answer in found]

    async def fence(self) -> bool:
        await self._server.limit_messages(self._account, 1)
        return True

    async def check_room(self) -> None:
        await self._state()

    async def clear(self) -> None:
        await self._purge(0)

    async def write(self, page: Page) -> None:
        waiting = iter(page)

        async def work() -> None:
            for key, value, ttl in waiting:
                await self._put(self._prefix + key, value, ttl)

        await self.revision()
        await together(work() for _ in range(_WRITERS))

    async def advance_to(self, revision: int) -> None:
        if not self._revisions:
            await self._purge(revision)
        for _ in range(revision - await self.revision()):
            await self._put(_FILLER, b"-", 0)

    async def _purge(self, revision: int) -> None:
        """Only an empty stream can leap ahead, and kine does not start on one that has. So the
        first message of a new bucket is sent again after the leap."""
        await self.aclose()
        first = max((await self._state()).last_seq, revision) + 2
        async with self._server.session() as streams:
            await streams.delete_stream(self._stream)
            await self.start()
            await self.aclose()
            message = await streams.get_msg(self._stream, 1)
            await streams.purge_stream(self._stream, seq=first)
            await streams.publish(message.subject, message.data)
        self._revisions = {}

    async def _state(self) -> Any:
        async with self._server.session() as streams:
            return (await streams.stream_info(self._stream)).state

    async def _newer_than(self, since: int, revision: int) -> AsyncIterator[Page]:
        async for items in ranges(self._call, self._prefix, revision):
            ours = [item for item in items if item.key != KINES_OWN]
            self._revisions.update((item.key, item.mod_revision) for item in ours)
            yield [
                Record(item.key[len(self._prefix) :], item.value, item.lease)
                for item in ours
                if item.mod_revision > since
            ]

    async def _put(self, key: bytes, value: bytes | None, ttl: int) -> None:
        known = self._revisions.pop(key, 0)
        if value is None and not known:
            return
        revision = await self._swap(key, known, value, ttl)
        if revision and value is not None:
            self._revisions[key] = revision
        elif not revision and known:  # It has expired.
            await self._put(key, value, ttl)

    async def _replace(self, key: bytes, value: bytes | None, ttl: int) -> int:
        """Whatever is there, while others write too."""
        while True:
            found = (await self._call("kv.Range", rpc.RangeRequest(key=key))).kvs
            if value is None and not found:
                return 0
            if revision := await self._swap(
                key, found[0].mod_revision if found else 0, value, ttl
            ):
                return revision

    async def _swap(self, key: bytes, known: int, value: bytes | None, ttl: int) -> int:
        """In the only forms that kine takes, which are an API server's. A conflict gives 0."""
        change = (
            rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
            if value is None
            else rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value, lease=ttl))
        )
        request = rpc.TxnRequest(
            compare=[rpc.Compare(key=key, target=rpc.Compare.MOD, mod_revision=known)],
            success=[change],
            failure=[rpc.RequestOp(request_range=rpc.RangeRequest(key=key))] * bool(known),
        )
        answer = await self._call("kv.Txn", request)
        return int(answer.header.revision if answer.succeeded else 0)

    async def _call(self, method: str, request: Any) -> Any:
        with self._explained():
            return await (await self._connection()).call(method, request, 60)

    async def _connection(self) -> Connection:
        async with self._starting:
            return self._kine or await self.start()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except EtcdUnreachable as error:
            raise unreachable(self._settings, "kine does not work with it") from error
        except EtcdError as error:
            raise refusing(self._settings, str(error)) from error

    async def start(self) -> Connection:
        settings, stack = self._settings, self._stack
        program = await settings.kine()
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="hangar-"))
        pems = (settings.ca.certificate, settings.client.certificate, settings.client.key)
        flags = [
            f"--{flag}={stack.enter_context(memory_file(pem)).replace('self', str(os.getpid()))}"
            for flag, pem in zip(TLS_FLAGS, pems, strict=True)
            if pem
        ]
        process = await asyncio.create_subprocess_exec(
            *(program, f"--listen-address={ADDRESS}", "--metrics-bind-address=0", *flags),
            env={ENDPOINT: settings.kine_endpoint(self._account, "")},
            cwd=directory,
            **dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL),  # type: ignore[arg-type]
        )
        stack.push_async_callback(_end, process)
        socket, deadline = f"{directory}/{SOCKET}", time.monotonic() + _START_SECONDS
        while not Path(socket).exists():
            if process.returncode is not None or time.monotonic() > deadline:
                raise unreachable(settings, "kine does not start on it")
            await asyncio.sleep(0.02)
        self._kine = await stack.enter_async_context(Connection(socket, Login(), scheme="unix://"))
        return self._kine


async def _end(process: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()
