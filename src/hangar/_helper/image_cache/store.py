"""Blobs by their digests, in the working directory. Several processes share it."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MAX_BYTES = 20 * 2**30
_ROOT = Path("v1")


def _path(kind: str, name: str) -> Path:
    (directory := _ROOT / kind).mkdir(parents=True, exist_ok=True)
    return directory / name


def blob(digest: str) -> Path:
    return _path("blobs", digest.removeprefix("sha256:"))


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@contextmanager
def downloading(digest: str) -> Iterator[None]:
    """Keeps others waiting that want the same blob."""
    with _path("locks", blob(digest).name[:3]).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def keep(digest: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Passes them on, even with a full disk. They stay only if they match. Needs `downloading`."""
    draft, seen = _path("drafts", blob(digest).name[:3]), hashlib.sha256()
    size = 0
    try:
        with draft.open("wb", buffering=0) as file:
            for chunk in chunks:
                with suppress(OSError):
                    file.write(chunk)
                seen.update(chunk)
                size += len(chunk)
                yield chunk
            if f"sha256:{seen.hexdigest()}" == digest and file.tell() == size:
                os.fsync(file.fileno())
                draft.replace(blob(digest))
    finally:
        draft.unlink(missing_ok=True)
    evict(MAX_BYTES)


def evict(max_bytes: int) -> None:
    """What was used longest ago goes first."""
    found = []
    for path in _ROOT.glob("blobs/*"):
        with suppress(FileNotFoundError):
            found.append((path.stat().st_mtime, path.stat().st_size, path))
    excess = sum(size for _, size, _ in found) - max_bytes
    for _, size, path in sorted(found):
        if excess > 0:
            path.unlink(missing_ok=True)
            excess -= size


def _note_path(subject: str) -> Path:
    return _path("notes", hashlib.sha256(subject.encode()).hexdigest())


def note(subject: str, text: str) -> None:
    """A tag's digest, or a manifest's media type."""
    (draft := _path("drafts", f"note-{time.monotonic_ns()}")).write_text(text)
    draft.replace(_note_path(subject))


def noted(subject: str) -> str:
    return path.read_text() if (path := _note_path(subject)).exists() else ""
