"""The process that closes a workspace when its owner dies. It imports little until then."""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from hangar._client.temporary.layout import KEEPER_LOCK, OPEN_MARK, PREFIX
from hangar._support.errors import HangarError
from hangar._support.files import locked

_RENEW_SECONDS = 60


def _close(directory: Path) -> None:
    from hangar._client.temporary import closing

    closing.close_abandoned(directory)


def _renew(directory: Path) -> None:
    from hangar._client.temporary import closing

    closing.renew(directory, _RENEW_SECONDS)


def _close_abandoned(beside: Path) -> None:
    """Their keepers died with their owners, as in a reboot."""

    for mark in beside.parent.glob(f"{PREFIX}*/{OPEN_MARK}"):
        with suppress(HangarError, OSError):
            if mark.parent.lstat().st_uid == os.geteuid():
                with locked(mark.with_name(KEEPER_LOCK), wait=False):
                    _close(mark.parent)


def main(directory: Path, owner: int) -> None:
    threading.Thread(target=_close_abandoned, args=[directory], daemon=True).start()
    renewed = time.monotonic()
    while not select.select([owner], [], [], 0.5)[0]:
        if not (directory / OPEN_MARK).exists():
            return
        if time.monotonic() - renewed > _RENEW_SECONDS:
            renewed = time.monotonic()
            _renew(directory)
    if (directory / OPEN_MARK).exists():
        _close(directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
