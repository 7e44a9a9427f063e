"""A small client for several endpoints of one etcd, over mutual TLS."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from aetcd import rpc

from hangar._pki.certificates import KeyPair
from hangar._storage.etcd.connection import Connection, Login, WatchStream
from hangar._storage.etcd.errors import EtcdUnreachable, StaleAuth

CONNECT_SECONDS = 3


def prefix_end(prefix: bytes) -> bytes:
    return prefix[:-1] + bytes([prefix[-1] + 1])


class EtcdClient:
    def __init__(self, endpoints: Sequence[str], ca: bytes, identity: KeyPair) -> None:
        self._members = [Connection(endpoint, Login(ca, identity)) for endpoint in endpoints]

    async def close(self) -> None:
        for member in self._members:
            await member.close()

    async def versions(self) -> dict[str, str]:
        """The version at each endpoint that answers. Later calls try those first."""
        members = list(self._members)
        answers = await asyncio.gather(
            *(m.call("maintenance.Status", rpc.StatusRequest(), CONNECT_SECONDS) for m in members),
            return_exceptions=True,
        )
        versions = {
            member.endpoint: answer.version
            for member, answer in zip(members, answers, strict=True)
            if not isinstance(answer, BaseException)
        }
        if not versions:
            raise answers[0]
        self._members = sorted(members, key=lambda member: member.endpoint not in versions)
        return versions

    async def call(self, method: str, request: Any) -> Any:
        """Every request that Hangar makes is safe to repeat, on any member."""
        for attempts_left in reversed(range(len(self._members) + 20)):
            member = self._members[0]
            try:
                return await member.call(method, request)
            except EtcdUnreachable:
                if self._members[0] is member:
                    self._members = [*self._members[1:], member]
                if attempts_left <= 20:
                    raise
            except StaleAuth:
                if not attempts_left:
                    raise
        raise AssertionError("the last attempt returns or raises")

    async def get(self, key: bytes) -> bytes | None:
        answer = await self.call("kv.Range", rpc.RangeRequest(key=key))
        return bytes(answer.kvs[0].value) if answer.kvs else None

    async def under(self, prefix: bytes, limit: int = 0) -> dict[bytes, bytes]:
        request = rpc.RangeRequest(key=prefix, range_end=prefix_end(prefix), limit=limit)
        return {item.key: item.value for item in (await self.call("kv.Range", request)).kvs}

    def watch(
        self, request: Any, seconds: float | None = None
    ) -> AbstractAsyncContextManager[WatchStream]:
        return self._members[0].watch(request, seconds)

    async def count(self, prefix: bytes, revision: int = 0) -> int:
        request = rpc.RangeRequest(
            key=prefix, range_end=prefix_end(prefix), count_only=True, revision=revision
        )
        return int((await self.call("kv.Range", request)).count)

    async def delete_under(self, prefix: bytes) -> None:
        request = rpc.DeleteRangeRequest(key=prefix, range_end=prefix_end(prefix))
        await self.call("kv.DeleteRange", request)

    async def swap(
        self,
        expected: dict[bytes, bytes | None],
        changes: dict[bytes, bytes | None],
        erased: Sequence[bytes] = (),
    ) -> bool:
        """Make `changes`, and delete all under the prefixes in `erased`, if the keys hold what is
        `expected`. None stands for no key."""
        conditions = [
            rpc.Compare(key=key, target=rpc.Compare.VERSION, version=0)
            if value is None
            else rpc.Compare(key=key, target=rpc.Compare.VALUE, value=value)
            for key, value in expected.items()
        ]
        operations = [
            rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))
            if value is None
            else rpc.RequestOp(request_put=rpc.PutRequest(key=key, value=value))
            for key, value in changes.items()
        ]
        ranges = (rpc.DeleteRangeRequest(key=key, range_end=prefix_end(key)) for key in erased)
        operations += [rpc.RequestOp(request_delete_range=one) for one in ranges]
        answer = await self.call("kv.Txn", rpc.TxnRequest(compare=conditions, success=operations))
        return bool(answer.succeeded)
