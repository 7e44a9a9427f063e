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
        digits = ".3f" if median < 0.15 else ".2f"
        spread = f"{min(times):{digits}} to {max(times):{digits}}"
        ratio = f"{median / floor:{digits}} F"
        print(f"| {name} | {median:{digits}} ({spread}) | {ratio} | {verdict} |")
