"""Times whole `hangar` commands against the floor, interleaved in one run."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil
from floor import Floor
from timing import parser_for, report, settle, sized

from hangar._helper import linux
from hangar._supervisor import marker
from hangar._support.home import Home


class Step(NamedTuple):
    arguments: str
    name: str = ""
    """Without one it is not reported."""
    target: float = 0
    count: int = 1
    """How often it runs without a pause. `{}` stands for the number, and the time is the mean."""
    awaits_spare: bool = False


TENANT_STEPS = [
    Step("create first", "create from nothing", 1.7),
    Step("create second", "create, hub running", 0.5, awaits_spare=True),
    Step("create third --controllers=*", "create, not plain", 1.25, awaits_spare=True),
    Step("list", "list", 0.2),
    Step("stop second", "stop", 1),
    Step("start second", "start", 1.1),
    Step("delete second", "delete", 1),
    Step("create next-{}", "each of ten in a row", 0.9, sized(10, 2)),
    Step("down --purge"),
]
NODE_STEPS = [
    Step("up"),
    Step("create one --nodes 1", "create, one node", 2.6),
    Step("stop one", "stop, one node"),
    Step("start one", "start, one node", 3),
    Step("delete one", "delete, one node"),
    Step("create big --replicas 3 --nodes 2", "create, three replicas and two nodes", 7),
    Step("delete big"),
]
MEMORY_TENANTS = sized(10, 1)
MEMORY_TARGET_MIB = 100


def hangar(*arguments: str) -> float:
    began = time.monotonic()
    done = subprocess.run(
        [Path(sys.executable).with_name("hangar"), *arguments], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.monotonic() - began


def await_frozen_spare() -> None:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        roles = marker.find(Home.from_environment())
        pids = [pid for pid, role in roles.items() if role.startswith("spare.")]
        if [psutil.Process(pid).status() for pid in pids] == [psutil.STATUS_STOPPED] * 3:
            return
        time.sleep(0.5)
    raise SystemExit("The hub has no spare.")


def time_commands(steps: list[Step], rounds: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        floor = Floor(stack)
        floor.measure()  # Warms the page cache.
        for _ in range(rounds):
            settle()
            samples["F"].append(floor.measure())
            for step in steps:
                if step.awaits_spare:
                    await_frozen_spare()
                settle()
                commands = (step.arguments.format(n).split() for n in range(step.count))
                samples[step.name].append(sum(hangar(*one) for one in commands) / step.count)
    return samples


def prepare_for_nodes() -> None:
    hangar("tools", "fetch", "kubelet", "coredns")
    # The machine's own network is left alone, and has no part in the figures.
    linux.unshare(linux.NEW_NETWORK)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def manager_memory_mib() -> float:
    for number in range(MEMORY_TENANTS):
        hangar("create", f"tenant-{number}")
    roles = marker.find(Home.from_environment())
    (pid,) = (pid for pid, role in roles.items() if role.endswith("/manager"))
    return psutil.Process(pid).memory_info().rss / 2**20


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--no-memory", action="store_true")
    parser.add_argument("--nodes", action="store_true", help="Time nodes instead, as root.")
    options = parser.parse_args()
    steps = NODE_STEPS if options.nodes else TENANT_STEPS
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("HANGAR_HUB", None)
        os.environ.update(HANGAR_HOME=f"{scratch}/home", KUBECONFIG=f"{scratch}/kubeconfig")
        hangar("tools", "fetch")
        if options.nodes:
            prepare_for_nodes()
        try:
            samples = time_commands(steps, options.rounds)
            memory = None if options.no_memory or options.nodes else manager_memory_mib()
        finally:
            hangar("down", "--purge")

    report(samples, {step.name: step.target for step in steps if step.name})
    if memory:
        verdict = "met" if memory <= MEMORY_TARGET_MIB else "missed"
        print(
            f"| manager's resident memory, {MEMORY_TENANTS} tenants | | {memory:.0f} MiB "
            f"| {MEMORY_TARGET_MIB} MiB | {verdict} |"
        )


if __name__ == "__main__":
    main()
