"""A cgroup for each node, in every hierarchy of version 1 or 2."""

import errno
import os
from pathlib import Path

from hangar._support.errors import HangarError

ROOT = Path("/sys/fs/cgroup")
_NEEDED = {"cpu", "cpuset", "memory", "pids"}


def is_unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def places(name: str) -> dict[str, str]:
    """The directories that a cgroup of this name gets, by where a node sees them."""
    if is_unified():
        # Version 2 allows no children beside processes, so this cannot go under our own.
        return {str(ROOT): str(ROOT / name)}
    ours = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        ours[controllers.partition(",")[0]] = path
    found = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        _, _, _, root, point, *_, kind, _, options = line.split(" ")
        if kind == "cgroup" and Path(point).parent == ROOT:
            path = next(ours[option] for option in options.split(",") if option in ours)
            # Under our own, so that a limit on whoever started us holds for the nodes too.
            found[point] = str(Path(point, os.path.relpath(path, root), name))
    return found


def create(directories: list[Path]) -> None:
    if is_unified():
        _delegate(ROOT, _NEEDED)
    for directory in directories:
        directory.mkdir()
        for setting in () if is_unified() else ("cpuset.cpus", "cpuset.mems"):
            if (directory / setting).exists():
                (directory / setting).write_text((directory.parent / setting).read_text())


def _delegate(directory: Path, controllers: set[str]) -> None:
    control = directory / "cgroup.subtree_control"
    if missing := sorted(controllers - set(control.read_text().split())):
        try:
            control.write_text(" ".join(f"+{name}" for name in missing))
        except OSError as error:
            raise HangarError(
                f"cannot enable {', '.join(missing)} in {control}: {error.strerror}"
            ) from error


def enter(directories: list[Path]) -> None:
    for directory in directories:
        (directory / "cgroup.procs").write_text("0")


def make_room() -> None:
    """In a node: with version 2, pods get controllers only if no process is at the top."""
    if is_unified():
        (ROOT / "init").mkdir()
        enter([ROOT / "init"])
        _delegate(ROOT, set((ROOT / "cgroup.controllers").read_text().split()))


def members(directory: Path) -> list[int]:
    """The processes of the node itself, as opposed to its pods'."""
    files = (directory / "cgroup.procs", directory / "init/cgroup.procs")
    return [int(pid) for file in files if file.exists() for pid in file.read_text().split()]


def remove(directories: list[Path]) -> bool:
    """False while some process has yet to end."""
    groups = [Path(group) for top in directories for group, _, _ in os.walk(top, topdown=False)]
    for group in groups:
        if (state := group / "freezer.state").exists():
            state.write_text("THAWED")  # A frozen process does not die.
    try:
        for group in groups:
            group.rmdir()
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return False
    return True


def set_frozen(directories: list[Path], frozen: bool) -> bool:
    """With all that is below them. Returns whether every process has come to that state."""
    for directory in directories:
        if (switch := directory / "cgroup.freeze").exists():
            switch.write_text(str(int(frozen)))
            return f"frozen {int(frozen)}" in (directory / "cgroup.events").read_text()
        if (switch := directory / "freezer.state").exists():
            switch.write_text(state := "FROZEN" if frozen else "THAWED")
            return switch.read_text().strip() == state
    return not frozen
