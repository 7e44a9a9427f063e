import pytest

from hangar._features.upgrade import plan
from hangar._support.errors import BadInput


@pytest.mark.parametrize(
    ("target", "via", "expected"),
    [
        ("v1.34.1", [], ["1.34.1"]),
        ("1.35.2", [], ["1.35.2"]),
        ("1.37.0", [], ["1.35.12", "1.36.8", "1.37.0"]),
        ("1.37.0", ["v1.36.1", "1.37.9", "1.33.1"], ["1.35.12", "1.36.1", "1.37.0"]),
    ],
)
def test_no_minor_version_is_skipped(target, via, expected):
    assert plan.versions("1.34.3", target, via) == expected


@pytest.mark.parametrize(("target", "cause"), [("1.33.4", "go back"), ("1.99.0", "no patch of")])
def test_there_is_no_way_to(target, cause):
    with pytest.raises(BadInput, match=cause):
        plan.versions("1.34.3", target)


def test_what_a_minor_in_between_removes_counts_and_what_is_gone_already_does_not():
    removed = plan.removed_between("1.34.3", "1.37.3")
    assert removed["storage.k8s.io/v1alpha1", "volumeattributesclasses"] == "1.35"
    assert set(removed.values()) == {"1.35", "1.36", "1.37"}


def test_the_watches_of_controllers_are_no_use():
    def line(version, verb, count):
        labels = f'group="g",resource="r",verb="{verb}",version="{version}"'
        return f"apiserver_request_total{{{labels}}} {count}"

    lines = [line("v2", "WATCH", 7), line("v2", "POST", 2), line("v1", "LIST", "1e+06")]
    counts = plan.requests_in("\n".join(lines), preferred={("g/v2", "r")})
    assert counts == {("g/v2", "r"): 2, ("g/v1", "r"): 10**6}
