"""The rules for each node, against a plain reading of the NetworkPolicy specification."""

import itertools
import random
from ipaddress import ip_address, ip_network

import pytest

from hangar._features.network_policy.plan import plan_policies
from hangar._kube.models import NetworkPolicy, Pod
from hangar._kube.selectors import selects
from hangar._local_cluster import Policies, Sandbox

NAMESPACES = {"x": {"team": "a"}, "y": {"team": "b"}, "z": {}}
NODES = {"one": (), "two": ()}
OUTSIDE = "192.0.2.7"


def pod(key, address, node="one", labels=None, http=80, **status):
    ports = [{"name": "http", "containerPort": http, "protocol": "TCP"}]
    spec = {"nodeName": node, "containers": [{"ports": ports}]}
    status |= {"podIPs": [{"ip": address}] if address else []}
    return Pod.KIND.new(key, {"uid": key, "labels": labels or {}}, spec=spec, status=status)


def policy(key, **spec):
    return NetworkPolicy.KIND.new(key, spec={"podSelector": {}, "policyTypes": ["Ingress"]} | spec)


def plan(policies, pods, sandboxes=NODES):
    parsed = map(NetworkPolicy.parse, policies), map(Pod.parse, pods)
    return plan_policies(*parsed, NAMESPACES, sandboxes)


def passes(planned, source, target, protocol, port):
    def lets(isolation, own, other):
        return own not in isolation.pods or any(
            own in rule.pods
            and any(ip_address(other) in ip_network(peer) for peer in rule.peers)
            and rule.protocol in ("", protocol)
            and rule.ports[0] <= port <= rule.ports[1]
            for rule in isolation.allowed
        )

    return all(
        lets(node.egress, source, target) and lets(node.ingress, target, source)
        for node in planned.nodes.values()
    )


def is_allowed(policies, pods, source, target, protocol, port):
    at = {one["status"]["podIPs"][0]["ip"]: one for one in pods}

    def is_peer(peer, home, address):
        if block := peer.get("ipBlock"):
            inside = [
                ip_address(address) in ip_network(n) for n in (block["cidr"], *block["except"])
            ]
            return inside[0] and not any(inside[1:])
        if address not in at:
            return False
        namespace, labels = (at[address]["metadata"][field] for field in ("namespace", "labels"))
        if "namespaceSelector" in peer:
            is_there = selects(peer["namespaceSelector"], NAMESPACES[namespace])
        else:
            is_there = namespace == home
        return is_there and selects(peer.get("podSelector"), labels)

    def is_port(rule):
        if rule["protocol"] != protocol or "port" not in rule:
            return rule["protocol"] == protocol
        if rule["port"] == "http":
            named = target in at and at[target]["spec"]["containers"][0]["ports"][0]
            return named and (named["protocol"], named["containerPort"]) == (protocol, port)
        return rule["port"] <= port <= rule.get("endPort", rule["port"])

    def lets(direction, peers, own, other):
        metadata = at.get(own, {}).get("metadata", {})
        applying = [
            one["spec"]
            for one in policies
            if one["metadata"]["namespace"] == metadata.get("namespace")
            and direction in one["spec"]["policyTypes"]
            and selects(one["spec"]["podSelector"], metadata["labels"])
        ]
        return not applying or any(
            (not rule[peers] or any(is_peer(p, metadata["namespace"], other) for p in rule[peers]))
            and (not rule["ports"] or any(map(is_port, rule["ports"])))
            for spec in applying
            for rule in spec[direction.lower()]
        )

    return lets("Egress", "to", source, target) and lets("Ingress", "from", target, source)


def random_policy(chance, number):
    def some(make, most=2):
        return [make() for _ in range(chance.randint(0, most))]

    def selector(key):
        absent = {"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]}
        return chance.choice([{}, absent, *({"matchLabels": {key: value}} for value in "ab")])

    def peer():
        holes = chance.sample(["10.0.0.0/30", "10.0.0.2/31", "10.0.1.0/24"], chance.randint(0, 3))
        block = {"cidr": chance.choice(["0.0.0.0/0", "10.0.0.0/16"]), "except": holes}
        pods, namespaces = (
            {"podSelector": selector("app")},
            {"namespaceSelector": selector("team")},
        )
        return chance.choice([{"ipBlock": block}, pods, namespaces, pods | namespaces])

    def port():
        which = chance.choice([{}, {"port": 80}, {"port": "http"}, {"port": 81, "endPort": 90}])
        return {"protocol": chance.choice(["TCP", "TCP", "UDP"]), **which}

    return policy(
        f"{chance.choice('xyz')}/p{number}",
        podSelector=selector("app"),
        policyTypes=chance.choice([["Ingress"], ["Egress"], ["Ingress", "Egress"]]),
        ingress=some(lambda: {"from": some(peer), "ports": some(port)}),
        egress=some(lambda: {"to": some(peer), "ports": some(port)}),
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_connection_passes_exactly_if_the_policies_allow_it(seed):
    chance = random.Random(seed)
    addresses = [f"10.0.{number % 2}.{number}" for number in range(6)]
    pods = [
        pod(
            f"{chance.choice('xyz')}/{number}",
            address,
            list(NODES)[number % 2],
            chance.choice([{}, {"app": "a"}, {"app": "b"}]),
            http=chance.choice([80, 81]),
        )
        for number, address in enumerate(addresses)
    ]
    policies = [random_policy(chance, number) for number in range(chance.randint(1, 5))]
    planned = plan(policies, pods)
    for ends in itertools.permutations([*addresses, OUTSIDE], 2):
        for way in (("TCP", 80), ("TCP", 81), ("TCP", 91), ("UDP", 80)):
            assert passes(planned, *ends, *way) == bool(is_allowed(policies, pods, *ends, *way))


def test_without_policies_there_are_no_rules():
    assert plan([], [pod("x/a", "10.0.0.1")]) == Policies()


def test_a_sandbox_is_isolated_before_its_pod_shows_an_address():
    new = {"one": [Sandbox("s", "x/a", ("10.0.0.1",))]}
    planned = plan([policy("x/deny")], [pod("x/a", None)], new)
    assert (planned.sandboxes, planned.nodes["one"].ingress.pods) == (("s",), ("10.0.0.1",))


def test_a_sandbox_whose_pod_is_unknown_waits_and_has_no_connections():
    planned = plan([policy("x/deny")], [], {"one": [Sandbox("s", "y/a", ("10.0.0.1",))]})
    assert not planned.sandboxes and not passes(planned, "10.0.0.1", OUTSIDE, "TCP", 80)


@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
def test_an_address_does_not_keep_the_rights_of_its_former_pod(phase):
    trusted = [{"from": [{"podSelector": {"matchLabels": {"app": "a"}}}]}]
    pods = [
        pod("x/server", "10.0.0.1"),
        pod("x/former", "10.0.0.2", labels={"app": "a"}, phase=phase),
        pod("y/other", None),
    ]
    sandboxes = {"one": [Sandbox("s", "y/other", ("10.0.0.2",))] * (phase == "Running")}
    planned = plan([policy("x/p", ingress=trusted)], pods, sandboxes)
    assert not passes(planned, "10.0.0.2", "10.0.0.1", "TCP", 80)


def test_a_range_that_is_ambiguous_allows_nothing():
    rule = {"from": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": ["010.0.0.0/8"]}}]}
    planned = plan([policy("x/p", ingress=[rule])], [pod("x/a", "10.0.0.1")])
    assert not passes(planned, OUTSIDE, "10.0.0.1", "TCP", 80)
