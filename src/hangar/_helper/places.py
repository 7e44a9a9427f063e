"""Where a home's nodes are kept. It is outside the home, because their files are root's."""

import hashlib
import os
from pathlib import Path

from hangar._local_cluster import RUN
from hangar._support.home import Home

DISKS = Path("/var/lib/hangar/v1")


def disks_of(home: Home) -> Path:
    """By the home's path, so that erasing a copy of a home spares the original's nodes."""
    return DISKS / hashlib.sha256(os.fsencode(home.root)).hexdigest()[:16]


def may_be_running(home: Home) -> bool:
    return any((RUN / cluster.name).exists() for cluster in disks_of(home).glob("*"))


def remove_if_empty(*directories: Path) -> None:
    for directory in directories:
        try:
            directory.rmdir()
        except OSError:
            return
