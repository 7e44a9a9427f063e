"""Each of the campaign's checks can fail."""

import os

import psutil
import pytest

from harness import eventually
from harness.campaign import checks
from harness.campaign.load import Load
from harness.campaign.rounds import none_within
from harness.kms import put_secret
from harness.names import TENANT


@pytest.fixture(scope="module")
def loads(world):
    for name in ("one", "two"):
        world.hangar("create", name, "--no-merge", "--datastore=default", "--controllers=none")
        world.loads[name] = Load(world.hangar, name)
    world.hangar("encrypt", "one")
    yield world.loads
    for name in ("one", "two"):
        world.forget(name)
        world.hangar("delete", name)


def acknowledged(world, load):
    """A Secret that its user will leave alone, and its key in the datastore."""
    client, secret = world.hangar.client(load.name), f"planted-{os.urandom(4).hex()}"
    put_secret(client, secret)
    with load.turn:
        load.states[secret] = {secret.encode()}
        load.attempts.append((secret, secret.encode()))
    return secret, f"/{world.hangar.schema(load.name)}/secrets/default/{secret}"


def test_a_lost_write(world, loads):
    assert checks.wrong_secrets(world) == []
    secret, key = acknowledged(world, loads["one"])
    assert world.hangar.etcdctl("del", key).stdout == "1\n"
    assert f"{secret} is None" in checks.wrong_secrets(world)[0]
    allowed = loads["one"].copy_begins()
    world.hangar("backup", "one", f"--to={world.disk}/lacking")
    with pytest.raises(AssertionError, match=rf"about \['{secret}'\]"):
        checks.archive_has(world.disk / "lacking", allowed())
    loads["one"].states[secret] = {None}


def test_a_process_that_is_left_suspended(world, loads):
    assert checks.suspended(world) == []
    (pid,) = world.hangar.processes()[role := "tenant.default.two/0/kube-scheduler"]
    (process := psutil.Process(pid)).suspend()
    try:
        assert eventually(lambda: checks.suspended(world)) == [f"{role} is suspended"]
    finally:
        process.resume()


def test_a_tenant_that_opens_anothers_data(world, loads):
    assert checks.breaches(world) == []
    user, role = map(world.hangar.schema, loads)
    assert world.hangar.etcdctl("user", "grant-role", user, role).returncode == 0
    assert checks.breaches(world) == ["tenant one opens the data of two"]


def test_leftovers(world, loads):
    none_within(lambda: checks.leaks(world))
    world.hangar.etcdctl("put", "/nobodys/key", "value")
    assert checks.leaks(world) == ["schema nobodys in default"]
    world.hangar.etcdctl("del", "/nobodys/key")


def test_a_wish_that_is_not_met(world, loads):
    none_within(lambda: checks.unconverged(world))
    world.hangar.hub.patch(TENANT, "default/two", {"spec": {"dataStore": "absent"}})
    assert any("should have ['absent'" in line for line in checks.unconverged(world))
    world.hangar.hub.patch(TENANT, "default/two", {"spec": {"dataStore": "default"}})


def test_a_secret_that_does_not_decrypt(world, loads):
    _, key = acknowledged(world, loads["one"])
    stored = world.hangar.etcdctl("get", "--print-value-only", key).stdout
    assert stored.startswith("k8s:enc:")
    world.hangar.etcdctl("put", key, stored[: stored.index("-") + 1] + "x" * 80)
    assert "tenant one cannot read its Secrets" in checks.wrong_secrets(world)[0]
    world.hangar.etcdctl("del", key)
