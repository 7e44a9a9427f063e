import json
import time

import pytest

from hangar._features.history.plan.head import seconds_in
from hangar._features.history.plan.objects import Pair, StoredObject
from hangar._features.history.plan.selection import Selection
from hangar._features.history.resource import Selector
from hangar._support import moments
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


@pytest.mark.parametrize(
    "typed",
    [
        "2027-01-05T09:30:00Z",
        "2027-01-05t09:30:00z",
        " 2027-01-05 10:30:00+01:00\r\n",
        "2027-01-05T10:30+0100",
        "2027-01-05 09:30 UTC",
    ],
)
def test_a_time_may_be_spelt_in_several_ways(typed):
    assert moments.is_meant(typed) and moments.parse(typed) == "2027-01-05T09:30:00.000000Z"


@pytest.mark.parametrize(("typed", "seconds"), [("now", 0), ("1H30m", 5400), ("2d ago", 172800)])
def test_a_duration_is_that_long_ago(typed, seconds):
    earliest, found, latest = time.time(), seconds_in(moments.parse(typed)), time.time()
    assert earliest - 0.001 <= found + seconds <= latest + 0.001


@pytest.mark.parametrize("typed", ["", "10", "-5m", "9" * 400 + "d", "09:30", "2027-01-05"])
def test_what_is_no_time_or_has_no_zone_is_refused(typed):
    with pytest.raises(BadInput, match=r"not a time|no time zone"):
        moments.parse(typed)
