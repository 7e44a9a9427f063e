"""The names in a workspace that are needed before the rest of Hangar is worth importing."""

import os
import tempfile
from pathlib import Path

PREFIX = "hangar-run-"
OPEN_MARK = "open-v1"
"""With the version of the directory's format."""
KEEPER_LOCK = "keeper.lock"


def new_directory() -> Path:
    """Only a name, so that processes can agree on it before any of them needs it."""
    return Path(tempfile.gettempdir()).resolve() / f"{PREFIX}{os.urandom(6).hex()}"
