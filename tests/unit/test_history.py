import json

import pytest

from hangar._features.history.plan.objects import Pair, StoredObject
from hangar._features.history.plan.selection import Selection
from hangar._features.history.resource import Selector
from hangar._support.errors import BadInput


def created(api_version, kind):
    group, plural = api_version.rpartition("/")[0], f"{kind.lower()}s"
    key = f"{group}/{plural}/default/web".lstrip("/").encode()
    metadata = {"name": "web", "namespace": "default", "uid": api_version}
    value = json.dumps({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    return Pair(key, None, StoredObject(key, value.encode()))


CHANGED = [
    created("v1", "Pod"),
    created("own.test/v1", "Pod"),
    created("a.test/v1", "Kite"),
    created("b.test/v1", "Kite"),
]


def selected(typed):
    selection = Selection([Selector(typed, "web")])
    names = [pair.either.name for pair in CHANGED if selection.narrow(pair)]
    selection.check()
    return names


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("po", "pod/web"),
        ("Pods", "pod/web"),
        ("pods.own.test", "pod.own.test/web"),
        ("kite.v1.a.test", "kite.a.test/web"),
    ],
)
def test_a_type_means_what_it_does_to_kubectl(typed, name):
    assert selected(typed) == [name]


def test_a_type_that_several_groups_have_is_refused():
    with pytest.raises(BadInput, match=r"kite\.a\.test/web or kite\.b\.test/web"):
        selected("kite")
