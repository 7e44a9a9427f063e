"""What a control plane's pods may reach. Its administrator can have its API server call any
address, through a webhook, an APIService or a Node."""

from collections.abc import Iterable

from hangar._api import names
from hangar._kube import objects
from hangar._kube.models import Service
from hangar._kube.objects import Object
from hangar._support.address import Address
from hangar._workload import OnCluster

_LINK_LOCAL = "169.254.0.0/16"
_PRIVATE = "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"
_NOT_CONTROL_PLANES = {"matchExpressions": [{"key": names.NAME_LABEL, "operator": "DoesNotExist"}]}
_ANY_HOST = [
    {"ipBlock": {"cidr": "0.0.0.0/0", "except": [_LINK_LOCAL]}},
    {"ipBlock": {"cidr": "::/0", "except": ["fe80::/10", "fd00:ec2::/32"]}},
    # Some network plugins match no pod by its address.
    {"namespaceSelector": {}, "podSelector": _NOT_CONTROL_PLANES},
]
_ALWAYS: list[Object] = [
    # At any address, as a node's DNS cache has a link-local one.
    {"ports": [{"protocol": protocol, "port": 53} for protocol in ("UDP", "TCP")]},
    # OIDC issuers, and webhooks outside any cluster.
    {
        "to": [{"ipBlock": {"cidr": "0.0.0.0/0", "except": [_LINK_LOCAL, *_PRIVATE]}}],
        "ports": [{"protocol": "TCP", "port": 443}],
    },
]


def service_named_by(host: str, namespace: str) -> str | None:
    """The key of the Service that it could stand for, to a pod in that namespace."""
    labels = host.rstrip(".").split(".")
    labels = labels[: labels.index("svc")] if "svc" in labels[2:4] else labels
    if not host or ":" in host or len(labels) > 3:
        return None
    return f"{labels[-1]}/{labels[-2]}" if len(labels) > 1 else f"{namespace}/{labels[0]}"


def rule_for(destination: Address, service: Service | None) -> Object:
    """A Service's own pods, or else that port: the address behind a name can change."""
    if not (service and (selector := service.spec.selector)):
        return {"to": _ANY_HOST, "ports": [{"protocol": "TCP", "port": destination.port}]}
    listed = service.spec.ports if service.spec.cluster_ip != "None" else []
    port = next((p.target_port for p in listed if p.port == destination.port), destination.port)
    namespace = {"kubernetes.io/metadata.name": service.namespace}
    pods = {
        "namespaceSelector": {"matchLabels": namespace},
        "podSelector": {"matchLabels": selector},
    }
    return {"to": [pods], "ports": [{"protocol": "TCP", "port": port}]}


def plan_policy(key: str, pods: OnCluster, rules: Iterable[Object]) -> Object:
    egress = list(_ALWAYS)
    for rule in rules:
        egress += [] if rule in egress else [rule]
    spec = {
        "podSelector": {"matchLabels": pods.selector},
        "policyTypes": ["Egress"],
        "egress": egress,
    }
    return objects.NETWORK_POLICY.new(names.network_policy_of(key), pods.metadata, spec=spec)
