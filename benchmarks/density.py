"""What 40 idle tenants cost once they are frozen, and how soon one of them answers."""

import re
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil
from floor import Floor
from timing import parser_for, report, row, settle, sized

from harness import eventually, names, tenant_manifest
from harness.fleet import Route
from harness.home import Hangar, manager, temporary_home

AT_ONCE = 4
IDLE_SECONDS = sized(180, 0)
"""Before anything is measured. A tenant runs now and then, but ever more rarely."""
MEASURED_SECONDS = sized(120, 1)


def until_frozen(hangar: Hangar, count: int) -> None:
    def frozen() -> int:
        time.sleep(0.5)
        return len(re.findall(r"hangar_tenant_frozen{.*} 1", manager(hangar, "/metrics")))

    eventually(lambda: frozen() == count, 300)


def part_of(role: str) -> str:
    return "tenants" if role.startswith("tenant.") else role.partition("/")[0]


def cost(hangar: Hangar, count: int) -> None:
    running = [(role, psutil.Process(pids[0])) for role, pids in hangar.processes().items()]
    cores: defaultdict[str, float] = defaultdict(float)
    for sign in (-1, 1):
        time.sleep(MEASURED_SECONDS * (sign > 0))
        for role, process in running:
            cores[part_of(role)] += sign * sum(process.cpu_times()[:2]) / MEASURED_SECONDS
    parts = ", ".join(f"{part} {used:.3f}" for part, used in sorted(cores.items()))
    row(f"{count} idle tenants", parts, sum(cores.values()), 0.15, " cores")

    memory: Counter[str] = Counter()
    for role, process in running:
        if part_of(role) == "tenants":
            memory.update(process.memory_full_info()._asdict())
    each, shared = (memory[kind] / count / 2**20 for kind in ("pss", "rss"))
    row("An idle tenant", f"{shared:.0f} MiB with all that it shares", each, 150, " MiB")


def first_answers(routes: list[Route], floor: Floor) -> None:
    """Each tenant is asked once, so that all have been frozen for long."""
    samples = defaultdict(list)
    floor.measure()  # Warms the page cache.
    for route in routes:
        settle()
        samples["F"].append(floor.measure())
        settle()
        for name in ("first answer", "next answer"):
            began = time.monotonic()
            assert route.ask("/api/v1/namespaces/default", route.access)[0] == 200
            samples[name].append(time.monotonic() - began)
    report(samples, {"first answer": 0.03, "next answer": 0})


def main() -> None:
    parser = parser_for(__doc__, rounds=5)
    parser.add_argument("--tenants", type=int, default=sized(40, 1), help="250 MB each.")
    options = parser.parse_args()
    tenants = [f"t{number}" for number in range(options.tenants)]
    annotations = sized({}, {names.FREEZE_ANNOTATION: "1s"})
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hangar = stack.enter_context(temporary_home(scratch))
        for at in range(0, len(tenants), AT_ONCE):
            batch = tenants[at : at + AT_ONCE]
            hangar.apply(*(tenant_manifest(name, 1, annotations=annotations) for name in batch))
        routes = [Route(hangar, name) for name in tenants[: options.rounds]]
        time.sleep(IDLE_SECONDS)
        until_frozen(hangar, len(tenants))
        print("| | | Result | Target | |\n|---|---|---|---|---|")
        cost(hangar, len(tenants))
        first_answers(routes, Floor(stack))


if __name__ == "__main__":
    main()
