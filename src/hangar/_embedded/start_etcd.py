"""Becomes etcd, once its write-ahead log is fit to start from: start_etcd DATA-DIR PROGRAM ARGS.

An etcd that is stopped in its first start can leave a log without the entry that makes it a
member, and would wait for a leader for ever. Such a log holds nothing, so it is removed.
"""

import os
import shutil
import sys
from pathlib import Path

_FIRST_SEGMENT = f"{0:016x}-{0:016x}.wal"
_HEADER_RECORDS = 3
"""A checksum, the member's metadata and an empty snapshot."""


def _has_only_header(segment: Path) -> bool:
    with segment.open("rb") as file:
        for _ in range(_HEADER_RECORDS):
            frame = int.from_bytes(file.read(8), "little")
            length, padding = frame & (2**56 - 1), frame >> 56 & 7
            file.seek(min(length + padding, 2**16), os.SEEK_CUR)
        return not file.read(2**16).strip(b"\0")


if __name__ == "__main__":
    log = Path(sys.argv[1], "member/wal")
    if list(log.glob("*.wal")) == [log / _FIRST_SEGMENT] and _has_only_header(
        log / _FIRST_SEGMENT
    ):
        shutil.rmtree(log)
    os.execv(sys.argv[2], sys.argv[2:])
