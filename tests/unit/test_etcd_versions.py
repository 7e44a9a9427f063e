import pytest

from hangar._datastores.etcd.driver import has_range_bypass


@pytest.mark.parametrize(
    ("unsafe", "safe"),
    [("3.4.43", "3.4.44"), ("3.5.29", "3.5.30"), ("3.6.10", "3.6.11"), ("3.3.99", "3.7.0-rc.0")],
)
def test_the_range_bypass_ends_at_the_fixed_patch(unsafe, safe):
    assert has_range_bypass(unsafe) and not has_range_bypass(safe)
