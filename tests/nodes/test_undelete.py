from pathlib import Path

from harness import eventually, sandbox
from harness.cluster import Cluster, claim, deployment, helpers, mounting


def test_a_deleted_tenants_volumes_come_back_with_it(hangar):
    def files():
        return list(
            Path("/var/lib/hangar").glob("v1/*/*/nodes/*/root/var/lib/hangar-volumes/*/note")
        )

    before = sandbox.host_state()
    cluster = Cluster.create(hangar, "t", "--nodes=1")
    cluster.apply(claim("data"), deployment("keeper", **mounting("data")))
    assert cluster.shell("keeper", "echo precious > /data/note; echo done") == "done"
    hangar("delete", "t")
    assert files() and "hangar" not in sandbox.run("ip", "link")

    hangar("undelete", "t")
    assert eventually(lambda: cluster.shell("keeper", "cat /data/note"), 120) == "precious"
    eventually(lambda: not hangar.retained())
    hangar("delete", "t")
    assert files()
    hangar("delete", "t", "--purge")
    assert not files() and sandbox.host_state() == before
    eventually(lambda: not helpers(hangar))
