"""A tenant's keys in etcd."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from aetcd import rpc

from hangar._storage.etcd.blobs import EtcdBlobs, journal_prefix
from hangar._storage.etcd.client import EtcdClient, prefix_end
from hangar._storage.etcd.errors import LeaseNotFound
from hangar._storage.etcd.versions import reports_progress
from hangar._storage.etcd.watch import EtcdWatch, watch_request
from hangar._storage.keyspace import Page, Record, Watch
from hangar._support.tasks import mapped, together

_PAGE_BYTES = 4 * 2**20
_TXN_OPERATIONS = 128
_TXN_BYTES = 2**20
_FILLER = b"kubehangar.io/v1/filler"
_WRITES_AT_ONCE = 64
_CATCH_UP_SECONDS = 120


def _transactions(operations: Sequence[Any]) -> Iterator[Any]:
    """Within etcd's default limits."""
    batch: list[Any] = []
    size = 0
    for operation in operations:
        if batch and (len(batch) == _TXN_OPERATIONS or size + operation.ByteSize() > _TXN_BYTES):
            yield rpc.TxnRequest(success=batch)
            batch, size = [], 0
        batch.append(operation)
        size += operation.ByteSize()
    if batch:
        yield rpc.TxnRequest(success=batch)


async def ranges(
    call: Callable[[str, Any], Awaitable[Any]], prefix: bytes, revision: int
) -> AsyncIterator[Sequence[Any]]:
    """In pages of about the same size in bytes."""
    request = rpc.RangeRequest(
        key=prefix, range_end=prefix_end(prefix), limit=64, revision=revision
    )
    while True:
        answer = await call("kv.Range", request)
        yield answer.kvs
        if not answer.more:
            return
        request.key = answer.kvs[-1].key + b"\0"
        fitting = len(answer.kvs) * _PAGE_BYTES // answer.ByteSize()
        request.limit = max(min(fitting, 4 * request.limit, 4096), 1)


