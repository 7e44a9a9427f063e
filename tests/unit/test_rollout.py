import itertools
import random

import pytest
from msgspec.structs import replace

from hangar._supervisor.component import back_off
from hangar._supervisor.rollout import next_steps
from hangar._workload import ComponentStatus, ReplicaStatus


def replica(index, *, updated, ready):
    return ReplicaStatus(index, updated, False, ready, (ComponentStatus("main", ready),))


@pytest.mark.parametrize("strategy", ["surge", "recreate"])
@pytest.mark.parametrize("seed", range(40))
def test_any_order_of_events_converges_safely(seed, strategy):
    choose, numbers = random.Random(seed), itertools.count()
    desired = choose.randint(1, 4) if strategy == "surge" else 1
    replicas = {
        i: replica(i, updated=False, ready=True) for i in itertools.islice(numbers, desired)
    }
    for step in range(200):
        steps = next_steps(desired, strategy, list(replicas.values()))
        for index in steps.retire:
            replicas[index] = replace(replicas[index], retiring=True)
        for index in itertools.islice(numbers, steps.start):
            replicas[index] = replica(index, updated=True, ready=False)
        if strategy == "surge":
            assert sum(r.ready for r in replicas.values()) >= desired
        else:
            assert len(replicas) <= 1

        if step < 30 and choose.random() < 0.2:
            replicas = {index: replace(r, updated=False) for index, r in replicas.items()}
        elif (chosen := choose.choice(list(replicas.values()))).retiring:
            del replicas[chosen.index]
        else:
            replicas[chosen.index] = replica(chosen.index, updated=chosen.updated, ready=True)
    assert [(r.updated, r.ready) for r in replicas.values()] == [(True, True)] * desired


def test_an_old_replica_that_has_served_stays_even_while_unready():
    old = replace(replica(0, updated=False, ready=False), has_served=True)
    assert next_steps(1, "surge", [old, replica(1, updated=True, ready=False)]) == (0, [])


def test_scaling_down_retires_the_unready_first():
    replicas = [replica(0, updated=True, ready=False), replica(1, updated=True, ready=True)]
    assert next_steps(1, "surge", replicas) == (0, [0])


def test_back_off_grows_to_a_limit():
    pauses = [back_off(exits) for exits in (1, 2, 3, 5, 10_000)]
    assert pauses == sorted(set(pauses))
    assert pauses[0] < 0.1 and pauses[-1] == 30
