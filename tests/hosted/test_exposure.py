"""The ways to a tenant. A load balancer with only a name is the tests' own doing."""

import shutil

import pytest

from hangar._kube import objects
from hangar._kube.merge import merged
from hangar._kube.objects import SERVICE, dig

from harness import eventually, sandbox, tenant_manifest
from harness.cluster import Cluster
from harness.hosting import PROXY
from harness.names import TENANT

ROUTES = objects.TLS_ROUTE._replace(api_version="gateway.networking.k8s.io/v1alpha2")


def manifest(name, replicas=1, control_plane=None, **spec):
    return merged(
        tenant_manifest(name, replicas, **spec), {"spec": {"controlPlane": control_plane or {}}}
    )


def answers(hangar, name, *flags):
    return (
        eventually(lambda: Cluster(hangar, name).attempt("get", "--raw=/readyz", *flags).stdout)
        == "ok"
    )


def test_a_node_port(host):
    profile = {"address": host.subnet.address(1), "port": 30443}
    ports = [{"name": "more", "port": 1, "targetPort": 10259}]
    service = {"serviceType": "NodePort", "additionalPorts": ports}
    host.hangar.apply(manifest("t", 1, {"service": service}, networkProfile=profile))
    assert host.hangar.access("t").server == f"https://{host.subnet.address(1)}:30443"
    assert answers(host.hangar, "t")
    ports = host.hangar.hub.get(SERVICE, "default/t")["spec"]["ports"]
    assert [port["name"] for port in ports] == ["kube-apiserver", "more"]


def test_a_load_balancer_with_only_a_name(host):
    hangar, service = host.hangar, {"serviceType": "LoadBalancer"}
    profile = {"loadBalancerClass": "cloud.test/names"}
    hangar.put(manifest("t", 1, {"service": service}, networkProfile=profile), "NoAddress")
    assigned = {"loadBalancer": {"ingress": [{"hostname": sandbox.OUTSIDE_NAME}]}}
    hangar.hub.patch(SERVICE, "default/t", {"status": assigned}, part="/status")
    hangar.until("t", "Ready")
    status = hangar.tenant("t")["status"]
    assert status["controlPlaneEndpoint"] == f"{sandbox.OUTSIDE_NAME}:6443"
    assert objects.includes(status["kubernetesResources"]["service"], assigned)
    behind = f"--server=https://{hangar.hub.get(SERVICE, 'default/t')['spec']['clusterIP']}:6443"
    flags = behind, f"--tls-server-name={sandbox.OUTSIDE_NAME}"
    assert answers(hangar, "t", *flags)
    assert sandbox.OUTSIDE in Cluster(hangar, "t").kubectl("get", "endpointslices", *flags)


def test_a_load_balancer_with_an_address(host):
    hangar, service = (
        host.hangar,
        {"serviceType": "LoadBalancer", "allocateLoadBalancerNodePorts": False},
    )
    hangar.apply(manifest("t", 1, {"service": service}))
    address = host.cluster.load_balancer("default/t")
    assert hangar.access("t").server == f"https://{address}:6443" and answers(hangar, "t")


def test_an_external_ip_takes_the_administrators_leave(host):
    profile = {"address": "10.99.0.2", "allowAddressAsExternalIP": True}
    host.hangar.put(manifest("t", 0, networkProfile=profile), "AddressNotAllowed")
    assert not host.hangar.hub.get(SERVICE, "default/t")
    host.install(externalIPRanges="{10.99.0.0/24}")
    host.hangar.until("t", "Stopped")
    assert host.hangar.hub.get(SERVICE, "default/t")["spec"]["externalIPs"] == ["10.99.0.2"]


def test_ipv6_first_in_a_dual_stack(host):
    service = {"ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"]}
    ranges = {
        "serviceCidrs": ["fd00:1::/112", "10.1.0.0/16"],
        "podCidrs": ["fd00:2::/56", "10.2.0.0/16"],
    }
    host.hangar.apply(manifest("t", 1, {"service": service}, networkProfile=ranges))
    six, four = host.hangar.hub.get(SERVICE, "default/t")["spec"]["clusterIPs"]
    assert host.hangar.tenant("t")["status"]["controlPlaneEndpoint"] == f"[{six}]:6443"
    assert answers(host.hangar, "t") and answers(host.hangar, "t", f"--server=https://{four}:6443")
    assert six in Cluster(host.hangar, "t").kubectl("get", "endpointslices")


def test_commands_tunnel_to_a_cluster_ip(host, tmp_path):
    # With the hub's kubeconfig as the user's own, which has to stay aimed at the hub.
    user = host.as_user(shutil.copy(host.hangar.hub_kubeconfig, tmp_path))
    user.env["KUBECONFIG"] = user.env["HANGAR_HUB"]
    assert "has the context hangar-t" in user("create", "t").stderr
    host.route("delete")
    try:
        assert Cluster(host.hangar, "t").attempt("get", "--raw=/readyz").returncode
        assert "kube-system" in user("kubectl", "t", "--", "get", "namespaces").stdout
        assert "kubeadm join" in user("join-command", "t").stdout
    finally:
        host.route("add")


