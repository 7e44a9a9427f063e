"""Recognising a home's processes.

Each carries a marker in its environment from the moment it exists. Unlike a file of process IDs,
that cannot be stale after a reboot, nor missing after a kill between starting and recording.
"""

from hangar._support.home import Home

VARIABLE = "HANGAR_PROCESS"


def value(home: Home, role: str) -> str:
    return f"{role}@{home.root}"


def find(home: Home) -> dict[int, str]:
    """The role of each live process of the home, and of their descendants, by process ID."""
    import psutil

    found = {}
    for process in psutil.process_iter(["environ"], ad_value=None):
        role, _, root = (process.info["environ"] or {}).get(VARIABLE, "").partition("@")
        if root == str(home.root):
            found[process.pid] = role
    return found
