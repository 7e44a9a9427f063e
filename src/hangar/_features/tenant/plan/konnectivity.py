"""Konnectivity: a server beside each API server, and agents that dial it from the nodes."""

from hangar._api import names
from hangar._api.addons import AGENT_IMAGE, Konnectivity, KonnectivityAgent
from hangar._binaries.catalog import KONNECTIVITY, minor_of
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.credentials import KONNECTIVITY_USER
from hangar._kube import objects
from hangar._kube.objects import Object, pruned
from hangar._kube.planned import Planned, binding, make, user
from hangar._local_cluster import image_name
from hangar._support import flags
from hangar._support.digest import digest
from hangar._workload import (
    BIND_ADDRESS,
    Component,
    Exposure,
    Port,
    Probe,
    Tool,
    file_at,
    port_of,
)

SERVER = "konnectivity-server"
AGENT = "konnectivity-agent"
# Relative, as a socket's path may have only 107 bytes.
SOCKET = "konnectivity-server.socket"

_KEY = f"kube-system/{AGENT}"
_ADMIN, _HEALTH = Port("proxy-admin", 8133), Port("proxy-health", 8134)
_TOKENS = "/var/run/secrets/tokens"

OBJECTS = [
    (objects.SERVICE_ACCOUNT, _KEY),
    (objects.CLUSTER_ROLE_BINDING, KONNECTIVITY_USER),
    (objects.DAEMON_SET, _KEY),
    (objects.DEPLOYMENT, _KEY),
]


def _image(repository: str, version: str, kubernetes: str) -> str:
    return f"{repository}:{version or f'v0.{minor_of(kubernetes)}.0'}"


def server_flags(tenant: TenantConfig, asked: Konnectivity) -> flags.Merged:
    wiring = {
        "mode": "grpc",
        "uds-name": SOCKET,
        "server-port": "0",
        "agent-bind-address": BIND_ADDRESS,
        "agent-port": port_of(SERVER),
        "admin-port": port_of(_ADMIN.name),
        "health-bind-address": BIND_ADDRESS,
        "health-port": port_of(_HEALTH.name),
        "cluster-cert": file_at("apiserver.crt"),
        "cluster-key": file_at("apiserver.key"),
        "kubeconfig": file_at("konnectivity-server.conf"),
        "agent-namespace": "kube-system",
        "agent-service-account": AGENT,
        "authentication-audience": KONNECTIVITY_USER,
    }
    defaults = {"server-count": str(tenant.replicas), "delete-existing-uds-file": "true"}
    return flags.merge(wiring, defaults, asked.server.extra_args)


def server(asked: Konnectivity, args: tuple[str, ...]) -> Component:
    # Not /readyz: it waits for an agent, and agents reach only replicas that are ready.
    alive = Probe(_HEALTH.name, "/healthz")
    return Component(
        name=SERVER,
        tool=Tool(SERVER, KONNECTIVITY.default_version),
        args=args,
        ports=(Port(SERVER, asked.server.port), _ADMIN, _HEALTH),
        readiness=alive,
        liveness=alive,
    )


def server_container(tenant: TenantConfig) -> Object:
    assert tenant.spec.addons.konnectivity
    asked = tenant.spec.addons.konnectivity.server
    return {
        "image": _image(asked.image, asked.version, tenant.version),
        "resources": asked.resources,
        "securityContext": asked.security_context,
    }


def is_built_here(tenant: TenantConfig) -> bool:
    asked = tenant.spec.addons.konnectivity
    usual = asked and (asked.agent.image, asked.agent.version) == (AGENT_IMAGE, "")
    return bool(tenant.local_nodes and usual)


def _agent_container(tenant: TenantConfig, asked: KonnectivityAgent, exposure: Exposure) -> Object:
    through_gateway = tenant.spec.control_plane.gateway and exposure.routed
    host = (through_gateway or tenant.for_nodes(tenant.unrouted(exposure))).host
    defaults = {
        "proxy-server-host": host,
        "proxy-server-port": str(exposure.side_ports[SERVER]),
        "ca-cert": "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
        "service-account-token-path": f"{_TOKENS}/{AGENT}-token",
        "admin-server-port": str(_ADMIN.number),
        "health-server-port": str(_HEALTH.number),
    }
    args = flags.merge({}, defaults, asked.extra_args).args
    own = image_name(AGENT, KONNECTIVITY.default_version)
    upstream = _image(asked.image, asked.version, tenant.settled_version)
    port = "".join(flags.items(args, "health-server-port")[-1:])
    check = {"path": "/healthz", "port": int(port)} if port.isdecimal() else None
    probes = {"livenessProbe": {"httpGet": check, "failureThreshold": 6}} if check else {}
    return probes | {
        "name": AGENT,
        "image": own if is_built_here(tenant) else upstream,
        "imagePullPolicy": "IfNotPresent",
        "args": [argument.replace("$", "$$") for argument in args],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsUser": 65532,
        },
        "volumeMounts": [{"name": f"{AGENT}-token", "mountPath": _TOKENS}],
    }


def plan_agents(tenant: TenantConfig, exposure: Exposure) -> Planned:
    if not tenant.spec.addons.konnectivity:
        return []
    asked, labels = tenant.spec.addons.konnectivity.agent, {"k8s-app": AGENT}
    token = {"path": f"{AGENT}-token", "audience": KONNECTIVITY_USER, "expirationSeconds": 3600}
    pod = {
        "serviceAccountName": AGENT,
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": asked.tolerations,
        "hostNetwork": asked.host_network or None,
        "containers": [_agent_container(tenant, asked, exposure)],
        "volumes": [
            {"name": f"{AGENT}-token", "projected": {"sources": [{"serviceAccountToken": token}]}}
        ],
    }
    # So that a setting that is taken away makes a difference.
    metadata = {"labels": labels, "annotations": {f"{names.HANGAR}/configuration": digest(pod)}}
    spec = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": metadata, "spec": pruned(pod)},
        "replicas": asked.replicas or None,
    }
    kind = objects.DAEMON_SET if asked.mode == "DaemonSet" else objects.DEPLOYMENT
    return [
        *make(objects.SERVICE_ACCOUNT, _KEY),
        *binding(KONNECTIVITY_USER, "system:auth-delegator", user(KONNECTIVITY_USER)),
        *make(kind, _KEY, {"labels": labels}, spec=pruned(spec)),
    ]
