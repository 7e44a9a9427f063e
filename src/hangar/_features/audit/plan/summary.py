"""What clients have asked for, and which of them write in a loop."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

from hangar._features.audit.plan.events import Request
from hangar._kube.attributes import Attributes
from hangar._kube.objects import Object

_UNCHANGED_WRITES = 10
_BURST_WRITES, _BURST_SECONDS = 50, 10


def times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def calls(requests: Iterable[Request]) -> list[Object]:
    """One entry for each client, verb and resource. All discovery counts as one resource."""
    groups: defaultdict[tuple[str, str, str], list[Request]] = defaultdict(list)
    for one in requests:
        is_discovery = not one.resource and one.name.startswith(("/api", "/openapi"))
        groups[
            one.client, "(discovery)" if is_discovery else one.attributes.type, one.verb
        ].append(one)
    return [
        {
            "client": client,
            "verb": verb,
            "resource": resource,
            "count": len(group),
            "statuses": dict(sorted(Counter(str(one.status) for one in group).items())),
            "medianSeconds": round(statistics.median(one.seconds for one in group), 6),
            "maxSeconds": max(one.seconds for one in group),
        }
        for (client, resource, verb), group in sorted(groups.items())
    ]


def deprecations(requests: Iterable[Request]) -> list[str]:
    used = Counter(
        (one.client, one.attributes.type, one.version, one.removed_in)
        for one in requests
        if one.deprecated
    )
    return [
        f"{client} has used the deprecated {version} of {type_} {times(count)}."
        + f" Kubernetes {removed_in} removes it." * bool(removed_in)
        for (client, type_, version, removed_in), count in used.most_common()
    ]


def writers(requests: Iterable[Request]) -> list[str]:
    """The busiest comes first."""
    counts = Counter((one.client, str(one.attributes), one.status) for one in requests)
    return [
        f"{client}: {asked}, {times(count)}" + f", with status {status}" * (status >= 300)
        for (client, asked, status), count in counts.most_common()
    ]


def _series(requests: Iterable[Request]) -> Iterator[tuple[list[Request], bool]]:
    """One client's writes to one object, and whether that may still be the same object."""
    series: defaultdict[object, defaultdict[object, list[Request]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for one in requests:
        if one.is_write and one.status < 300:
            subject = one.group, one.resource.partition("/")[0], one.namespace, one.name
            if one.verb in ("update", "patch") and one.status == 200:
                series[subject][one.client, one.verb, one.resource].append(one)
            else:
                yield from ((writes, False) for writes in series.pop(subject, {}).values())
    yield from ((writes, True) for clients in series.values() for writes in clients.values())


def hot_loops(
    requests: Iterable[Request], changed_until: Callable[[Attributes], float | None]
) -> list[str]:
    """`changed_until` gives a time after which an object has not changed, if one is known."""
    loops = []
    for writes, is_current in _series(requests):
        if len(writes) < _UNCHANGED_WRITES:
            continue
        first, last = writes[0], writes[-1]
        # If an update had changed anything, the next one with its version would have failed.
        versions = [one.resource_version for one in writes if one.verb == "update"]
        unchanged = sum(a == b != "" for a, b in pairwise(versions))
        if is_current and (moment := changed_until(first.attributes)):
            unchanged = max(unchanged, sum(one.time > moment for one in writes))
        is_burst = any(
            later.time - one.time < _BURST_SECONDS
            for one, later in zip(writes, writes[_BURST_WRITES - 1 :], strict=False)
        )
        if is_burst or unchanged >= _UNCHANGED_WRITES:
            text = (
                f"{first.client} has sent {first.attributes} {len(writes)} times in "
                f"{last.time - first.time:.1f} s."
            )
            loops.append(
                (len(writes), text + f" At least {unchanged} changed nothing." * (unchanged > 0))
            )
    return [text for _, text in sorted(loops, reverse=True)]
