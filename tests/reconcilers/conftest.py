import pytest

from harness.fakes.world import temporary_world


@pytest.fixture
def world():
    with temporary_world() as world:
        yield world
