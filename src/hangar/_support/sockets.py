"""The blocking side of the JSON-lines calls that a home's processes make to each other."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hangar._support.errors import HangarError, Stalled


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """A socket's path may have 107 bytes at most, and a home can be anywhere."""
    directory = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


def result_of(line: bytes) -> Any:
    if not line.endswith(b"\n"):
        raise ConnectionResetError("the other process went away")
    reply = json.loads(line)
    if "reason" in reply:
        raise Stalled(reply["reason"], reply["error"], retry_after=1)
    if "error" in reply:
        raise HangarError(reply["error"])
    return reply["result"]


def stream(path: Path, method: str, *, timeout: float = 30, **arguments: object) -> Iterator[Any]:
    """The results of one call. Raises OSError when the other process is or goes away."""
    with closing(socket.socket(socket.AF_UNIX)) as connection:
        connection.settimeout(timeout)
        with short_path(path) as name:
            connection.connect(name)
        connection.sendall(json.dumps([method, arguments]).encode() + b"\n")
        with connection.makefile("rb") as replies:
            while True:
                yield result_of(replies.readline())


def call(path: Path, method: str, *, timeout: float = 30, **arguments: object) -> Any:
    return next(stream(path, method, timeout=timeout, **arguments))
