"""Snapshots of etcd on their way into a store, and out of one into a member's volume."""

import hashlib
import json
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from hangar._storage.etcd.connection import Connection
from hangar._storage.stores import Directory, Store
from hangar._support.errors import HangarError
from hangar._support.files import sync_directory

_SECONDS = 1800
_HASH_BYTES = 32


class Verifier:
    """Passes a snapshot on, and raises before its end if it is not whole."""

    def __init__(self, label: str, expected: str | None = None) -> None:
        self.size = 0
        self.checksum = ""
        self._label = label
        self._expected = expected

    async def watch(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        digest, tail = hashlib.sha256(), b""
        async for chunk in chunks:
            self.size += len(chunk)
            held = tail + chunk
            digest.update(held[:-_HASH_BYTES])
            tail = held[-_HASH_BYTES:]
            yield chunk
        if tail != digest.digest() or self.size == _HASH_BYTES:
            raise HangarError(
                f"{self._label} is truncated or damaged: its {self.size} bytes do not end in "
                "their SHA-256. Use another snapshot."
            )
        digest.update(tail)
        self.checksum = f"sha256:{digest.hexdigest()}"
        if self._expected not in (None, self.checksum):
            raise HangarError(
                f"{self._label} has the checksum {self.checksum}, not the one given. "
                "Check that it is the file you mean."
            )


async def _once(content: bytes) -> AsyncIterator[bytes]:
    yield content


def _mark(uid: str) -> bytes:
    """Kept beside the file. By it a task that runs again knows its own work."""
    return json.dumps({"format": 1, "uid": uid}).encode()


async def _is_marked(store: Store, path: str, uid: str) -> bool:
    if not await store.has(f"{path}.owner"):
        return False
    return await anext(store.read(f"{path}.owner"), b"") == _mark(uid)


async def save(etcd: Connection, store: Store, path: str, uid: str) -> Verifier:
    if await store.has(path) and not await _is_marked(store, path, uid):
        raise HangarError(f"{path} exists, and is another snapshot's. Choose another name.")
    await store.write(f"{path}.owner", _once(_mark(uid)))
    verifier = Verifier("What etcd sent")
    await store.write(path, verifier.watch(etcd.snapshot(_SECONDS)))
    return verifier


async def erase(store: Store, path: str, uid: str) -> None:
    if await _is_marked(store, path, uid):
        await store.erase(path)
        await store.erase(f"{path}.owner")


def has_data(volume: Path) -> bool:
    """etcd makes an empty database even when it fails to start, but no write-ahead log."""
    return any((volume / "member/wal").glob("*.wal"))


def clear(volume: Path) -> None:
    """Of what an earlier attempt has left."""
    for name in ("restoring", "member"):
        if (volume / name).exists():
            shutil.rmtree(volume / name)


async def fetch(store: Store, path: str, checksum: str | None, volume: Path) -> None:
    if not await store.has(path):
        raise HangarError(f"There is no snapshot {path}. Check the name.")
    chunks = Verifier(f"The snapshot {path}", checksum).watch(store.read(path))
    await Directory(volume).write("restoring/snapshot.db", chunks)


def install(volume: Path) -> None:
    """etcdutl wants an empty directory, which the top of a volume seldom is."""
    (volume / "restoring/data/member").rename(volume / "member")
    sync_directory(volume)
    shutil.rmtree(volume / "restoring")
