"""The process that closes a workspace when its owner dies. It imports little until then."""

import os
import select
import sys
import time
from contextlib import suppress
from pathlib import Path

from hangar._client.temporary.layout import KEEPER_LOCK, OPEN_MARK, PREFIX

_RENEW_SECONDS = 60


def _end_processes(directory: Path) -> None:
    """Those that worked for the owner could otherwise start the hub again."""
    import psutil

    from hangar._client.temporary.workspace import Workspace
    from hangar._supervisor.marker import OWNER_VARIABLE

    workspace = Workspace(directory)
    helpers = {(int(path.name), path.read_text()) for path in workspace.helpers.glob("*")}
    killed: set[int] = set()
    while doomed := [
        process
        for process in psutil.process_iter(["environ", "create_time"], ad_value=None)
        if (process.info["environ"] or {}).get(OWNER_VARIABLE) == workspace.token
        or (process.pid, str(process.info["create_time"])) in helpers
        if process.pid not in killed
    ]:
        for process in doomed:
            killed.add(process.pid)
            with suppress(psutil.Error):
                process.kill()


def _close(directory: Path) -> None:
    from hangar._client.temporary import closing
    from hangar._client.temporary.workspace import Workspace

    _end_processes(directory)
    closing.close(Workspace(directory))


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
    _close_abandoned(directory)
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
