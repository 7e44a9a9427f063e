from contextlib import contextmanager

from hangar._gateway.listing import ROUTE_LABEL
from hangar._kube.merge import merged
from hangar._kube.objects import SERVICE

from harness import eventually, sandbox, tenant_manifest, worker
from harness.cluster import Cluster, image_archive, pod
from harness.fleet import Route
from harness.hosting import PROXY, proxy_image
from harness.names import TENANT


@contextmanager
def kubelets_blocked(address):
    rule = f"ip daddr {address} tcp dport 10250 reject with tcp reset"
    chains = [
        f"chain {hook} {{ type filter hook {hook} priority -10; {rule}; }}"
        for hook in ("forward", "output")
    ]
    sandbox.run("nft", "-f", "-", input="table ip wall {\n" + "\n".join(chains) + "\n}")
    try:
        yield
    finally:
        sandbox.run("nft", "delete", "table", "ip", "wall")


def reaches_the_pod(cluster):
    """Each several times, as any replica may get the call."""
    calls = [("logs", "talker"), ("exec", "talker", "--", "echo", "heard")] * 4
    return all(cluster.attempt(*call).stdout == "heard\n" for call in calls)


def test_a_node_joins_a_hosted_tenant_and_is_reached_only_through_its_agent(
    gateways, host, tmp_path
):
    hangar, hub = host.hangar, host.hangar.hub
    profile = {"address": host.subnet.address(1), "port": 30443}
    service = {"spec": {"controlPlane": {"service": {"serviceType": "NodePort"}}}}
    hangar.apply(merged(tenant_manifest("far", 2, networkProfile=profile), service))
    far = Cluster(hangar, "far")
    eventually(lambda: not far.attempt("version").returncode)
    with worker.joined(hangar, "far", tmp_path, [image_archive(), proxy_image("agent")]) as node:
        far.apply(pod("talker", "echo heard; sleep 9999"))
        eventually(lambda: reaches_the_pod(far), 120)
        with kubelets_blocked(node):
            for call in ("logs", "talker"), ("exec", "talker", "--", "echo"):
                assert ":10250" in far.attempt(*call).stderr
            addon = {"server": PROXY | {"port": 30132}, "agent": PROXY}
            hub.patch(TENANT, "default/far", {"spec": {"addons": {"konnectivity": addon}}})
            hangar("start", "far")
            eventually(lambda: reaches_the_pod(far))

            # New replicas, so that the agents must dial again, and now through the gateways.
            hangar("scale", "far", "--sleep-after=4s")
            eventually(lambda: ROUTE_LABEL in hub.get(SERVICE, "default/far")["spec"]["selector"])
            hangar("restart", "far")
            eventually(lambda: reaches_the_pod(far))
    far.kubectl("delete", "nodes", "--all")
    hangar.until("far", "Asleep")
    own = Route(hangar, "far")  # Unlike kubectl, it does not give up on a handshake after 10 s.
    assert own.who(login=own.access) == "kubernetes-admin"
