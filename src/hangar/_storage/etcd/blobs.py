"""A tenant's journal in etcd. It lies beside the ledger, where no tenant's role reaches."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from aetcd import rpc

from hangar._storage.etcd.client import prefix_end
from hangar._support.tasks import together


def journal_prefix(key_prefix: bytes) -> bytes:
    return b"kubehangar.io/v1/journals" + key_prefix


class EtcdBlobs:
    def __init__(self, call: Callable[[str, Any], Awaitable[Any]], prefix: bytes) -> None:
        self._call = call
        self._prefix = prefix

    async def names(self) -> set[str]:
        prefix = self._prefix
        request = rpc.RangeRequest(key=prefix, range_end=prefix_end(prefix), keys_only=True)
        answer = await self._call("kv.Range", request)
        return {item.key[len(prefix) :].decode() for item in answer.kvs}

    async def read(self, name: str) -> bytes | None:
        answer = await self._call("kv.Range", rpc.RangeRequest(key=self._key(name)))
        return answer.kvs[0].value if answer.kvs else None

    async def write(self, name: str, content: bytes) -> None:
        await self._call("kv.Put", rpc.PutRequest(key=self._key(name), value=content))

    async def erase(self, names: Sequence[str]) -> None:
        await together(
            self._call("kv.DeleteRange", rpc.DeleteRangeRequest(key=self._key(name)))
            for name in names
        )

    def _key(self, name: str) -> bytes:
        return self._prefix + name.encode()
