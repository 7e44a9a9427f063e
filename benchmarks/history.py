"""Times checkpoints, resets and the journal. With tests/ on the PYTHONPATH."""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from data import Bare, fill, timed
from floor import Floor
from run import prepare_for_nodes
from timing import parser_for, report, settle, sized

from hangar import Hub, Tenant
from hangar._kube.client import Client
from hangar._kube.objects import CONFIG_MAP

from harness import eventually
from harness.cluster import Cluster, claim, deployment, mounting
from harness.everything import custom, definition
from harness.home import Hangar, temporary_home
from harness.killing import manager_of
from harness.names import TENANT

CRDS, CHANGED, LARGE = sized((20, 100, 100_000), (2, 10, 100))
TESTS, WRITES, VOLUME_MB = sized((200, 3000, 100), (2, 50, 1))
SUITE = f"""
import pytest

@pytest.mark.parametrize("number", range({TESTS}))
def test_clean(hangar_clean_cluster, number):
    note = {{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": "note"}}}}
    assert "note" not in [c["metadata"]["name"] for c in hangar_clean_cluster.find("configmaps")]
    hangar_clean_cluster.apply(note)
"""
CLEAN = f"{TESTS} tests with a clean cluster each, from nothing"
AMONG = f", among {LARGE} objects"
TARGETS = {
    "checkpoint": 0.05,
    "reset": 0.05,
    "`hangar reset`": 0.25,
    f"checkpoint{AMONG}": 0.05,
    f"reset{AMONG}": 0.05,
    CLEAN: 12,
}
NODE_TARGETS = {"`hangar checkpoint`, with a node": 2, "`hangar reset`, with a node": 2}
Samples = dict[str, list[float]]


def change(hangar: Hangar, tenant: Tenant) -> None:
    """A third each are created, updated and deleted, across all the kinds."""
    client = hangar.client(tenant.name)
    for number in range(CHANGED):
        kind, key = custom(number % CRDS), f"default/o{number}"
        if number % 3:
            client.apply(
                kind, kind.new(key + "-new" * (number % 3 == 1), spec={"a": os.urandom(99).hex()})
            )
        else:
            client.delete(kind, key)


def time_resets(hangar: Hangar, tenant: Tenant, rounds: int, suffix: str = "") -> Samples:
    samples: Samples = defaultdict(list)
    for _ in range(rounds):
        change(hangar, tenant)
        samples[f"checkpoint{suffix}"].append(timed(tenant.checkpoint))
        samples[f"reset{suffix}"].append(timed(tenant.reset, "base"))
        if not suffix:
            change(hangar, tenant)
            samples["`hangar reset`"].append(timed(hangar, "reset", tenant.name, "base"))
    return samples


def memory_row(hangar: Hangar, when: str) -> str:
    return f"| the manager's memory{when} | | {manager_of(hangar).memory_info().rss >> 20} MiB |"


def time_sizes(hangar: Hangar, rounds: int) -> tuple[Samples, list[str]]:
    samples, notes = {}, []
    with Hub(home=hangar.home) as hub:
        tenant = hub.create("big")
        tenant.apply(*(definition(custom(number)) for number in range(CRDS)))
        tenant.apply(
            *(custom(n % CRDS).new(f"default/o{n}", spec={"a": "b"}) for n in range(CHANGED))
        )
        tenant.checkpoint("base")
        for suffix in ("", AMONG):
            if suffix:
                tenant.delete_checkpoint("base")
                fill(hangar, Bare(hangar), LARGE)
                tenant.start()
                tenant.checkpoint("base")
            samples |= time_resets(hangar, tenant, rounds, suffix)
            notes.append(memory_row(hangar, suffix))
        hangar("delete", "big", "--purge")
    return samples, notes


async def write_many(hangar: Hangar, name: str) -> None:
    async def work(client: Client, key: str) -> None:
        for _ in range(WRITES // 4):
            await client.apply(CONFIG_MAP, CONFIG_MAP.new(key, data={"a": os.urandom(450).hex()}))

    async with Client(hangar.access(name)) as client:
        await asyncio.gather(*(work(client, f"default/n{number}") for number in range(4)))


def cost_of_journal(hangar: Hangar, rounds: int) -> list[str]:
    """Four writers keep the cores busy. Without a journal and a limit, a tenant has no watch."""
    hangar("create", "busy")
    ratios = []

    def seconds_with(history: str | None, limit: str | None) -> float:
        marks = {"kubehangar.io/history": history, "kubehangar.io/storage-limit": limit}
        hangar.hub.patch(TENANT, "default/busy", {"metadata": {"annotations": marks}})
        return timed(asyncio.run, write_many(hangar, "busy"))

    seconds_with(None, None)  # Warms the API server.
    for _ in range(rounds):
        ratios.append(seconds_with(None, None) / seconds_with("0", "none"))
    ratio = statistics.median(ratios)
    verdict = "met" if ratio <= 1.05 else "missed"
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return [
        f"| {WRITES} writes, journal to none | | {ratio:.2f} ({spread}) | 1.05 | {verdict} |",
        memory_row(hangar, " after them"),
    ]


def time_suite() -> float:
    with tempfile.TemporaryDirectory() as project:
        Path(project, "test_clean.py").write_text(SUITE)
        settle()
        began = time.monotonic()
        command = [sys.executable, "-m", "pytest", "-q"]
        subprocess.run(command, cwd=project, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began


def time_with_node(hangar: Hangar, rounds: int) -> Samples:
    cluster, samples = Cluster.create(hangar, "t", "--nodes=1"), defaultdict(list)
    cluster.apply(claim("data"), deployment("db", **mounting("data")))
    for number in range(rounds):
        writing = f"dd if=/dev/urandom of=/data/rows bs=1000000 count={VOLUME_MB}; echo done"
        eventually(lambda script=writing: cluster.shell("db", script))
        for verb, name in zip(("checkpoint", "reset"), NODE_TARGETS, strict=True):
            samples[name].append(timed(hangar, verb, "t", f"round-{number}"))
    return samples


def main() -> None:
    parser = parser_for(__doc__, rounds=5)
    parser.add_argument("--nodes", action="store_true", help="Time a node instead, as root.")
    options, notes = parser.parse_args(), []
    if options.nodes:
        prepare_for_nodes()
    with ExitStack() as stack:
        directory, floor = Path(stack.enter_context(tempfile.TemporaryDirectory())), Floor(stack)
        floor.measure()  # Warms the page cache.
        samples = {"F": [settle() or floor.measure() for _ in range(options.rounds)]}
        with temporary_home(directory) as hangar:
            if options.nodes:
                samples |= time_with_node(hangar, options.rounds)
            else:
                timings, notes = time_sizes(hangar, options.rounds)
                samples |= timings
                notes += cost_of_journal(hangar, options.rounds)
        if not options.nodes:
            samples[CLEAN] = [time_suite()]
    report(samples, NODE_TARGETS if options.nodes else TARGETS)
    print(*notes, sep="\n")


if __name__ == "__main__":
    main()
