"""The user on whose behalf the helper acts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from hangar._helper import linux
from hangar._support.files import make_private_directory


class Account(NamedTuple):
    user: int
    group: int

    @contextmanager
    def acting(self) -> Iterator[None]:
        """What is made in here is the user's. Do not await in it."""
        linux.use_files_as(*self)
        try:
            yield
        finally:
            linux.use_files_as(0, 0)

    def make_directories(self, path: Path) -> None:
        """Also where the user could not."""
        for directory in (*reversed(path.parents), path):
            if not directory.exists():
                directory.mkdir()
                os.chown(directory, *self)

    def open_log(self, path: Path) -> int:
        with self.acting():
            make_private_directory(path.parent)
            return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
