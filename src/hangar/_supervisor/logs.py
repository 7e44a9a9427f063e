"""Rotating logs, and finding a failed process's last words in them."""

import itertools
import os
import re
import shutil
from pathlib import Path

MAX_BYTES = 10 * 2**20
GENERATIONS = 2

_FATAL = re.compile(
    r'^(Error: |panic: |F\d{4} )|"command failed"|"(level|severity)":"(fatal|panic)"'
)
_KLOG_HEADER = re.compile(r"^[IWEF]\d{4} [\d:.]+ +\d+ ")
_ZAP_FIELDS = re.compile(r'[,{]"(?:msg|message|error)":"((?:[^"\\]|\\.)*)"')


def rotate(log: Path) -> None:
    """Copy and truncate, as the writer cannot be asked to reopen its output."""
    if size_of(log) <= MAX_BYTES:
        return
    older = [log.with_name(f"{log.name}.{number + 1}") for number in range(GENERATIONS)]
    for source, target in reversed(list(itertools.pairwise(older))):
        if source.exists():
            source.replace(target)
    shutil.copyfile(log, older[0])
    os.truncate(log, 0)


def size_of(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:
        return 0


def last_words(log: Path, offset: int) -> str:
    """The line since `offset` that best explains an exit. It has no time, so it repeats."""
    size = size_of(log)
    if not size:
        return ""
    with log.open("rb") as file:
        file.seek(max(offset if offset <= size else 0, size - 2**18))
        return cause_in(file.read().decode(errors="replace"))


def cause_in(output: str) -> str:
    lines = [line for line in output.splitlines() if line]
    fatal = [line for line in lines if _FATAL.search(line)]
    line = (fatal or lines or [""])[-1]
    if told := _ZAP_FIELDS.findall(line):
        line = ": ".join(told)
    return _KLOG_HEADER.sub("", line).strip()[:600]
