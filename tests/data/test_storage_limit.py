"""One tenant writes as fast as it can, and its neighbour must not notice."""

import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest

from hangar._features.storage_limit.plan import POLICY
from hangar._kube.objects import (
    ADMISSION_POLICY_BINDING,
    CONFIG_MAP,
    CRD,
    LEASE,
    NAMESPACE,
    key_of,
)
from hangar._kube.verbs import ApiError, Unreachable

from harness import eventually
from harness.etcd import etcd_as
from harness.everything import custom, definition
from harness.writer import Writer


def large(name, size=800_000):
    return CONFIG_MAP.new(f"default/{name}", data={"text": os.urandom(size // 2).hex()})


def flood(client, name_of):
    """From four connections, until each is refused. Returns what the last was told."""
    numbers = itertools.count()

    def work(_):
        try:
            while (number := next(numbers)) < 5000:
                client.apply(CONFIG_MAP, large(name_of(number)))
        except (ApiError, Unreachable) as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(4)))[-1]


def accepts(write):
    with suppress(ApiError):
        return write()
    return None


@pytest.mark.parametrize("way", ["creating", "rewriting", "bypassing"])
def test_by_default_a_flood_is_refused_and_the_neighbour_loses_nothing(hangar, tmp_path, way):
    numbers = itertools.count()

    def name_of(_):
        if way == "bypassing":
            client.delete(ADMISSION_POLICY_BINDING, POLICY)
        return "same" if way == "rewriting" else f"large-{next(numbers)}"

    with etcd_as(hangar, "small", tmp_path, f"--quota-backend-bytes={2**30}") as etcd:
        for name in ("greedy", "neighbour"):
            hangar("create", name, "--datastore=small")
        client = hangar.client("greedy")
        with Writer(hangar.access("neighbour"), pause=0.02) as writer:
            said = flood(client, name_of)
            # Now and then the policy is back just when the API server looks.
            while way == "bypassing" and "storage limit" in said:
                said = flood(client, name_of)
            writer.wait_for_more()
        assert (writer.errors, writer.lost(hangar.client("neighbour"))) == ([], set())
        assert not etcd.ctl("alarm", "list").stdout
        if way == "bypassing":
            assert "is stopped to protect" in hangar.until("greedy", "LimitBypassed")
        else:
            assert "storage limit of 256Mi" in said
            assert "OverStorageLimit" in hangar("list").stdout


@pytest.mark.parametrize("store", ["default", "postgres"])
def test_over_its_limit_a_tenant_reads_deletes_and_keeps_its_leases(hangar, store):
    hangar("create", "t", "--storage-limit=3Mi", f"--datastore={store}")
    client, thing = hangar.client("t"), custom(0)
    client.apply(CRD, definition(thing))
    client.apply(NAMESPACE, NAMESPACE.new("doomed"))
    client.apply(CONFIG_MAP, CONFIG_MAP.new("doomed/held", {"finalizers": ["hangar.test/held"]}))
    client.apply(LEASE, LEASE.new("default/leader", spec={"holderIdentity": "a"}))
    client.apply(CONFIG_MAP, large("small", 100))
    eventually(
        lambda: accepts(
            lambda: client.apply(thing, thing.new("default/a", spec={"a": [1, None, 2.5]}))
        )
    )
    assert "storage limit of 3Mi" in flood(client, lambda number: f"large-{number}")

    for kind, key, changes, is_allowed in [
        (CONFIG_MAP, "default/small", {"data": {"text": "x" * 101}}, False),
        (CONFIG_MAP, "default/small", {"metadata": {"labels": {"a": "b"}}}, False),
        (CONFIG_MAP, "default/small", {"data": {"text": "x" * 100}}, True),
        (CONFIG_MAP, "default/large-0", {"data": {"text": "x" * 700_000}}, True),
        (thing, "default/a", {"spec": {"a": [1, None, 2.5, 4]}}, False),
        (thing, "default/a", {"spec": {"a": [1]}}, True),
        (LEASE, "default/leader", {"spec": {"holderIdentity": "another"}}, True),
        (LEASE, "default/leader", {"metadata": {"annotations": {"a": "x" * 9000}}}, False),
    ]:
        assert bool(accepts(partial(client.patch, kind, key, changes))) == is_allowed, changes
    client.delete(NAMESPACE, "doomed")
    eventually(lambda: "deletionTimestamp" in client.get(CONFIG_MAP, "doomed/held")["metadata"])
    client.patch(CONFIG_MAP, "doomed/held", {"metadata": {"finalizers": None}})
    eventually(lambda: not client.get(NAMESPACE, "doomed"))

    client.patch(ADMISSION_POLICY_BINDING, POLICY, {"spec": {"validationActions": ["Audit"]}})
    eventually(
        lambda: (
            client.get(ADMISSION_POLICY_BINDING, POLICY)["spec"]["validationActions"] == ["Deny"]
        )
    )
    assert "Mi/3Mi" in hangar("describe", "t").stdout
    for item in client.items(CONFIG_MAP, "default"):
        client.delete(CONFIG_MAP, key_of(item))
    eventually(lambda: accepts(lambda: client.apply(CONFIG_MAP, large("again"))))
    eventually(lambda: "OverStorageLimit" not in hangar("list").stdout)
