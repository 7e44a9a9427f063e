"""The cache of binaries. A binary is either there whole or not there."""

import os
from pathlib import Path
from typing import NamedTuple

from hangar._binaries import catalog
from hangar._support.files import make_private_directory
from hangar._support.home import directory_setting


class Cache(NamedTuple):
    root: Path

    @classmethod
    def from_environment(cls) -> "Cache":
        return cls(directory_setting("HANGAR_CACHE", "user_cache_path"))

    @property
    def directory(self) -> Path:
        return self.root / "v1"

    def path(self, tool: str, version: str) -> Path:
        return self.directory / "tools" / tool / version / tool

    def has(self, tool: str, version: str) -> bool:
        return self.path(tool, version).exists()

    def versions(self, tool: str) -> list[str]:
        found = (self.directory / "tools" / tool).glob(f"*/{tool}")
        return sorted((path.parent.name for path in found if path.exists()), key=catalog.order)

    def install(self, tool: str, version: str, binary: Path) -> None:
        """Move in a binary that is on the cache's file system."""
        binary.chmod(0o755)
        with binary.open("rb") as file:
            os.fsync(file.fileno())
        self._place(tool, version, binary)

    def link(self, tool: str, version: str, binary: Path) -> None:
        draft = make_private_directory(self.directory) / f".link-{os.getpid()}"
        draft.unlink(missing_ok=True)
        draft.symlink_to(binary)
        self._place(tool, version, draft)

    def _place(self, tool: str, version: str, entry: Path) -> None:
        path = self.path(tool, version)
        make_private_directory(path.parent)
        entry.replace(path)
