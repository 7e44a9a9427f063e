"""A tenant's changes, by etcd's Watch API. kine serves that too."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from aetcd import rpc

from hangar._storage.etcd.client import prefix_end
from hangar._storage.etcd.connection import WatchStream
from hangar._storage.etcd.errors import Compacted
from hangar._storage.keyspace import Change, HistoryCompacted


def watch_request(prefix: bytes, since: int) -> Any:
    """An empty prefix stands for all keys."""
    key, end = (prefix, prefix_end(prefix)) if prefix else (b"\0", b"\0")
    return rpc.WatchCreateRequest(
        key=key, range_end=end, start_revision=since + 1, prev_kv=True, fragment=True
    )


@dataclass(eq=False)
class EtcdWatch:
    stream: WatchStream
    prefix: bytes
    explained: Callable[[], AbstractContextManager[None]]
    newest: Callable[[], Coroutine[Any, Any, int]]
    reports_progress: bool
    """Otherwise it must be of all keys, so that every revision has an event."""
    ignored: bytes = b""

    @property
    def batches_when_behind(self) -> bool:
        return self.reports_progress  # That is, neither kine nor an old etcd.

    async def read(self) -> tuple[list[Change], int]:
        with self.explained():
            try:
                answer = await self.stream.read()
                events = list(answer.events)
                while answer.fragment:
                    events += (answer := await self.stream.read()).events
            except Compacted:
                raise HistoryCompacted from None
        if not events:
            return [], answer.header.revision if self.reports_progress else 0
        ours = [e for e in events if e.kv.key.startswith(self.prefix) and e.kv.key != self.ignored]
        return list(map(self._change, ours)), events[-1].kv.mod_revision

    async def request_progress(self) -> None:
        if self.reports_progress:
            with self.explained():
                await self.stream.send(progress_request=rpc.WatchProgressRequest())

    def _change(self, event: Any) -> Change:
        item, is_deletion = event.kv, event.type == event.DELETE
        is_new = not is_deletion and item.create_revision == item.mod_revision
        if not (is_new or event.prev_kv.key):
            raise HistoryCompacted
        return Change(
            item.mod_revision,
            item.key[len(self.prefix) :],
            None if is_new else event.prev_kv.value,
            None if is_deletion else item.value,
        )