def test_an_ingress_comes_and_goes(host):
    hangar, ingress = host.hangar, {"hostname": "api.test:443", "ingressClassName": "passing"}
    hangar.apply(manifest("t", 1, {"ingress": ingress}))
    (rule,) = hangar.hub.get(objects.INGRESS, "default/t")["spec"]["rules"]
    assert rule["host"] == "api.test"
    assert rule["http"]["paths"][0]["backend"]["service"] == {
        "name": "t",
        "port": {"number": 6443},
    }
    assert "https://api.test:443" in hangar("kubeconfig", "t").stdout
    behind = f"--server=https://{hangar.tenant('t')['status']['controlPlaneEndpoint']}"
    assert answers(hangar, "t", behind, "--tls-server-name=api.test")
    hangar.apply(manifest("t", 0))
    assert not hangar.hub.get(objects.INGRESS, "default/t")
    assert "ingress" not in hangar.tenant("t")["status"]["kubernetesResources"]


@pytest.fixture
def route_kind():
    """Enough of Gateway API's CRD to store routes."""
    version = {"name": "v1alpha2", "served": True, "storage": True, "subresources": {"status": {}}}
    version["schema"] = {
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    }
    spec = {"group": "gateway.networking.k8s.io", "scope": "Namespaced", "versions": [version]}
    spec["names"] = {"kind": "TLSRoute", "plural": "tlsroutes"}
    metadata = {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}
    return objects.CRD.new("tlsroutes.gateway.networking.k8s.io", metadata, spec=spec)


def test_tls_routes_once_their_kind_is_installed(host, route_kind):
    hangar, gateway = host.hangar, {"hostname": "api.test", "parentRefs": [{"name": "edge"}]}
    addons = {"konnectivity": {"server": PROXY | {"port": 8132}}}
    hangar.put(manifest("t", 0, {"gateway": gateway}, addons=addons), "NoGatewayAPI")
    hangar.hub.apply(objects.CRD, route_kind)
    hangar.until("t", "Stopped")
    api, proxy = (
        hangar.hub.get(ROUTES, f"default/{name}")["spec"] for name in ("t", "t-konnectivity")
    )
    assert api == {
        "hostnames": ["api.test"],
        "parentRefs": [{"name": "edge"}],
        "rules": [{"backendRefs": [{"name": "t", "port": 6443}]}],
    }
    assert proxy["parentRefs"] == [{"name": "edge", "sectionName": "konnectivity-server"}]

    parents = [{"conditions": [{"type": "Accepted", "status": "True"}]}]
    hangar.hub.patch(ROUTES, "default/t", {"status": {"parents": parents}}, part="/status")
    (point,) = eventually(
        lambda: dig(hangar.tenant("t"), "status.kubernetesResources.gateway.accessPoints")
    )
    assert point["urls"] == ["https://api.test:6443"]
    hangar.hub.patch(TENANT, "default/t", {"spec": {"controlPlane": {"gateway": None}}})
    eventually(lambda: not hangar.hub.list(ROUTES)["items"])


@pytest.mark.tools("traefik", "gateway-api")
def test_a_real_ingress_and_a_real_gateway_lead_to_tenants(host):
    hangar, home = host.hangar, host.home
    hangar.hub.delete(objects.CRD, "tlsroutes.gateway.networking.k8s.io")
    eventually(lambda: not hangar.hub.get(objects.CRD, "tlsroutes.gateway.networking.k8s.io"))
    home("scale", "host", "--addon=ingress")
    address = host.cluster.load_balancer("kube-system/hangar-ingress")
    listener = {"name": "tls", "protocol": "TLS", "port": 443, "tls": {"mode": "Passthrough"}}
    gateways = objects.Kind("gateway.networking.k8s.io/v1", "Gateway", "gateways")
    spec = {"gatewayClassName": "traefik", "listeners": [listener]}
    hangar.hub.apply(gateways, gateways.new("default/edge", spec=spec))
    passing = {"annotations": {"nginx.ingress.kubernetes.io/ssl-passthrough": "true"}}
    ways = {
        "ingress": {"ingressClassName": "nginx", "additionalMetadata": passing},
        "gateway": {"parentRefs": [{"name": "edge"}]},
    }
    for way, settings in ways.items():
        name = f"{way}.{sandbox.OUTSIDE_NAME}"
        hangar.apply(manifest(way, 1, {way: settings | {"hostname": f"{name}:443"}}))
        flags = f"--server=https://{address}:443", f"--tls-server-name={name}"
        assert answers(hangar, way, *flags)
        assert "kubernetes-admin" in Cluster(hangar, way).kubectl("auth", "whoami", *flags)
    (point,) = eventually(
        lambda: dig(hangar.tenant("gateway"), "status.kubernetesResources.gateway.accessPoints")
    )
    assert point["urls"] == [f"https://gateway.{sandbox.OUTSIDE_NAME}:443"]
    home("scale", "host", "--addon=none")
