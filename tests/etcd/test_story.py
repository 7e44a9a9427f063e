import pytest

from harness.etcd_cluster import ManagedEtcd
from harness.etcd_story import Story, begin


@pytest.fixture(scope="module")
def etcd(hangar):
    yield from begin(ManagedEtcd(hangar, "store"))


class TestAsProcesses(Story):
    pass
