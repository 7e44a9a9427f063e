import json

import pytest

from hangar._api.tenant import Tenant
from hangar._features.pool.resource import TEMPORARY_LABEL

CRD = "apiextensions.k8s.io/customresourcedefinitions/kites.example.com"


def owned_by(version):
    owner = {"apiVersion": version, "kind": "K", "name": "n", "uid": "1"}
    return {"apiVersion": "example.com/v1", "metadata": {"ownerReferences": [owner]}}


@pytest.mark.parametrize(
    ("is_temporary", "after", "key", "value", "restarts"),
    [
        (True, 1, "configmaps/default/a", owned_by("example.com/v1"), 1),
        (True, 1, "example.com/kites/default/a", owned_by("apps/v1"), 1),
        (
            True,
            1,
            "example.com/kites/default/a",
            {"apiVersion": "example.com/v1", "metadata": {}},
            0,
        ),
        (True, 1, "configmaps/default/a", owned_by("apps/v1"), 0),
        (True, 31, "configmaps/default/a", owned_by("example.com/v1"), 0),
        (False, 1, "configmaps/default/a", owned_by("example.com/v1"), 0),
    ],
)
def test_only_an_owner_that_the_collector_cannot_know_restarts_it(
    world, is_temporary, after, key, value, restarts
):
    datastore, prefix = world.add_tenant("a")._place
    labels = {TEMPORARY_LABEL: "x"} if is_temporary else {}
    world.hub.patch(Tenant.KIND, "default/a", {"metadata": {"labels": labels}})
    world.wait(2)
    datastore.put(f"{prefix}/{CRD}".encode(), b"{}")
    world.wait(after)
    for number in range(3):
        datastore.put(f"{prefix}/{key}{number}".encode(), json.dumps(value).encode())
        world.wait(1)
    assert world.runtime.starts["tenant.default.a", "kube-controller-manager"] == restarts
