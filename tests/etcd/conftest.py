"""These tests share one hub."""

import pytest

from harness.etcd_cluster import ManagedEtcd, fetch_etcd
from harness.home import temporary_home
from harness.names import ETCD_CLUSTER


@pytest.fixture(scope="session")
def hangar(tmp_path_factory):
    with temporary_home(tmp_path_factory.mktemp("etcd")) as home:
        fetch_etcd(home)
        home("up")
        yield home


@pytest.fixture
def etcd(hangar, request):
    """Not created yet."""
    name = request.node.originalname.replace("_", "-")[5:35].strip("-")
    yield (cluster := ManagedEtcd(hangar, name))
    if hangar.hub.get(ETCD_CLUSTER, cluster.key):
        cluster.delete()
