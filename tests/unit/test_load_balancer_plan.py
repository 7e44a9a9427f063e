import pytest

from hangar._features.load_balancer.plan import GIVEN_ANNOTATION, assign, node_for
from hangar._kube.models import EndpointSlice, Service
from hangar._local_cluster import Subnet

SUBNET = Subnet("10.213.0.0/24")


def service(name, has=None, *, ours=True, **spec):
    metadata = {"creationTimestamp": "2027-01-01T00:00:00Z"}
    metadata |= {"annotations": {GIVEN_ANNOTATION: has}} if has and ours else {}
    status = {"loadBalancer": {"ingress": [{"ip": has}] if has else []}}
    spec = {"type": "LoadBalancer"} | spec
    return Service.parse(Service.KIND.new(f"default/{name}", metadata, spec=spec, status=status))


def addresses(*services):
    return {one.service.name: one.addresses for one in assign(services, SUBNET)}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (service("b", "10.213.0.128"), {"a": ["10.213.0.129"], "b": ["10.213.0.128"]}),
        (service("b", "10.213.9.128"), {"a": ["10.213.0.128"], "b": ["10.213.0.129"]}),
        (service("b", "10.213.0.128", ours=False), {"a": ["10.213.0.129"], "b": ["10.213.0.128"]}),
        (service("b", "10.213.0.50", ours=False), {"a": ["10.213.0.128"]}),
        (service("b", "10.213.0.128", loadBalancerClass="metallb"), {"a": ["10.213.0.129"]}),
        (service("b", loadBalancerClass="metallb"), {"a": ["10.213.0.128"]}),
        (service("b", type="NodePort"), {"a": ["10.213.0.128"]}),
        (
            service("b", "10.213.0.200", loadBalancerIP="10.213.0.128"),
            {"a": ["10.213.0.129"], "b": ["10.213.0.128"]},
        ),
        (service("b", loadBalancerIP="10.213.0.2"), {"a": ["10.213.0.128"], "b": []}),
        (
            service("b", ipFamilies=["IPv6", "IPv4"]),
            {"a": ["10.213.0.128"], "b": ["fd68:6172:ad5::81", "10.213.0.129"]},
        ),
    ],
)
def test_a_new_service_beside_another(other, expected):
    assert addresses(service("a"), other) == expected


def test_no_address_is_given_twice_and_the_rest_are_told_why():
    assigned = assign([service(f"s{number}", "10.213.0.130") for number in range(130)], SUBNET)
    given = [address for one in assigned for address in one.addresses]
    assert len(given) == len(set(given)) == 127 and "10.213.0.255" not in given
    assert ["is taken" in one.objection for one in assigned if not one.addresses] == [True] * 3


def test_local_traffic_goes_to_a_node_with_a_ready_pod():
    endpoints = [
        {"nodeName": node, "conditions": {"ready": node == "third"}}
        for node in ("second", "third")
    ]
    labelled = {"labels": {"kubernetes.io/service-name": "a"}}
    slices = [
        EndpointSlice.parse(EndpointSlice.KIND.new("default/a-1", labelled, endpoints=endpoints))
    ]
    nodes, local = ["first", "second", "third"], {"externalTrafficPolicy": "Local"}
    assert node_for(service("a", **local), slices, nodes) == "third"
    assert node_for(service("a"), slices, nodes) == node_for(service("b", **local), slices, nodes)
