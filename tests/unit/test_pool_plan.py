import random

import pytest

from hangar._api import names
from hangar._plan import pool

from harness import tenant_manifest

POOL = names.POOL.new("default/p", {"uid": "1"}, spec={"size": 1})


def member(number, revision, is_ready):
    metadata = {"creationTimestamp": str(number), "annotations": {pool.REVISION: revision}}
    status = {"conditions": [{"type": "Ready", "status": str(is_ready)}]}
    return names.TENANT.new(f"default/p-{number}", metadata, status=status)


@pytest.mark.parametrize("seed", range(50))
def test_it_approaches_its_size_within_its_limits(seed):
    chance = random.Random(seed)
    size, at_once = chance.randrange(6), chance.randrange(1, 4)
    members = [
        member(n, chance.choice("aab"), chance.random() < 0.5) for n in range(chance.randrange(8))
    ]
    steps = pool.next_steps(size, at_once, "a", members)
    kept = steps.warm + steps.starting
    assert sorted(map(str, kept + steps.delete)) == sorted(map(str, members))
    assert all(t["metadata"]["annotations"][pool.REVISION] == "a" for t in kept)
    usable = [
        t
        for t in members
        if t["metadata"]["annotations"][pool.REVISION] == "a" and pool.is_usable(t)
    ]
    assert len(steps.warm) == min(size, len(usable))
    assert len(kept) + steps.create <= size
    assert not steps.create or len(steps.starting) + steps.create <= at_once
    assert len(kept) + steps.create == size or len(steps.starting) + steps.create >= at_once


def test_stopping_the_source_replaces_no_clone_but_recreating_it_does():
    def revision(uid, replicas, **annotations):
        source = tenant_manifest("s", replicas, annotations=annotations)
        source["metadata"]["uid"] = uid
        return pool.template(POOL, source)["metadata"]["annotations"][pool.REVISION]

    stopped = revision("1", 0, **{names.RESUME_REPLICAS_ANNOTATION: "2"})
    assert revision("1", 2) == stopped != revision("2", 2)
