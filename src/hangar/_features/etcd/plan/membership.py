"""The next change to a cluster's members. One at a time, and none that costs quorum."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from hangar._features.etcd.resource.cluster import MemberState

Action = Literal[
    "wait",
    "add",
    "add-learner",
    "promote",
    "move-leader",
    "drain",
    "recall",
    "remove",
    "retire",
    "restart",
]


class ObservedMember(NamedTuple):
    name: str
    state: MemberState = "Member"
    listed: bool = True
    """Whether etcd counts it as a member. Known only with quorum."""
    learner: bool = False
    leader: bool = False
    answers: bool = True
    ready: bool = True
    """As its runtime's probe has it, which takes quorum."""
    outdated: bool = False
    failing: bool = False
    """It does not start with the present settings."""
    unwanted: bool = False
    """Somebody has deleted it, or its volume."""
    unplaced: bool = False
    data_lost: bool = False
    broken: str | None = None
    """Why it is past waiting for."""

    @property
    def healthy(self) -> bool:
        return self.answers and self.ready


class Change(NamedTuple):
    action: Action
    message: str
    member: str = ""


def quorum_of(voters: int) -> int:
    return voters // 2 + 1


def next_change(
    members: Sequence[ObservedMember], replicas: int, *, quorate: bool, unmanaged: int = 0
) -> Change | None:
    """`members` has the oldest first. `unmanaged` counts the voters that were added by hand."""
    if not any(member.failing for member in members):
        for member in members:
            # Without quorum none is ready, and those that still answer must go on doing so.
            useless = not (member.ready if quorate else member.ready or member.answers)
            if member.outdated and useless and not member.unwanted:
                return _restart(member)
    if not quorate:
        leaving = next((m for m in members if m.state == "Leaving"), None)
        return leaving and Change("recall", f"Starting {leaving.name} again.", leaving.name)
    return _Planner(members, max(replicas, 1), unmanaged).change()


def _restart(member: ObservedMember) -> Change:
    return Change("restart", f"Restarting {member.name} with the new settings.", member.name)


def _wait_for(member: ObservedMember) -> Change:
    return Change("wait", f"Waiting for {member.name} to be healthy.", member.name)


class _Planner:
    def __init__(self, members: Sequence[ObservedMember], wanted: int, unmanaged: int) -> None:
        self._members = members
        self._wanted = wanted
        self._unmanaged = unmanaged
        self._voters = [m for m in members if m.listed and not m.learner]
        self._lacking = sum(not voter.unwanted for voter in self._voters) < wanted
        self._unwell = next((voter for voter in self._voters if not voter.healthy), None)

    def change(self) -> Change | None:
        return self._clear() or self._shrink() or self._join() or self._grow() or self._roll()

    def _healthy_without(self, member: ObservedMember) -> int:
        return sum(voter.healthy for voter in self._voters if voter is not member)

    def _can_do_without(self, member: ObservedMember) -> bool:
        """While it still counts as a member."""
        return self._healthy_without(member) >= quorum_of(len(self._voters) + self._unmanaged)

    def _clear(self) -> Change | None:
        """What is on its way out, or past hope."""
        for member in self._members:
            name = member.name
            needless = member.unwanted or not self._lacking
            if not member.listed and (member.state != "Joining" or needless):
                return Change("retire", f"Erasing {name}, which is no member any more.", name)
            if member.state == "Leaving":
                if member.answers:
                    return Change("wait", f"Waiting for {name} to stop.", name)
                return Change("remove", f"Removing {name}.", name)
            if member.learner and (needless or member.broken):
                return Change("remove", f"Removing the learner {name}.", name)
            cause = member.broken or (member.unwanted and not member.healthy and "it was deleted")
            if cause and member in self._voters and self._can_do_without(member):
                return Change("remove", f"Replacing {name}: {cause}.", name)
        return None

    def _shrink(self) -> Change | None:
        # A replacement comes before the removal, unless it needs the other's place.
        in_the_way = (
            len(self._voters) >= 3
            and not self._unwell
            and any(voter.unwanted for voter in self._voters)
            and any(member.learner and member.unplaced for member in self._members)
        )
        if len(self._voters) <= self._wanted and not in_the_way:
            return None
        victim = min(reversed(self._voters), key=lambda m: (m.healthy, not m.unwanted, m.leader))
        if self._healthy_without(victim) < quorum_of(len(self._voters) + self._unmanaged - 1):
            return _wait_for(self._unwell or victim)
        if victim.leader:
            return self._move_leader(victim)
        if victim.answers and self._can_do_without(victim):
            return Change("drain", f"Stopping {victim.name}, to remove it.", victim.name)
        return Change("remove", f"Removing {victim.name}.", victim.name)

    def _join(self) -> Change | None:
        for member in self._members:
            if member.state == "Joining":
                return Change("add-learner", f"Adding {member.name} as a learner.", member.name)
            if member.learner:
                if not member.healthy:
                    return _wait_for(member)
                return Change("promote", f"Promoting {member.name}.", member.name)
        return None

    def _grow(self) -> Change | None:
        if self._unwell:
            return _wait_for(self._unwell)
        return Change("add", "Making a new member.") if self._lacking else None

    def _roll(self) -> Change | None:
        if not (outdated := [voter for voter in self._voters if voter.outdated]):
            return None
        member = min(outdated, key=lambda voter: voter.leader)
        if member.leader and len(self._voters) > 1:
            return self._move_leader(member)
        return _restart(member)

    def _move_leader(self, leader: ObservedMember) -> Change:
        others = [voter for voter in self._voters if voter is not leader]
        heir = min(others, key=lambda m: (not m.healthy, m.unwanted, m.outdated))
        return Change(
            "move-leader", f"Moving leadership from {leader.name} to {heir.name}.", heir.name
        )
