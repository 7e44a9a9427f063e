"""A diagnosis as text: the root causes first, and then what explains them."""

import os
from collections.abc import Iterator, Sequence

from hangar._client.diagnosis.examination import HUB, MAX_PROBLEMS, Examination, Problem
from hangar._client.output import plain
from hangar._kube.objects import Object, dig

_TAIL_LINES = 15
_EVENTS = 10
_WIDTH = 600


def in_github_actions() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def _moment(event: Object) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


class _Writer:
    def __init__(self, examination: Examination, fold: bool) -> None:
        self._redacted = examination.redactor.text
        self._fold = fold

    def line(self, text: str, label: str = "") -> str:
        """The label has only names, which may well end in `secret`."""
        # A runner takes ##[ anywhere in a line for a command, and :: at the start.
        line = plain(label + " ".join(self._redacted(text).split())).replace("##[", "## [")
        return line if len(line) <= _WIDTH else line[:_WIDTH] + " ..."

    def section(self, title: str, text: str, last: int) -> Iterator[str]:
        lines = [line for line in self._redacted(text).splitlines() if line.strip()][-last:]
        if lines:
            yield f"::group::{self.line(title)}" if self._fold else f"  {self.line(title)}:"
            yield from (f"  | {self.line(line)}" for line in lines)
            yield from ["::endgroup::"] * self._fold

    def problem(self, problem: Problem) -> Iterator[str]:
        *waiters, root = problem.chain
        where = "" if problem.place == HUB else f" in {problem.place}"
        title = "Still under way" if root.in_progress else "Root cause"
        headline = self.line(root.text, f"{title}{where}: {root.label}: ")
        annotates = self._fold and not root.in_progress
        yield f"::error::{headline.replace('%', '%25')}" if annotates else headline
        for link in reversed(waiters):
            yield self.line(link.text, f"  holds up {link.label}: ")
        if problem.log:
            yield from self.section(
                f"The end of {problem.log.name}", problem.log.text, _TAIL_LINES
            )


def render(examination: Examination, *, fold: bool = False) -> str:
    writer = _Writer(examination, fold)
    problems: Sequence[Problem] = sorted(
        examination.problems, key=lambda f: f.chain[-1].in_progress
    )
    lines = [line for problem in problems[:MAX_PROBLEMS] for line in writer.problem(problem)]
    if len(problems) > MAX_PROBLEMS:
        lines.append(f"There are {len(problems) - MAX_PROBLEMS} more causes.")
    lines[:0] = map(writer.line, examination.denials[:MAX_PROBLEMS])
    lines += (writer.line(loop, "Hot loop: ") for loop in examination.hot_loops[:MAX_PROBLEMS])
    seen = " in what could be read" * bool(examination.gaps)
    lines = lines or [f"Nothing is waiting or failing{seen}."]
    lines += writer.section("Before this test", "\n".join(examination.earlier_denials), _EVENTS)
    events = [
        f"{_moment(event)} {place}: {dig(event, 'involvedObject.kind')} "
        f"{dig(event, 'involvedObject.name')}: {' '.join(event.get('message', '').split())}"
        for place, event in examination.warnings()
    ]
    lines += writer.section("The last warnings", "\n".join(sorted(events)), _EVENTS)
    lines += writer.section("Not seen", "\n".join(examination.gaps), _EVENTS)
    return "\n".join(lines)
