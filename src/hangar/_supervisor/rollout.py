"""Which replicas to start and to retire next. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from hangar._workload import ReplicaStatus


class Steps(NamedTuple):
    start: int
    retire: list[int]


def _most_useful_first(replicas: Sequence[ReplicaStatus]) -> list[ReplicaStatus]:
    return sorted(replicas, key=lambda r: (not r.ready, r.address is None, r.index))


def next_steps(desired: int, strategy: str, replicas: Sequence[ReplicaStatus]) -> Steps:
    active = _most_useful_first([replica for replica in replicas if not replica.retiring])
    new = [replica for replica in active if replica.updated or strategy == "manual"][:desired]
    start = desired - len(new)
    stand_ins: list[ReplicaStatus] = []
    if strategy == "surge":
        # An old replica stays until a new one can take its place, however long that takes.
        lacking = desired - sum(replica.ready for replica in new)
        stand_ins = [r for r in active if not r.updated and r.has_served][:lacking]
    elif len(new) < len(replicas):
        start = 0
    kept = {replica.index for replica in new + stand_ins}
    return Steps(start, [replica.index for replica in active if replica.index not in kept])
