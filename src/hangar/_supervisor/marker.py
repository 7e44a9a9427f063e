"""Recognising a home's processes.

Each carries a marker in its environment from the moment it exists. Unlike a file of process IDs,
that cannot be stale after a reboot, nor missing after a kill between starting and recording.
"""

import os

from hangar._support.home import Home

VARIABLE = "HANGAR_PROCESS"
OWNER_VARIABLE = "HANGAR_OWNER"
"""Marks users' processes that are to die with a `hangar run` or a test run."""


def unmarked_environment() -> dict[str, str]:
    """For a process that must outlive this one."""
    return {n: value for n, value in os.environ.items() if n not in (VARIABLE, OWNER_VARIABLE)}


def value(home: Home, role: str) -> str:
    return f"{role}@{home.root}"


def supervises(home: Home) -> bool:
    """False once the home has been deleted, even if another has been made in its place."""
    try:
        return home.supervisor_lock.read_text() == str(os.getpid())
    except FileNotFoundError:
        return False


def find(home: Home) -> dict[int, str]:
    """The role of each live process of the home, and of their descendants, by process ID."""
    import psutil

    found = {}
    for process in psutil.process_iter(["environ"], ad_value=None):
        role, _, root = (process.info["environ"] or {}).get(VARIABLE, "").partition("@")
        if root == str(home.root):
            workload, slash, rest = role.partition("/")
            # Through the link that a renamed Workload leaves.
            found[process.pid] = (home.workloads / workload).resolve().name + slash + rest
    return found
