"""Times whole `hangar` commands against the floor, interleaved in one run."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil
from floor import Floor

from hangar._supervisor import marker
from hangar._support.home import Home

TARGETS = {
    "create, hub running": 1.25,
    "create from nothing": 2.3,
    "start": 1.1,
    "stop": 1.0,
    "delete": 1.0,
    "list": 0.2,
}
MEMORY_TENANTS = 10
MEMORY_TARGET_MIB = 100


def hangar(*arguments: str) -> float:
    began = time.monotonic()
    done = subprocess.run(
        [Path(sys.executable).with_name("hangar"), *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.monotonic() - began


def settle() -> None:
    """Let the last step's aftermath pass, so that the next has the machine to itself."""
    deadline = time.monotonic() + 15
    while psutil.cpu_percent(0.3) > 15 and time.monotonic() < deadline:
        pass


def time_commands(rounds: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        floor = Floor(stack)
        floor.measure()  # Warms the page cache.
        steps = {
            "F": floor.measure,
            "create from nothing": lambda: hangar("create", "first"),
            "create, hub running": lambda: hangar("create", "second"),
            "list": lambda: hangar("list"),
            "stop": lambda: hangar("stop", "second"),
            "start": lambda: hangar("start", "second"),
            "delete": lambda: hangar("delete", "second"),
        }
        for _ in range(rounds):
            for name, step in steps.items():
                settle()
                samples[name].append(step())
            hangar("down", "--purge")
    return samples


def manager_memory_mib() -> float:
    for number in range(MEMORY_TENANTS):
        hangar("create", f"tenant-{number}")
    roles = marker.find(Home.from_environment())
    (pid,) = (pid for pid, role in roles.items() if role.endswith("/manager"))
    return psutil.Process(pid).memory_info().rss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--no-memory", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("HANGAR_HUB", None)
        os.environ.update(HANGAR_HOME=f"{scratch}/home", KUBECONFIG=f"{scratch}/kubeconfig")
        hangar("tools", "fetch")
        try:
            samples = time_commands(options.rounds)
            memory = None if options.no_memory else manager_memory_mib()
        finally:
            hangar("down", "--purge")

    floor = statistics.median(samples["F"])
    print(f"{os.cpu_count()} cores, medians of {options.rounds}\n")
    print("| | seconds (range) | ratio | target | |\n|---|---|---|---|---|")
    for name in ("F", *TARGETS):
        times, target = samples[name], TARGETS.get(name)
        median = statistics.median(times)
        verdict = (
            f"{target} F | {'met' if median <= target * floor else 'missed'}" if target else "|"
        )
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"| {name} | {median:.2f} ({spread}) | {median / floor:.2f} F | {verdict} |")
    if memory:
        verdict = "met" if memory <= MEMORY_TARGET_MIB else "missed"
        print(
            f"| manager's resident memory, {MEMORY_TENANTS} tenants | | {memory:.0f} MiB "
            f"| {MEMORY_TARGET_MIB} MiB | {verdict} |"
        )


if __name__ == "__main__":
    main()
