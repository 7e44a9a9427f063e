"""Data goes to stdout, and progress to stderr."""

import json
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from hangar._kube.objects import Object, without_bookkeeping
from hangar._support import clock, yamltext

if TYPE_CHECKING:
    from hangar._binaries.download import Step

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def plain(text: str) -> str:
    """Text from objects and logs must not steer the terminal."""
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def show(text: str) -> None:
    click.echo(plain(text))


def show_data(data: object, form: str) -> None:
    click.echo(json.dumps(data, indent=2) if form == "json" else yamltext.dump(data).rstrip("\n"))


def show_resources(resources: Sequence[Object], form: str) -> None:
    items = [without_bookkeeping(resource) for resource in resources]
    show_data({"apiVersion": "v1", "kind": "List", "items": items}, form)


def show_table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    cells = [[plain(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        line = "   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo(indent + line.rstrip())


def age(timestamp: str | None) -> str:
    if not timestamp:
        return "-"
    seconds = max(int((clock.now() - datetime.fromisoformat(timestamp)).total_seconds()), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


class Progress:
    """One live line on a terminal; elsewhere, a line for each change."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._last = ""
        self._spinner: Any = None

    def __call__(self, message: str) -> None:
        if message == self._last:
            return
        self._last = message
        if not sys.stderr.isatty():
            say(message)
            return
        from rich.console import Console
        from rich.text import Text

        self._spinner = self._spinner or self._stack.enter_context(Console(stderr=True).status(""))
        self._spinner.update(Text(plain(message)))


@contextmanager
def progress() -> Iterator[Progress]:
    with ExitStack() as stack:
        yield Progress(stack)


class Downloads:
    """A bar for each download and build on a terminal. Elsewhere a line, and for a build one
    for each fifth."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._lock = threading.Lock()
        self._bars: Any = None
        self._tasks: dict[str, object] = {}
        self._said: set[str] = set()

    def __call__(self, step: "Step", done: int, size: int | None) -> None:
        what, builds = " ".join(step), step.verb == "Building"
        if size and not builds:
            what += f" ({size / 1e6:.0f} MB)"
        line = f"{what}: {5 * done // size * 20}%." if size and builds else f"{what}."
        with self._lock:
            if sys.stderr.isatty():
                self._draw(what, done, size)
            elif line not in self._said:
                self._said.add(line)
                say(line)

    def _draw(self, what: str, done: int, size: int | None) -> None:
        from rich import progress as rich
        from rich.console import Console

        self._bars = self._bars or self._stack.enter_context(
            rich.Progress(console=Console(stderr=True))
        )
        if what not in self._tasks:
            self._tasks[what] = self._bars.add_task(what, total=size)
        self._bars.update(self._tasks[what], completed=done)
