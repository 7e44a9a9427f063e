import pytest

pytest.register_assert_rewrite("harness")

from harness.home import temporary_home  # noqa: E402


@pytest.fixture
def fresh(tmp_path):
    """A home of the test's own, with nothing running."""
    with temporary_home(tmp_path) as hangar:
        yield hangar
