import base64

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from msgspec.structs import replace

from hangar._api.tenant import PAUSE_ANNOTATION, Tenant
from hangar._features.nodes.resource import NodeSet
from hangar._features.retention.resource import RetainedTenant
from hangar._features.tenant.plan.addons import METRICS_API
from hangar._kube.models import Node
from hangar._kube.objects import (
    API_SERVICE,
    CERTIFICATE_SIGNING_REQUEST,
    NETWORK_POLICY,
    POD,
    SERVICE,
    dig,
)
from hangar._local_cluster import NodeStatus
from hangar._pki import keys
from hangar._pki.certificates import Identity


def test_nodes_follow_their_tenant_and_their_disks_last_as_long_as_its_data(world):
    world.create(NodeSet, "a", replicas=2)
    world.reaches(NodeSet, "a", "NoTenant")
    api = world.add_tenant("a")
    world.until(lambda: len(api.all(Node.KIND)) == 2)
    (cluster,) = world.host.planned.values()
    assert [node.name for node in cluster.nodes] == ["a-worker", "a-worker2"]
    assert list(world.runtime.starts.values()) == [1], "the control plane has awaited the subnet"

    world.delete(Tenant, "a")
    assert world.host.clusters and not (world.host.planned or world.all(NodeSet))
    world.delete(RetainedTenant, world.all(RetainedTenant)[0].name)
    assert not world.host.clusters


@pytest.fixture
def api(world):
    """Of a tenant whose one node has booted."""
    world.create(NodeSet, "a", replicas=1)
    api = world.add_tenant("a")
    world.until(lambda: api.all(Node.KIND))
    report(world)
    return api


def report(world):
    ((disks, cluster),) = world.host.clusters.items()
    revision = world.host.planned[disks].nodes[0].boot.revision
    nodes = {"a-worker": NodeStatus("boot", revision, joined=True)}
    world.host.clusters[disks] = replace(cluster, nodes=nodes)
    for listener in world.host.listeners:
        world.loop.call_soon(listener, cluster.owner)


def test_a_load_balancer_is_routed_for_as_long_as_it_exists(world, api):
    api.create(SERVICE, SERVICE.new("default/web", spec={"type": "LoadBalancer"}))
    ingress = world.until(lambda: dig(api.get(SERVICE, "default/web"), "status.loadBalancer"))
    assert ingress == {"ingress": [{"ip": "10.213.0.128"}]}
    assert world.host.load_balancers == {"10.213.0.128": 1}
    world.change(NodeSet, "a", network={"loadBalancer": False})
    world.until(lambda: not dig(api.get(SERVICE, "default/web"), "status.loadBalancer.ingress"))
    world.change(NodeSet, "a", network=None)
    world.until(lambda: world.host.load_balancers)
    api.delete(SERVICE, "default/web")
    world.until(lambda: not world.host.load_balancers)


def test_pods_are_watched_only_while_there_is_a_policy(world, api):
    spec, status = {"nodeName": "a-worker"}, {"podIPs": [{"ip": "10.244.0.2"}]}
    api.create(POD, POD.new("default/web", spec=spec, status=status))
    world.until(lambda: world.host.policies)
    assert not api.is_watched(POD)
    api.create(
        NETWORK_POLICY, NETWORK_POLICY.new("default/deny", spec={"policyTypes": ["Ingress"]})
    )
    world.until(lambda: world.host.policies.namespaces)
    assert world.host.policies.nodes["a-worker"].ingress.pods == ("10.244.0.2",)
    api.delete(NETWORK_POLICY, "default/deny")
    world.until(lambda: not (world.host.policies.namespaces or api.is_watched(POD)))


def test_the_metrics_api_lasts_as_long_as_nodes_answer_for_it_and_yields_to_another(world, api):
    world.until(lambda: api.get(API_SERVICE, METRICS_API))
    world.change(NodeSet, "a", addons={"metricsServer": "Never"})
    world.until(lambda: not api.get(API_SERVICE, METRICS_API))
    world.change(NodeSet, "a", addons=None)
    world.until(lambda: api.get(API_SERVICE, METRICS_API))
    api.patch(API_SERVICE, METRICS_API, {"spec": {"service": {"name": "metrics-server"}}})
    world.wait(200)
    world.delete(NodeSet, "a")
    world.until(lambda: not api.get(SERVICE, "kube-system/hangar-metrics"))
    assert api.get(API_SERVICE, METRICS_API)["spec"]["service"]["name"] == "metrics-server"


@pytest.mark.parametrize(
    ("user", "host", "is_approved"),
    [
        ("system:node:a-worker", "10.213.0.2", True),
        ("system:node:a-worker", "10.213.0.1", False),
        ("system:node:a-worker", "kubernetes.default.svc", False),
        ("system:node:joined", "10.213.0.2", False),
        ("somebody", "10.213.0.2", False),
    ],
)
def test_a_kubelet_gets_a_certificate_only_for_its_own_names(world, api, user, host, is_approved):
    asked = Identity("system:node:a-worker", ("system:nodes",), frozenset({"a-worker", host}))
    request = (
        x509.CertificateSigningRequestBuilder()
        .subject_name(asked.subject)
        .add_extension(x509.SubjectAlternativeName(asked.alternative_names), False)
        .sign(keys.generate(), hashes.SHA256())
    )
    encoded = base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
    spec = {"request": encoded, "signerName": "kubernetes.io/kubelet-serving", "username": user}
    api.create(CERTIFICATE_SIGNING_REQUEST, CERTIFICATE_SIGNING_REQUEST.new("r", spec=spec))
    world.wait(5)
    assert bool(dig(api.get(CERTIFICATE_SIGNING_REQUEST, "r"), "status.conditions")) == is_approved


def test_a_new_manager_enforces_policies_in_a_paused_tenant(world, api):
    world.until(lambda: world.get(NodeSet, "a").status.nodes[0].boot_id)
    with world.without_manager():
        world.annotate(Tenant, "a", {PAUSE_ANNOTATION: "true"})
        api.create(NETWORK_POLICY, NETWORK_POLICY.new("default/deny"))
    world.until(lambda: world.host.policies and world.host.policies.namespaces)
