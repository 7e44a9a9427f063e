import os
import random

import msgspec
import pytest

from hangar._features.encryption.keyring import KEPT_RETIRED, Keyring, Remote, Sample
from hangar._features.encryption.plan import configuration, plan_sidecars
from hangar._features.encryption.resource import Encryption, HealthReport
from hangar._kms import values
from hangar._kms.protocol import Wrapped
from hangar._kube.model import ObjectMeta
from hangar._storage import resources
from hangar._support import clock
from hangar._support.errors import Stalled

RESOURCES = ["secrets", "configmaps"]
VAULT = {"vault": {"address": "https://vault.test", "key": "k"}}
REMOTE = Remote(VAULT, Sample(b"", b"", "v1"), {"token": b"hunter2"}, "hash")
EMPTY = Keyring.new()


def providers(ring, resource):
    """Their names, as an API server would read the file."""
    listed = [e for e in configuration(ring)["resources"] if e["resources"] == [resource]]
    return [
        p.get("kms", p.get("secretbox", {"keys": [{}]})).get("name")
        or p.get("secretbox", {"keys": [{}]})["keys"][0].get("name")
        for p in (listed[0]["providers"] if listed else [{}])
    ]


@pytest.mark.parametrize("seed", range(200))
def test_every_replica_can_read_whatever_any_has_written(seed):
    """While replicas roll, clients write, and the spec changes at any moment."""
    chance, ring = random.Random(seed), EMPTY
    replicas, stored = [ring, ring], {(r, n): None for r in RESOURCES for n in range(3)}

    def write(place, replica):
        stored[place] = providers(replica, place[0])[0]

    def step(action):
        nonlocal ring
        if action == "aim":
            covered = chance.sample(RESOURCES, chance.randint(1, 2))
            ring = ring.towards_new_key(covered, chance.choice([None, REMOTE]))
        elif action == "off":
            ring = ring.towards_plain()
        elif action == "roll":
            replicas[:] = [replicas[1], ring]
        elif action == "write":
            write(chance.choice(list(stored)), chance.choice(replicas))
        elif ring.phase == "Rewriting":
            stale = [at for at, name in stored.items() if name != providers(ring, at[0])[0]]
            if stale:
                write(stale[0], chance.choice(replicas))
            else:
                ring = ring.once_proven()
        elif all(replica.stamp == ring.stamp for replica in replicas):
            ring = ring.once_served()
        for (resource, _), name in stored.items():
            assert all(name in providers(reader, resource) for reader in [*replicas, ring])

    for action in chance.choices(
        ["aim", "off", "roll", "write", "pass"], [2, 1, 12, 12, 30], k=150
    ):
        step(action)
    for action in ["roll", "pass"] * 20:
        step(action)
    assert ring.phase == "Complete" and len(ring.keys) <= 1 and len(ring.retired) <= KEPT_RETIRED
    assert all(name == providers(ring, resource)[0] for (resource, _), name in stored.items())


def test_a_credential_is_in_no_argument_and_replaces_no_replica():
    ring = EMPTY.towards_new_key(RESOURCES, REMOTE)
    renewed = ring.with_remote([1], msgspec.structs.replace(REMOTE, credentials={"token": b"new"}))
    before, after = (plan_sidecars(one, "t") for one in (ring, renewed))
    assert ring.stamp == renewed.stamp and before.components == after.components
    assert [file.live for file in set(after.files) - set(before.files)] == [True]
    assert "hunter2" not in repr(
        [before.components, ring, ring.keys[0].without_credentials().remote]
    )
    assert msgspec.json.decode(msgspec.json.encode(ring), type=Keyring) == ring


def test_a_hash_is_short_and_tells_nothing_without_the_keyring():
    hashes = [
        ring.hash_of(VAULT, {"pin": pin})
        for ring in (EMPTY, Keyring.new())
        for pin in (b"1", b"2")
    ]
    assert len(set(hashes)) == 4 and {len(one) for one in hashes} == {8}


@pytest.mark.parametrize("wrapped", [None, Wrapped(b"seed", "v1", (("a.test", b"b"),))])
def test_a_value_opens_only_with_its_key_and_a_remote_one_only_in_its_place(wrapped):
    secret = os.urandom(32)
    sealed = values.parse(values.seal(b"plain", "k1-ab_secrets", secret, wrapped, b"/a"))
    assert (sealed.key, sealed.resource, sealed.wrapped) == ("k1-ab", "secrets", wrapped)
    assert sealed.open(secret, b"/a") == b"plain"
    with pytest.raises(ValueError):
        sealed.open(secret if wrapped else os.urandom(32), b"/b")


@pytest.mark.parametrize("name", ["secret", "deployments", "things.extensions", "x.events.k8s.io"])
def test_a_resource_that_would_not_be_encrypted_is_refused(name):
    with pytest.raises(Stalled, match="cannot be encrypted"):
        resources.check(["secrets", "jobs.batch", "widgets.example.com", name])


def test_stale_reports_read_as_unknown_and_agree_on_nothing():
    def seen(*times):
        encryption = Encryption(ObjectMeta())
        reports = encryption.health_reports
        reports += [HealthReport("replica", "1", "Healthy", time, "v2") for time in times]
        return list(map(encryption.health, reports)), encryption.agreed_remote_id(1)

    now = clock.timestamp(clock.now())
    assert seen(now, now) == (["Healthy", "Healthy"], "v2")
    assert seen(now, "2020-01-01T00:00:00Z") == (["Healthy", "Unknown"], None)


def test_a_plural_in_the_wrong_group_is_not_the_built_in_resource():
    for name in ("deployments.apps", "events", "nodes", "unheardof.apps"):
        assert resources.is_built_in(name)
    for name in ("deployments", "deployments.batch", "minions", "widgets.example.com"):
        assert not resources.is_built_in(name)
