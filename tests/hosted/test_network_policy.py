"""What the NetworkPolicy of a control plane allows, as it reads and as the nodes enforce it."""

from ipaddress import ip_address, ip_network

from hangar._kube.objects import ADMISSION_WEBHOOK, NETWORK_POLICY, POD, SERVICE, Kind, labels_of
from hangar._kube.selectors import selects
from hangar._kube.verbs import ApiError

from harness import eventually, tenant_manifest
from harness.hosting import SYSTEM


def allows(policy, port, ip, pod=None):
    def matches(peer):
        if block := peer.get("ipBlock"):
            within = [ip_address(ip) in ip_network(n) for n in (block["cidr"], *block["except"])]
            return within[0] and not any(within[1:])
        namespace = pod and {"kubernetes.io/metadata.name": pod["metadata"]["namespace"]}
        return bool(
            pod
            and selects(peer["namespaceSelector"], namespace)
            and selects(peer["podSelector"], labels_of(pod))
        )

    return any(
        "to" not in rule or any(map(matches, rule["to"]))
        for rule in policy["spec"]["egress"]
        if port in [one["port"] for one in rule["ports"]]
    )


def test_a_control_plane_may_reach_its_datastore_dns_and_nodes_and_no_neighbour(host):
    hangar, hub = host.hangar, host.hangar.hub
    hangar.apply(tenant_manifest("t", 1))
    policy = hub.get(NETWORK_POLICY, "default/t-egress")
    (own,), (etcd, *_) = (
        host.pods("t"),
        hub.list(POD, "storage", labelSelector="app=etcd")["items"],
    )
    manager = hub.get(POD, f"{SYSTEM}/{host.leader()}")
    assert policy["spec"]["policyTypes"] == ["Egress"]
    assert selects(policy["spec"]["podSelector"], labels_of(own))

    def reaches(pod, port):
        return allows(policy, port, pod["status"]["podIP"], pod)

    assert reaches(etcd, 2379) and allows(policy, 53, "10.96.0.10")
    assert allows(policy, 10250, "192.168.7.7") and allows(policy, 443, "198.51.100.7")
    assert not any(reaches(own, port) for port in (443, 6443, 10257))  # As another's would be.
    assert not any(reaches(manager, port) for port in (443, 8080, 8081, 8082))
    assert not any(allows(policy, port, "169.254.7.7") for port in (80, 443, 2379, 10250))
    assert not allows(policy, 443, hub.get(SERVICE, "default/kubernetes")["spec"]["clusterIP"])

    hub.delete(NETWORK_POLICY, "default/t-egress")
    eventually(lambda: hub.get(NETWORK_POLICY, "default/t-egress"))
    hangar("delete", "t")
    assert not hub.get(NETWORK_POLICY, "default/t-egress")


def test_a_tenants_webhook_gets_no_connection_to_a_neighbour_until_the_policy_allows_it(host):
    hangar = host.hangar
    hangar.apply(tenant_manifest("t", 1), tenant_manifest("neighbour", 1))
    (neighbour,), client = host.pods("neighbour"), hangar.client("t")
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": "probe.test.example",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 2,
        "clientConfig": {"url": f"https://{neighbour['status']['podIP']}:6443/"},
        "rules": [rule | {"resources": ["limitranges"]}],
    }
    client.create(ADMISSION_WEBHOOK, ADMISSION_WEBHOOK.new("probe", webhooks=[webhook]))
    limits = Kind("v1", "LimitRange", "limitranges")

    def refusal():
        try:
            client.put(limits, limits.new("default/probe"), dry_run=True)
        except ApiError as error:
            return str(error)

    assert "deadline exceeded" in eventually(refusal)
    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]}
    hangar.hub.apply(NETWORK_POLICY, NETWORK_POLICY.new("default/open", spec=spec))
    eventually(lambda: "x509" in refusal())
    hangar.hub.delete(NETWORK_POLICY, "default/open")
