import pytest

from hangar._kube.objects import VOLUME_CLAIM

from harness import eventually
from harness.cluster import claim
from harness.etcd_cluster import HostedEtcd
from harness.etcd_story import Story, begin


@pytest.fixture(scope="module")
def etcd(with_etcd_images):
    host = with_etcd_images
    host.cluster.apply(claim("backups"))
    yield from begin(store := HostedEtcd(host.hangar, "store"))
    eventually(lambda: not store.claims())
    host.hangar.hub.delete(VOLUME_CLAIM, "default/backups")
    host.check_logs()


class TestAsPods(Story):
    pass
