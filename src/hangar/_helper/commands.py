"""Running the machine's own programs."""

import asyncio
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from hangar._helper import needs
from hangar._support.errors import HangarError


def run(*command: str, text: str = "", network_of: int | None = None) -> str:
    """For those that end at once."""
    entering = ["nsenter", f"--target={network_of}", "--net"] if network_of else []
    done = subprocess.run(
        [*entering, *command], input=text, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise HangarError(f"{command[0]} failed: {' '.join(done.stderr.split())[:400]}")
    return done.stdout


def ip(lines: Sequence[str], network_of: int | None = None) -> None:
    run("ip", "-batch", "-", text="".join(f"{line}\n" for line in lines), network_of=network_of)


async def in_node(pid: int, *command: str, stdin: int = subprocess.DEVNULL) -> None:
    namespaces = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup")
    process = await asyncio.create_subprocess_exec(
        *("nsenter", f"--target={pid}", *namespaces, *command),
        env={"PATH": needs.PATH},  # Our proxies and containerd settings are not the node's.
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    try:
        _, complaint = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        lines = complaint.decode(errors="replace").splitlines() or ["it was killed"]
        cause = [line for line in lines if not line.startswith("To see the stack trace")][-1]
        raise HangarError(cause[:400])
