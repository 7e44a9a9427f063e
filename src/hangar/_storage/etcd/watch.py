"""A tenant's changes, by etcd's Watch API. kine serves that too."""

from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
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
    _unfinished: list[Any] = field(default_factory=list)

    @property
    def batches_when_behind(self) -> bool:
        return self.reports_progress  # That is, neither kine nor an old etcd.

    async def read(self) -> tuple[list[Change], int]:
        while True:
            with self.explained():
                try:
                    answer = await self.stream.read()
                except Compacted:
                    raise HistoryCompacted from None
            events, self._unfinished = [*self._unfinished, *answer.events], []
            # All the fragments of one answer can be gigabytes, so only a revision is held back.
            if answer.fragment:
                last = events[-1].kv.mod_revision
                self._unfinished = [event for event in events if event.kv.mod_revision == last]
                del events[-len(self._unfinished) :]
            if events or not answer.fragment:
                break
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
