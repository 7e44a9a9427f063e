"""A node for a tenant that runs on another hub, from a node helper that no manager speaks to."""

import uuid
from contextlib import contextmanager

import msgspec

from hangar._api.tenant import Tenant
from hangar._binaries import images
from hangar._binaries.cache import Cache
from hangar._features.nodes.plan import NodePlanner
from hangar._features.nodes.resource import NodeSetSpec
from hangar._features.tenant.config import TenantConfig
from hangar._helper import launch
from hangar._local_cluster import Subnet
from hangar._runtime import node_images
from hangar._support import sockets
from hangar._support.address import Address
from hangar._support.home import Home

from harness import eventually
from harness.cluster import Cluster


@contextmanager
def joined(hangar, name, directory, archives):
    """By the real `kubeadm join`, with what `hangar join-command` prints. Yields its address."""
    home, cache, identity = Home(directory), Cache.from_environment(), str(uuid.uuid4())
    home.manifest.touch()
    launch.ensure(home, may_ask=False)

    def call(method, **arguments):
        return sockets.call(home.helper_socket, method, id=identity, timeout=60, **arguments)[1]

    try:
        _, _, endpoint, _, token, _, ca_hash = hangar("join-command", name).stdout.split()
        host, _, port = endpoint.rpartition(":")
        reserved = call("reserve", owner=name, subnet=None, former=None, ranges=[])
        tenant, subnet = (
            TenantConfig.of(Tenant.parse(hangar.tenant(name))),
            Subnet(reserved[identity]["subnet"]),
        )
        planner = NodePlanner(tenant, NodeSetSpec(), subnet, Address(host, int(port)), ca_hash, {})
        programs = {tool: str(cache.path(tool, tenant.version)) for tool in ("kubelet", "kubeadm")}
        own = [str(path) for path in (images.build(cache, node_images.pause()), *archives)]

        def boot(pod_ranges):
            node = planner.node(1, programs, pod_ranges)
            node = msgspec.structs.replace(node, join_config=planner.join_config(1, token))
            wanted = planner.cluster([node], own, str(directory / "logs"))
            call("apply", wanted=msgspec.to_builtins(wanted))

        boot([])
        cluster = Cluster(hangar, name)
        boot(
            eventually(
                lambda: [
                    r for n in cluster.nodes().values() for r in n["spec"].get("podCIDRs", [])
                ]
            )
        )
        # Only for a NodeSet's nodes does the manager do this.
        serving = "--field-selector=spec.signerName=kubernetes.io/kubelet-serving"
        requests = eventually(lambda: cluster.kubectl("get", "csr", serving, "-oname").split())
        cluster.kubectl("certificate", "approve", *requests)
        yield subnet.address(1)
    finally:
        launch.shut_down(home, purge=True)
