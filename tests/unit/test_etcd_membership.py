import itertools
import random

import pytest

from hangar._features.etcd.plan.membership import ObservedMember, next_change, quorum_of

A, B, C, D, E = ObservedMember("a", leader=True), *map(ObservedMember, "bcde")
DOWN = {"answers": False, "ready": False}


def but(member, **changes):
    return member._replace(**changes)


@pytest.mark.parametrize(
    ("members", "replicas", "expected"),
    [
        ([A, B, C], 3, None),
        ([A], 0, None),
        ([A], 3, ("add", "")),
        ([A, but(B, **DOWN), C], 5, ("wait", "b")),
        ([A, but(B, state="Joining", listed=False, **DOWN)], 3, ("add-learner", "b")),
        ([A, but(B, state="Joining", learner=True, **DOWN)], 3, ("add-learner", "b")),
        ([A, but(B, learner=True, **DOWN)], 3, ("wait", "b")),
        ([A, but(B, learner=True)], 3, ("promote", "b")),
        ([A, but(B, learner=True)], 1, ("remove", "b")),
        ([A, B, C, D, E], 3, ("drain", "e")),
        ([A, but(B, **DOWN), C, D, E], 3, ("remove", "b")),
        ([B, C, D, A], 3, ("drain", "d")),
        ([B, A], 1, ("remove", "b")),
        ([but(A, unwanted=True), B, C], 3, ("add", "")),
        ([but(m, unwanted=True) for m in (A, B, C)], 3, ("add", "")),
        ([but(A, unwanted=True), B, C, D], 3, ("move-leader", "b")),
        ([but(A, unwanted=True)], 1, ("add", "")),
        (
            [A, but(B, unwanted=True), C, but(D, learner=True, unplaced=True, **DOWN)],
            3,
            ("drain", "b"),
        ),
        ([A, but(B, broken="gone", **DOWN), C], 3, ("remove", "b")),
        ([A, but(B, listed=False), C], 3, ("retire", "b")),
        ([but(m, outdated=True) for m in (A, B, C)], 3, ("restart", "b")),
        ([but(A, outdated=True), B, C], 3, ("move-leader", "b")),
        ([but(A, outdated=True)], 1, ("restart", "a")),
        ([but(A, outdated=True), but(B, failing=True, **DOWN), C], 3, ("wait", "b")),
        ([A, but(B, outdated=True, **DOWN), C], 3, ("restart", "b")),
    ],
)
def test_the_next_change(members, replicas, expected):
    step = next_change(members, replicas, quorate=True)
    assert (step and (step.action, step.member)) == expected


def test_without_quorum_nobody_is_removed_and_a_leaver_is_called_back():
    lost = [but(m, listed=False, broken="gone", **DOWN) for m in (B, C)]
    assert next_change([but(A, listed=False), *lost], 3, quorate=False) is None
    step = next_change([*lost, but(D, state="Leaving", **DOWN)], 3, quorate=False)
    assert (step.action, step.member) == ("recall", "d")


def test_without_quorum_no_member_that_answers_is_restarted():
    survivor = but(B, outdated=True, ready=False)
    assert next_change([survivor], 3, quorate=False) is None
    assert next_change([but(survivor, **DOWN)], 3, quorate=False).action == "restart"


def test_voters_that_were_added_by_hand_count_as_absent():
    members = [A, but(B, broken="gone", **DOWN), C]
    assert next_change(members, 3, quorate=True, unmanaged=1).action == "wait"


class Simulation:
    """Members are healthy once they have had time, unless a mishap is for good."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.members = {member.name: member for member in (A, B, C)}
        self.replicas = 3
        self.names = (f"new{number}" for number in itertools.count())

    def change(self, name, **changes):
        self.members[name] = but(self.members[name], **changes)

    @property
    def voters(self):
        return [m for m in self.members.values() if m.listed and not m.learner]

    @property
    def spare(self):
        return sum(voter.healthy for voter in self.voters) - quorum_of(len(self.voters))

    def meddle(self):
        member = self.random.choice(list(self.members.values()))
        match self.random.choice(["scale", "delete", "delete all", "settings", "crash", "break"]):
            case "scale":
                self.replicas = self.random.randint(0, 7)
            case "delete":
                self.change(member.name, unwanted=True)
            case "delete all":
                for name in self.members:
                    self.change(name, unwanted=True)
            case "settings":
                for name in [name for name, m in self.members.items() if m.answers]:
                    self.change(name, outdated=True)
            case mishap if self.spare > 0 and not member.leader and member.listed:
                self.change(member.name, broken=member.broken or mishap == "break", **DOWN)

    def pass_time(self):
        for name, member in self.members.items():
            if member.state == "Leaving":
                self.change(name, **DOWN)
            elif member.state == "Member" and not member.broken:
                self.change(name, answers=True, ready=True)

    def take(self, step):
        name = step.member
        if step.action in ("drain", "remove", "restart") and len(self.voters) > 1:
            assert not self.members[name].leader
        match step.action:
            case "add":
                name = next(self.names)
                self.members[name] = ObservedMember(name, "Joining", listed=False, **DOWN)
            case "add-learner":
                self.change(name, state="Member", listed=True, learner=True)
            case "promote":
                self.change(name, learner=False)
            case "move-leader":
                assert self.members[name].healthy
                for other in self.members:
                    self.change(other, leader=other == name)
            case "drain":
                self.change(name, state="Leaving", **DOWN)
            case "remove" | "retire":
                del self.members[name]
            case "restart":
                self.change(name, outdated=False, **(DOWN if len(self.voters) > 2 else {}))


@pytest.mark.parametrize("seeds", [range(start, start + 200) for start in (0, 200, 400)])
def test_no_step_costs_quorum_and_every_history_settles(seeds):
    for seed in seeds:
        world = Simulation(seed)
        for turn in range(300):
            if turn < 80 and world.random.random() < 0.3:
                world.meddle()
            if world.random.random() < 0.5:
                world.pass_time()
            if step := next_change(list(world.members.values()), world.replicas, quorate=True):
                world.take(step)
            assert world.spare >= 0, (seed, step)
            assert sum(member.learner for member in world.members.values()) <= 1, seed
        assert step is None, (seed, step)
        assert len(world.members) == max(world.replicas, 1), seed
        assert all(m.healthy and not (m.unwanted or m.outdated) for m in world.voters), seed
