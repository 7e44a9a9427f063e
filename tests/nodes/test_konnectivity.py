from harness import eventually
from harness.cluster import Cluster, pod
from harness.names import TENANT


def test_processes_reach_local_nodes_through_agents_and_not_without_them(hangar):
    near = Cluster.create(hangar, "near", "--nodes=1", "--replicas=2")
    near.apply(pod("talker", "echo heard; sleep 9999"))

    def change(konnectivity):
        hangar.hub.patch(
            TENANT, "default/near", {"spec": {"addons": {"konnectivity": konnectivity}}}
        )
        hangar("start", "near")

    def is_heard():
        return all(near.attempt("logs", "talker").stdout == "heard\n" for _ in range(4))

    change({})
    eventually(is_heard)
    assert near.shell("talker", "echo here") == "here"
    change({"agent": {"extraArgs": ["--proxy-server-port=1"]}})
    eventually(lambda: "No agent available" in near.attempt("logs", "talker").stderr)
    change(None)
    eventually(is_heard)