class EtcdKeyspace:
    keeps_every_revision = True

    def __init__(
        self,
        etcd: EtcdClient,
        prefix: bytes,
        explained: Callable[[], AbstractContextManager[None]],
        fence: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        self.journal = EtcdBlobs(self._call, journal_prefix(prefix))
        self._etcd = etcd
        self._prefix = prefix
        self._explained = explained
        self._fence = fence
        self._ttls: dict[int, int] = {0: 0}
        self._leases: dict[int, tuple[int, float]] = {}

    async def revision(self) -> int:
        answer = await self._call("kv.Range", rpc.RangeRequest(key=self._prefix))
        return int(answer.header.revision)

    async def pages(self, revision: int) -> AsyncIterator[Page]:
        start, ttls = len(self._prefix), self._ttls
        async for items in ranges(self._call, self._prefix, revision):
            await self._look_up_leases(items)
            yield [Record(item.key[start:], item.value, ttls[item.lease]) for item in items]

    async def changes(self, since: int, until: int) -> AsyncIterator[Page]:
        if since >= until:
            return
        # Of all keys: every revision has an event there, which shows how far the watch has come.
        everything = rpc.WatchCreateRequest(key=b"\0", range_end=b"\0", start_revision=since + 1)
        async with self._stream(everything, _CATCH_UP_SECONDS) as stream:
            while True:
                with self._explained():
                    events = (await stream.read()).events
                ours = {
                    event.kv.key.removeprefix(self._prefix): event
                    for event in events
                    if event.kv.key.startswith(self._prefix) and event.kv.mod_revision <= until
                }
                await self._look_up_leases([event.kv for event in ours.values()])
                yield [
                    Record(key, None if e.type == e.DELETE else e.kv.value, self._ttls[e.kv.lease])
                    for key, e in ours.items()
                ]
                if events and events[-1].kv.mod_revision >= until:
                    return

    @asynccontextmanager
    async def watch(self, since: int) -> AsyncIterator[Watch]:
        with self._explained():
            versions = await self._etcd.versions()
        prefix, is_told = self._prefix, all(map(reports_progress, versions.values()))
        async with self._stream(watch_request(prefix * is_told, since)) as stream:
            yield EtcdWatch(stream, prefix, self._explained, self.revision, is_told)

    async def has_writes_since(self, revision: int) -> bool:
        request = rpc.RangeRequest(
            key=self._prefix,
            range_end=prefix_end(self._prefix),
            min_mod_revision=revision + 1,
            limit=1,
            keys_only=True,
        )
        return bool((await self._call("kv.Range", request)).kvs)

    async def count(self, revision: int) -> int:
        with self._explained():
            return await self._etcd.count(self._prefix, revision)

    async def values(self, keys: Sequence[bytes]) -> list[bytes | None]:
        reads = [rpc.RequestOp(request_range=rpc.RangeRequest(key=self._prefix + k)) for k in keys]
        return [
            found.response_range.kvs[0].value if found.response_range.kvs else None
            for transaction in _transactions(reads)
            for found in (await self._call("kv.Txn", transaction)).responses
        ]

    async def fence(self) -> bool:
        with self._explained():
            return bool(self._fence and await self._fence())

    async def check_room(self) -> None:
        """etcd goes by its size at its last commit, so a burst can pass the quota unnoticed.
        Revoking a lease makes it commit, and the second grant is then held against the quota."""
        for _ in range(2):
            lease = await self._call("lease.LeaseGrant", rpc.LeaseGrantRequest(TTL=60))
            with self._explained(), suppress(LeaseNotFound):  # The call may have been repeated.
                await self._etcd.call("lease.LeaseRevoke", rpc.LeaseRevokeRequest(ID=lease.ID))

    async def clear(self) -> None:
        with self._explained():
            await self._etcd.delete_under(self._prefix)

    async def write(self, page: Page) -> None:
        operations = []
        for key, value, ttl in page:
            operations.append(operation := rpc.RequestOp())
            if value is None:
                operation.request_delete_range.key = self._prefix + key
            else:
                put = operation.request_put
                put.key, put.value = self._prefix + key, value
                put.lease = await self._lease_for(ttl) if ttl else 0
        await together(self._call("kv.Txn", txn) for txn in _transactions(operations))

    async def put(self, page: Page) -> list[int]:
        """Not in one transaction. Its events would share a resourceVersion, and a client whose
        watch broke off among them would miss the rest."""

        async def put_one(record: Record) -> int:
            key = self._prefix + record.key
            if record.value is None:
                answer = await self._call("kv.DeleteRange", rpc.DeleteRangeRequest(key=key))
                return int(answer.header.revision if answer.deleted else 0)
            request = rpc.PutRequest(key=key, value=record.value, lease=leases.get(record.ttl))
            return int((await self._call("kv.Put", request)).header.revision)

        leases = {ttl: await self._lease_for(ttl) for ttl in {r.ttl for r in page} if ttl}
        return await mapped(put_one, page, _WRITES_AT_ONCE)

    async def advance_to(self, revision: int) -> None:
        """A running etcd gains only one revision with each write."""
        reached = await self.revision()

        async def fill() -> None:
            nonlocal reached
            while reached < revision:
                answer = await self._call("kv.Put", rpc.PutRequest(key=_FILLER))
                reached = max(reached, answer.header.revision)

        await together(fill() for _ in range(_WRITES_AT_ONCE))

    async def _call(self, method: str, request: Any) -> Any:
        with self._explained():
            return await self._etcd.call(method, request)

    @asynccontextmanager
    async def _stream(self, request: Any, seconds: float | None = None) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            with self._explained():
                stream = await stack.enter_async_context(self._etcd.watch(request, seconds))
            yield stream

    async def _look_up_leases(self, items: Sequence[Any]) -> None:
        for lease in {item.lease for item in items} - self._ttls.keys():
            request = rpc.LeaseTimeToLiveRequest(ID=lease)
            self._ttls[lease] = max((await self._call("lease.LeaseTimeToLive", request)).TTL, 1)

    async def _lease_for(self, ttl: int) -> int:
        """Keys share leases by the minute, as an API server's do."""
        minutes = -(-ttl // 60)
        lease, granted = self._leases.get(minutes, (0, 0))
        if not lease or time.monotonic() - granted > 10:
            request = rpc.LeaseGrantRequest(TTL=60 * minutes + 10)
            lease = (await self._call("lease.LeaseGrant", request)).ID
            self._leases[minutes] = lease, time.monotonic()
        return lease
