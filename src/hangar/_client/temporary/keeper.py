"""The process that closes a workspace when its owner dies. It imports little until then."""

import os
import select
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from hangar._client.temporary.layout import KEEPER_LOCK, OPEN_MARK, PREFIX

_RENEW_SECONDS = 60


def _close(directory: Path) -> None:
    from hangar._client.temporary import closing
    from hangar._client.temporary.workspace import Workspace

    closing.close(Workspace(directory), with_helpers=True)


def _renew(directory: Path) -> None:
    from hangar._api import names
    from hangar._client.temporary import closing
    from hangar._client.temporary.workspace import Workspace
    from hangar._kube.objects import key_of, labels_of
    from hangar._support.errors import HangarError

    renewed = {"metadata": {"labels": {names.RENEWED_LABEL: str(int(time.time()))}}}
    for duty in (workspace := Workspace(directory)).duties():
        with suppress(HangarError, OSError):
            session = duty.session(_RENEW_SECONDS)
            for resource in closing.marked(workspace, session, duty):
                if names.EXPIRES_AFTER_LABEL in labels_of(resource):
                    session.hub.patch(duty.kind, key_of(resource), renewed)


def _close_abandoned(beside: Path) -> None:
    """Their keepers died with their owners, as in a reboot."""
    from hangar._support.errors import HangarError
    from hangar._support.files import locked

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
