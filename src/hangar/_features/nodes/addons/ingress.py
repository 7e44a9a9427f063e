"""Traefik, for Ingresses of its own class and of ingress-nginx's, and for Gateway API."""

from hangar._binaries.catalog import GATEWAY_API, TRAEFIK
from hangar._features.nodes.addons.pods import NAMESPACE, account, deployment, rule
from hangar._features.tenant.plan.addons import managed
from hangar._kube import objects
from hangar._kube.planned import Planned, binding, make
from hangar._support import flags
from hangar._workload import Tool

ADDON = "ingress"
TOOL = Tool("traefik", TRAEFIK.default_version)
CRDS = Tool("gateway-api", GATEWAY_API.default_version)
NAME = "hangar-ingress"
KEY = f"{NAMESPACE}/{NAME}"
FIRST_MINOR_WITH_GATEWAY_API = 31
"""Older API servers refuse the rules in its CRDs."""

_PORTS = {"web": 80, "websecure": 443}
_GATEWAYS = "gateway.networking.k8s.io"
_GATEWAY_KINDS = "gatewayclasses gateways httproutes grpcroutes tlsroutes backendtlspolicies"
_RULES = [
    rule("", "configmaps namespaces nodes pods secrets services"),
    rule("discovery.k8s.io", "endpointslices"),
    rule("networking.k8s.io", "ingressclasses ingresses"),
    rule("networking.k8s.io", "ingresses/status", "update"),
    rule(_GATEWAYS, f"{_GATEWAY_KINDS} referencegrants"),
    rule(_GATEWAYS, " ".join(f"{kind}/status" for kind in _GATEWAY_KINDS.split()), "update"),
]
_SETTINGS = {
    "global.checkNewVersion": "false",
    "global.sendAnonymousUsage": "false",
    "ping": "true",
    **{f"entryPoints.{name}.address": f":{port}" for name, port in _PORTS.items()},
    **{f"entryPoints.{name}.transport.lifeCycle.graceTimeOut": "2s" for name in _PORTS},
    # By default it would cut a watch or an upload after a minute.
    **{f"entryPoints.{name}.transport.respondingTimeouts.readTimeout": "0" for name in _PORTS},
    "entryPoints.websecure.http.tls": "true",
    "providers.providersThrottleDuration": "200ms",
    "providers.kubernetesIngress.ingressEndpoint.publishedService": KEY,
    "providers.kubernetesIngressNGINX.publishService": KEY,
}
_FOR_GATEWAY_API = {
    "providers.kubernetesGateway.statusAddress.service.name": NAME,
    "providers.kubernetesGateway.statusAddress.service.namespace": NAMESPACE,
}


def controller(has_gateway_api: bool) -> Planned:
    """It also has the first node's ports, to which a kind file maps those of this machine."""
    container = {
        "args": list(flags.render(_SETTINGS | (_FOR_GATEWAY_API if has_gateway_api else {}))),
        "ports": [
            {"name": name, "containerPort": port, "hostPort": port, "protocol": "TCP"}
            for name, port in _PORTS.items()
        ],
        "readinessProbe": {
            "httpGet": {"path": "/ping", "port": 8080},
            "periodSeconds": 1,
            "failureThreshold": 10,
        },
    }
    low_ports = {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]}
    service = {
        "type": "LoadBalancer",
        "selector": {"k8s-app": NAME},
        "ports": [{"name": name, "port": port} for name, port in _PORTS.items()],
    }
    default = {"annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}}
    return managed(
        [
            *make(objects.SERVICE_ACCOUNT, KEY),
            *make(objects.CLUSTER_ROLE, NAME, rules=_RULES),
            *binding(NAME, NAME, account(NAME)),
            *make(objects.SERVICE, KEY, spec=service),
            *make(
                objects.INGRESS_CLASS,
                "traefik",
                default,
                spec={"controller": "traefik.io/ingress-controller"},
            ),
            *make(objects.INGRESS_CLASS, "nginx", spec={"controller": "k8s.io/ingress-nginx"}),
            *make(
                objects.GATEWAY_CLASS,
                "traefik",
                spec={"controllerName": "traefik.io/gateway-controller"},
            )
            * has_gateway_api,
            *deployment(NAME, TOOL, container, securityContext=low_ports),
        ]
    )
