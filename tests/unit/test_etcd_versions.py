import pytest

from hangar._embedded.etcd_upgrade import route
from hangar._storage.etcd.versions import has_range_bypass, objection


@pytest.mark.parametrize(
    ("unsafe", "safe"),
    [("3.4.43", "3.4.44"), ("3.5.29", "3.5.30"), ("3.6.10", "3.6.11"), ("3.3.99", "3.7.0-rc.0")],
)
def test_the_range_bypass_ends_at_the_fixed_patch(unsafe, safe):
    assert has_range_bypass(unsafe) and not has_range_bypass(safe)


@pytest.mark.parametrize(
    ("running", "wanted", "advice"),
    [
        ("3.5.36", "3.6.17", None),
        ("3.6.17", "3.6.2", None),
        ("3.4.16", "3.5.36", None),
        ("3.4.16", "3.6.17", "Go to 3.5 first"),
        ("3.5.19", "3.6.17", "Go to 3.5.26"),
        ("3.6.10", "3.7.0", "Go to 3.6.11"),
        ("3.6.11", "3.7.0", None),
        ("3.6.17", "3.5.36", "Stay on 3.6"),
    ],
)
def test_where_a_cluster_can_go(running, wanted, advice):
    found = objection(running, wanted)
    assert advice in found if advice else found is None


@pytest.mark.parametrize(
    ("current", "stops"),
    [
        ("3.4.16", ["3.5.99", "3.6.17"]),
        ("3.5.19", ["3.5.99", "3.6.17"]),
        ("3.5.36", ["3.6.17"]),
        ("3.6.17", []),
    ],
)
def test_the_route_of_a_home(current, stops):
    assert route(current, "3.6.17", lambda minor: f"{minor}.99") == stops
