from harness.cluster import Cluster, deployment
from harness.etcd import ExternalEtcd


def test_a_node_runs_new_pods_after_a_migration_and_a_restore(hangar, tmp_path):
    def kubelets():
        return {
            p.pid
            for node in cluster.nodes()
            for p in cluster.processes(node)
            if p.name() == "kubelet"
        }

    (etcd := ExternalEtcd(hangar, tmp_path)).start()
    try:
        etcd.enable_auth()
        hangar.apply(etcd.manifest("behind"))
        cluster = Cluster.create(hangar, "moving", "--nodes=1")
        before = kubelets()
        hangar("migrate", "moving", "--to=behind")
        cluster.apply(deployment("moved"))
        assert cluster.shell("moved", "echo here") == "here"

        hangar("backup", "moving", "--to", file := tmp_path / "moving.hangar")
        hangar("restore", "moving", "--from", file, "--accept-data-loss")
        cluster.apply(deployment("restored"))
        assert cluster.shell("restored", "echo here") == "here"
        assert kubelets() == before and len(before) == 1
        hangar("delete", "moving")
    finally:
        etcd.stop()
