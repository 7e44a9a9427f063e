"""Starting and ending the helper, as the user."""

import os
import shlex
import shutil
import site
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from hangar import __version__
from hangar._helper import places
from hangar._support import sockets
from hangar._support.errors import Stalled
from hangar._support.home import Home


def _version(home: Home) -> str | None:
    try:
        return str(sockets.call(home.helper_socket, "hello", timeout=10))
    except OSError:
        return None


def ensure(home: Home, *, may_ask: bool) -> None:
    """Have this release's helper running. With `may_ask`, sudo may ask for a password."""
    running = _version(home)
    if running == __version__:
        return
    if running:
        _end(home, "leave")
    # -B, or root would own bytecode among the user's files.
    command = [sys.executable, "-B", "-P", "-m", "hangar._helper", str(home.root)]
    if Path(__file__).is_relative_to(packages := site.getusersitepackages()):
        command = ["env", f"PYTHONPATH={packages}", *command]  # Root has packages of its own.
    if os.geteuid() != 0:
        if not shutil.which("sudo"):
            raise _refusal(command, "this machine has no sudo")
        asking = ["--prompt=Nodes need root. Password for %p: "] if may_ask else ["-n"]
        done = _run(["sudo", *asking, "--", *command])
    else:
        done = _run(command)
    if done.returncode:
        raise _refusal(command, (done.stderr.strip() or "it was killed").splitlines()[-1])


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    # Without the supervisor's marker, or a later supervisor would kill the helper as a stray.
    env = {name: value for name, value in os.environ.items() if not name.startswith("HANGAR_")}
    return subprocess.run(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )


def _refusal(command: list[str], cause: str) -> Stalled:
    return Stalled(
        "HelperAway",
        f"Nodes need a helper that runs as root, and it did not start ({cause.rstrip('.')}). "
        "Run the command, or `hangar up`, in a terminal where sudo can ask. Or run as root: "
        f"{shlex.join(command)}",
        retry_after=1,
    )


def running_boots(home: Home) -> set[str]:
    try:
        _, clusters = sockets.call(home.helper_socket, "statuses", timeout=10)
    except OSError:
        return set()
    nodes = [node for cluster in clusters.values() for node in cluster.get("nodes", {}).values()]
    return {node["boot_id"] for node in nodes if "boot_id" in node}


def _end(home: Home, how: str) -> None:
    with suppress(ConnectionError):  # The call ends when the helper has.
        sockets.call(home.helper_socket, how, timeout=300)


def prepare_to_shut_down(home: Home, *, purge: bool) -> bool:
    """It takes root only if there is something to do, and says whether there is."""
    needed = (
        _version(home) or places.may_be_running(home) or (purge and places.disks_of(home).exists())
    )
    if needed:
        ensure(home, may_ask=True)
    return bool(needed)


def shut_down(home: Home, *, purge: bool) -> None:
    """Stop the home's nodes, and the helper."""
    if prepare_to_shut_down(home, purge=purge):
        _end(home, "purge" if purge else "shutdown")
