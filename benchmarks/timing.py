import argparse
import os
import statistics
import sys
import time
from typing import TypeVar

import psutil

T = TypeVar("T")

_IS_QUICK = "--quick" in sys.argv


def sized(full: T, quick: T) -> T:
    return quick if _IS_QUICK else full


def parser_for(description: str | None, rounds: int = 7) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=sized(rounds, 1))
    parser.add_argument(
        "--quick", action="store_true", help="Only show that it works: one round, of small sizes."
    )
    return parser


def settle() -> None:
    """Let the last step's aftermath pass, so that the next has the machine to itself."""
    deadline = time.monotonic() + sized(15, 0)
    while time.monotonic() < deadline and psutil.cpu_percent(0.3) > 15:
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


def row(name: str, measured: str, value: float, target: float, unit: str = "") -> None:
    verdict = "met" if value <= target else "missed"
    print(f"| {name} | {measured} | {value:.3g}{unit} | {target}{unit} | {verdict} |", flush=True)
