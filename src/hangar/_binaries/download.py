"""What the sources of binaries have in common."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple
from urllib.parse import urlsplit

from hangar._support.errors import HangarError


class Step(NamedTuple):
    verb: Literal["Fetching", "Building"]
    label: str


Progress = Callable[[Step, int, int | None], None]
"""Called with the bytes or Go packages that are done, and with those that are expected."""


class SourceUnreachable(HangarError):
    pass


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


class Receiver:
    """Writes a download to a file, reporting progress and keeping its checksum."""

    def __init__(self, file: BinaryIO, label: str, size: int | None, progress: Progress) -> None:
        self._file = file
        self._label = label
        self._size = size
        self._progress = progress
        self._digest = hashlib.sha256()
        progress(Step("Fetching", label), 0, size)

    def write(self, chunk: bytes) -> int:
        self._digest.update(chunk)
        written = self._file.write(chunk)
        self._progress(Step("Fetching", self._label), self._file.tell(), self._size)
        return written

    def verify(self, sha256: str) -> Path:
        if self._digest.hexdigest() != sha256:
            raise HangarError(
                f"The download of {self._label} does not match its SHA-256 checksum, and was "
                "discarded. Try again; if it persists, check the mirror or proxy in between."
            )
        self._file.flush()
        return Path(self._file.name)
