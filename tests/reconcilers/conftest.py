import pytest

from harness.fakes.world import temporary_world


@pytest.fixture(params=[1, 2], ids=["alone", "sharded"])
def world(request):
    """Of two shards, the second has the namespace `default`, and the first the DataStores."""
    with temporary_world() as world:
        world.shards = request.param
        yield world
