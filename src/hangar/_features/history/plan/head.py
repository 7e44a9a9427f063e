"""A journal's table of contents. docs/reference/formats.md has the layout.

A journal is a chain of changes that begins with an empty tenant. A position is a number of
changes from that beginning, and so stands for one state of the tenant.
"""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from hangar._support.errors import BadInput

FORMAT = 1
_MAX_GAPS = 200
_SMALL_SPAN_BYTES = 2**17
_SMALL_SPAN_SECONDS = 3600


class Entry(NamedTuple):
    key: bytes
    before: bytes | None
    after: bytes | None
    time: float
    by_reset: bool = False


class Span(Struct, array_like=True):
    """The changes between two positions, in blobs named NAME-0, NAME-1 and so on."""

    start: int
    end: int
    since: float
    until: float
    is_merged: bool
    """Whether it has only one change for each key, so that no position inside it exists."""
    name: str
    blobs: int
    size: int

    @property
    def blob_names(self) -> list[str]:
        return [f"{self.name}-{number}" for number in range(self.blobs)]


class Mark(Struct, rename="camel", omit_defaults=True):
    """A position that stays reachable when the changes around it are merged."""

    position: int
    time: float
    uid: str
    """Of the resource that made it."""
    expires_at: float | None = None
    is_checkpoint: bool = False
    nodes: list[str] = []
    """Those whose disks the node helper keeps under that UID."""
    images: list[dict[str, Any]] = []
    shipped: int = 0
    """How many files follow a Backup's archive."""


class Head(Struct, rename="camel"):
    format: int
    prefix: str
    """The prefix to which encrypted values are bound."""
    place: str = ""
    """The DataStore and the schema that `revision` speaks of."""
    revision: int = 0
    complete_at: float = 0
    end: int = 0
    spans: list[Span] = []
    horizon: int = 0
    """Before this position, only marks can be reached."""
    begins_at: float = 0
    gaps: list[tuple[float, float]] = []
    marks: dict[str, Mark] = {}
    resets: list[str] = []
    version: str = ""
    upgraded_at: int = 0
    """States before this position are of another version of Kubernetes."""


def stamp(time: float, rounding: Any = math.floor) -> str:
    """RFC 3339, to the millisecond."""
    moment = datetime.fromtimestamp(rounding(time * 1000) / 1000, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def seconds_in(timestamp: str) -> float:
    """Of one that a CRD has validated."""
    try:
        return datetime.fromisoformat(timestamp.upper()).timestamp()
    except ValueError:
        raise BadInput(f"{timestamp[:50]} is not a time. Write it as RFC 3339.") from None


def add_gap(head: Head, since: float, until: float) -> None:
    gaps = head.gaps
    while gaps and gaps[-1][1] >= since:
        former = gaps.pop()
        since, until = min(since, former[0]), max(until, former[1])
    gaps.append((since, until))
    if len(gaps) > _MAX_GAPS:
        gaps[:2] = [(gaps[0][0], gaps[1][1])]


def gap_at(head: Head, time: float) -> tuple[float, float] | None:
    """The gap that a change of that time was made in."""
    return next((gap for gap in head.gaps if gap[0] < time <= gap[1]), None)


def check_time(head: Head, time: float, now: float) -> None:
    """That the journal knows the tenant's state then."""
    if time > now:
        raise BadInput(f"{stamp(time)} is in the future. The latest that works is {stamp(now)}.")
    if time < head.begins_at:
        raise BadInput(
            f"{stamp(time)} is before its history begins. "
            f"The earliest time that works is {stamp(head.begins_at, math.ceil)}."
        )
    if (gap := gap_at(head, time)) and time < gap[1]:
        nearest = [stamp(gap[0])] * (gap[0] > head.begins_at) + [stamp(gap[1], math.ceil)]
        raise BadInput(
            f"{stamp(time)} lies in a gap of its history, in which changes were not recorded as "
            f"they were made. Use the nearest that works: {' or '.join(nearest)}."
        )


def joinable(head: Head, size: int, now: float, seconds: float) -> list[Span]:
    """The last spans, to be written again with a new one of that size, so that there are few.

    Only those that are not much larger join, so a change is written again only a few times.
    """
    spans: list[Span] = []
    for span in reversed(head.spans):
        is_old = span.since < now - min(_SMALL_SPAN_SECONDS, seconds / 8)
        if span.is_merged or is_old or span.size > min(2 * size, _SMALL_SPAN_BYTES):
            break
        spans.insert(0, span)
        size += span.size
    return spans


def next_horizon(head: Head, now: float, seconds: float, size: int) -> Span | None:
    """The last span to drop from the history, if that is due.

    Dropping writes the tenant's first state again, so it waits until a quarter more has gathered.
    """
    spans = [span for span in head.spans if span.start >= head.horizon]
    total, last = sum(span.size for span in spans), None
    if not spans or (total <= size and spans[0].until > now - seconds * 1.25):
        # A mark that has gone leaves a state that nothing can reach.
        merging = [own for _, _, own in stretches(head, head.horizon) if len(own) > 1]
        return replace(merging[-1][-1], end=head.horizon) if merging else None
    for span in spans:
        if total <= size * 0.75 and span.until > now - seconds:
            break
        total, last = total - span.size, span
    return last


def stretches(head: Head, horizon: int) -> Iterator[tuple[int, int, list[Span]]]:
    """Between each two positions up to the horizon that must stay reachable, with their spans."""
    marked = {mark.position for mark in head.marks.values() if mark.position < horizon}
    for start, end in pairwise(sorted({0, horizon, *marked})):
        yield start, end, [span for span in head.spans if span.start < end and span.end > start]


def latest_checkpoint(head: Head) -> str | None:
    lasting = {n: m for n, m in head.marks.items() if m.is_checkpoint and m.expires_at is None}
    return max(lasting, key=lambda name: lasting[name].time, default=None)


def checkpoint_named(head: Head | None, tenant: str, asked: str) -> str:
    """By its name or its label, or else the latest."""
    known = [name for name, mark in head.marks.items() if mark.is_checkpoint] if head else []
    wanted = [f"{tenant}.{asked}", asked] if asked else [head and latest_checkpoint(head)]
    if found := next((name for name in wanted if name in known), None):
        return found
    labels = ", ".join(name.removeprefix(f"{tenant}.") for name in known[-20:])
    advice = f"Choose from {labels}." if known else "Take one with `hangar checkpoint`."
    raise BadInput(f"Tenant {tenant} has no checkpoint{f' {asked}' * bool(asked)}. {advice}")
