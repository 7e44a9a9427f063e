from harness import eventually
from harness.names import ETCD_CLUSTER

MIB = 2**20


def quota_of(etcd):
    """As its one member was started."""
    process = etcd.process(*etcd.members)
    flags = dict(word.partition("=")[::2] for word in process.cmdline())
    return int(flags.get("--quota-backend-bytes", 2048 * MIB))


def test_the_quota_follows_the_volume_unless_it_is_given(etcd):
    assert quota_of(etcd.create(1, storage={})) == 320 * MIB
    etcd.change(storage={"size": "8Gi"})
    assert quota_of(etcd) == 3904 * MIB
    etcd.change(options={"quotaBackendBytes": 64 * MIB})
    assert quota_of(etcd) == 64 * MIB


def test_an_earlier_cluster_keeps_its_quota_where_its_volume_has_no_limit(etcd):
    etcd.create(1, storage={})
    etcd.hub.patch(ETCD_CLUSTER, etcd.key, {"status": {"quotaBackendBytes": None}}, part="/status")
    eventually(lambda: etcd.poke("Ready") and quota_of(etcd) == 2048 * MIB)
    before = etcd.pids()
    assert etcd.poke("Ready") and etcd.pids() == before
