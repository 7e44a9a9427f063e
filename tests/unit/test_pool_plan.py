import random

import pytest

from hangar._api.tenant import Tenant
from hangar._features.pool import plan as pool
from hangar._features.pool.resource import Pool, PoolSpec
from hangar._kube.model import Condition, ObjectMeta

from harness import names, tenant_manifest

POOL = Pool(ObjectMeta("p", "default", "1"), PoolSpec(1))


def member(number, revision, is_ready):
    metadata = ObjectMeta(f"p-{number}", "default", annotations={pool.REVISION: revision})
    metadata.creation_timestamp = f"2026-01-0{number + 1}T00:00:00Z"
    (tenant := Tenant(metadata)).set_condition(Condition.of("Ready", is_ready, "Test", ""))
    return tenant


@pytest.mark.parametrize("seed", range(50))
def test_it_approaches_its_size_within_its_limits(seed):
    chance = random.Random(seed)
    size, at_once = chance.randrange(6), chance.randrange(1, 4)
    members = [
        member(n, chance.choice("aab"), chance.random() < 0.5) for n in range(chance.randrange(8))
    ]
    steps = pool.changes(size, at_once, "a", members)
    kept = steps.warm + steps.starting
    assert sorted(map(str, kept + steps.delete)) == sorted(map(str, members))
    assert all(t.annotations[pool.REVISION] == "a" for t in kept)
    usable = [t for t in members if t.annotations[pool.REVISION] == "a" and pool.is_ready(t)]
    assert len(steps.warm) == min(size, len(usable))
    assert len(kept) + steps.create <= size
    assert not steps.create or len(steps.starting) + steps.create <= at_once
    assert len(kept) + steps.create == size or len(steps.starting) + steps.create >= at_once


def test_stopping_the_source_replaces_no_clone_but_recreating_it_does():
    def revision(uid, replicas, **annotations):
        source = tenant_manifest("s", replicas, annotations=annotations)
        source["metadata"]["uid"] = uid
        return pool.template(POOL, Tenant.parse(source), "1.34.3")["metadata"]["annotations"][
            pool.REVISION
        ]

    stopped = revision("1", 0, **{names.RESUME_REPLICAS_ANNOTATION: "2"})
    assert revision("1", 2) == stopped != revision("2", 2)
