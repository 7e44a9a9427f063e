import os
import statistics
import time

import psutil


def settle() -> None:
    """Let the last step's aftermath pass, so that the next has the machine to itself."""
    deadline = time.monotonic() + 15
    while psutil.cpu_percent(0.3) > 15 and time.monotonic() < deadline:
        pass


def report(samples: dict[str, list[float]], targets: dict[str, float]) -> None:
    """Targets are multiples of F, and 0 is none."""
    floor = statistics.median(samples["F"])
    print(f"\n{os.cpu_count()} cores, medians of {len(samples['F'])}\n")
    print("| | seconds (range) | ratio | target | |\n|---|---|---|---|---|")
    for name, target in {"F": 0, **targets}.items():
        times = samples[name]
        median = statistics.median(times)
        verdict = (
            f"{target} F | {'met' if median <= target * floor else 'missed'}" if target else "|"
        )
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"| {name} | {median:.2f} ({spread}) | {median / floor:.2f} F | {verdict} |")
