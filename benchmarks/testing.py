"""Times what tests wait for against the floor, interleaved in one run."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from floor import Floor
from run import hangar
from timing import parser_for, report, settle, sized

from hangar import Hub

TESTS = sized(20, 2)
SUITE = f"""
import pytest

@pytest.mark.parametrize("number", range({TESTS}))
def test_fresh(hangar_fresh_cluster, number):
    note = {{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {{"name": "note"}}}}
    assert "note" not in [c["metadata"]["name"] for c in hangar_fresh_cluster.find("configmaps")]
    hangar_fresh_cluster.apply(note)
"""
POOL = {
    "apiVersion": "kubehangar.io/v1alpha1",
    "kind": "Pool",
    "metadata": {"name": "warm"},
    "spec": {"size": 2},
}
CLAIM, RUN = "claim, through the first answer", "`hangar run -- true` from nothing"
FRESH = f"{TESTS} tests with a fresh cluster each, from nothing"


def time_claim(hub: Hub) -> float:
    hub.wait("pool/warm", "jsonpath={.status.warm}=2")
    settle()
    began = time.monotonic()
    with hub.claim("warm") as tenant:
        tenant.get("namespace/default")
        seconds = time.monotonic() - began
    hub.wait(f"tenant/{tenant.name}", "delete")
    return seconds


def time_suite() -> float:
    with tempfile.TemporaryDirectory() as project:
        Path(project, "test_fresh.py").write_text(SUITE)
        began = time.monotonic()
        command = [sys.executable, "-m", "pytest", "-q"]
        subprocess.run(command, cwd=project, check=True, stdout=subprocess.DEVNULL)
        return time.monotonic() - began


def main() -> None:
    rounds = parser_for(__doc__).parse_args().rounds
    os.environ.pop("HANGAR_HUB", None)
    hangar("tools", "fetch")
    samples: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as stack:
        floor = Floor(stack)
        floor.measure()  # Warms the page cache.
        for number in range(rounds):
            settle()
            samples["F"].append(floor.measure())
            settle()
            samples[RUN].append(hangar("run", "--", "true"))
            if number % 3 == 0:
                settle()
                samples[FRESH].append(time_suite())
        with Hub.temporary() as hub:
            hub.apply(POOL)
            samples[CLAIM] = [time_claim(hub) for _ in range(rounds)]
    report(samples, {CLAIM: 0.04, FRESH: TESTS * 1.3, RUN: 3})


if __name__ == "__main__":
    main()
