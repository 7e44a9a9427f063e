"""What spec.controlPlane.deployment asks of a tenant's pods."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hangar._api import names
from hangar._api.control_plane import ROLLING_UPDATE, DeploymentSettings, Probes
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import kine, konnectivity
from hangar._features.tenant.plan.service import owned_metadata, with_additions
from hangar._kube.objects import Object, pruned
from hangar._support import flags
from hangar._workload import Component, File, OnCluster

# In the order of Kamaji's pods, each with its name in the spec.
_SECTIONS = {
    "kube-apiserver": "api_server",
    "kube-scheduler": "scheduler",
    "kube-controller-manager": "controller_manager",
}
_PASSED_ON = (
    *("serviceAccountName", "automountServiceAccountToken", "runtimeClassName"),
    *("nodeSelector", "tolerations", "affinity"),
)
_USER = 65532
# A quick look while it starts, and patience afterwards: busy is more common than frozen.
_TIMINGS = {
    "startup": {"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 600},
    "readiness": {"periodSeconds": 2, "timeoutSeconds": 5, "failureThreshold": 3},
    "liveness": {"periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 9},
}
_KAMAJIS_TIMING = {"periodSeconds": 10, "timeoutSeconds": 1, "failureThreshold": 3}


class Sidecars(NamedTuple):
    """What a feature runs beside the API server."""

    components: tuple[Component, ...] = ()
    containers: Mapping[str, Object] = {}
    files: tuple[File, ...] = ()
    flags: Mapping[str, str] = {}
    """For the API server."""
    clients: tuple[Component, ...] = ()
    """Unlike `components`, they need the API server, and it does not need them."""
    defaults: Mapping[str, Mapping[str, str]] = {}
    """By component, the flags that extraArgs may replace."""

    def plus(self, other: "Sidecars") -> "Sidecars":
        return Sidecars(
            self.components + other.components,
            {**self.containers, **other.containers},
            self.files + other.files,
            {**self.flags, **other.flags},
            self.clients + other.clients,
            {**self.defaults, **other.defaults},
        )


NO_SIDECARS = Sidecars()


def _restricted(pod_context: Object) -> Object:
    """On our containers and not the pod, whose other containers may need to be root."""
    context = {
        "allowPrivilegeEscalation": False,
        # Upstream's API server has this as a file capability, and does not start without it.
        "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
        "runAsUser": _USER,
        "runAsGroup": _USER,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    if pod_context.get("runAsUser") != 0:
        context["runAsNonRoot"] = True
    return {name: value for name, value in context.items() if name not in pod_context}


def _probes(asked: Probes, component: Component) -> Object:
    section = _SECTIONS.get(component.name)
    layers = [asked.to_dict(), getattr(asked, section).to_dict()] if section else [{}, {}]
    # A kubelet has no certificate to show.
    closed = "false" in flags.items(component.args, "anonymous-auth")
    probes = {}
    for kind, timing in _TIMINGS.items():
        check = getattr(component, kind) or component.liveness
        assert check
        given = layers[0].get(kind, {}) | layers[1].get(kind, {})
        port = {"port": next(port.number for port in component.ports if port.name == check.port)}
        request = port | {"path": check.path, "scheme": "HTTPS" if check.ca else "HTTP"}
        action = {"tcpSocket": port} if closed else {"httpGet": request}
        # Who sets only some of the numbers has Kamaji's in mind for the rest.
        probes[f"{kind}Probe"] = action | (_KAMAJIS_TIMING | given if given else timing)
    return probes


def _beside_api_server(asked: DeploymentSettings) -> Object:
    return {
        # Only its own user can open its socket.
        "securityContext": asked.container_security_contexts.api_server,
        # It outlasts the API server.
        "lifecycle": {"preStop": {"sleep": {"seconds": 8}}},
    }


def _container(
    tenant: TenantConfig, component: Component, kine_image: str, sidecars: Sidecars
) -> Object:
    asked = tenant.resource.deployment
    if section := _SECTIONS.get(component.name):
        registry = asked.registry_settings
        image = getattr(registry, f"{section}_image")
        own = {
            "image": f"{registry.registry}/{image}:v{tenant.version}{registry.tag_suffix}",
            "command": [component.name],
            "resources": getattr(asked.resources, section),
            "securityContext": getattr(asked.container_security_contexts, section),
            "volumeMounts": getattr(asked.additional_volume_mounts, section),
        }
    elif component.name == kine.NAME:
        given = next((c for c in asked.additional_containers if c.get("name") == kine.NAME), {})
        own = {"image": given.get("image") or kine_image, "resources": asked.resources.kine}
        own |= _beside_api_server(asked)
    elif component.name in sidecars.containers:
        own = sidecars.containers[component.name] | _beside_api_server(asked)
    else:
        own = konnectivity.server_container(tenant)
    defaults = {"securityContext": _restricted(asked.pod_security_context)}
    probes = _probes(asked.probes, component) if component.readiness else {}
    return defaults | pruned(own) | probes


def _pod(asked: DeploymentSettings, selector: dict[str, str], lowest_port: int) -> Object:
    given = asked.to_dict()
    context = asked.pod_security_context
    if lowest_port < 1024 and "sysctls" not in context:
        opened = {"name": "net.ipv4.ip_unprivileged_port_start", "value": str(lowest_port)}
        context = context | {"sysctls": [opened]}
    spread = [
        {"labelSelector": {"matchLabels": selector}} | constraint
        for constraint in asked.topology_spread_constraints
    ]
    # One named kine only changes kine's image.
    others = [c for c in asked.additional_containers if c.get("name") != "kine"]
    return pruned(
        {name: given.get(name) for name in _PASSED_ON}
        | {
            "securityContext": context,
            "topologySpreadConstraints": spread,
            "initContainers": asked.additional_init_containers,
            "containers": others,
            "volumes": asked.additional_volumes,
        }
    )


def _strategy(asked: Object) -> Object:
    """Cluster API sends an empty one, which gets no default from the CRD."""
    if asked.get("type") == "Recreate":
        return {"type": "Recreate"}
    return ROLLING_UPDATE | pruned(asked)


def plan_pods(
    tenant: TenantConfig, components: Sequence[Component], kine_image: str, sidecars: Sidecars
) -> OnCluster:
    asked, selector = tenant.spec.control_plane.deployment, {names.NAME_LABEL: tenant.name}
    by_name = dict.fromkeys(_SECTIONS) | {component.name: component for component in components}
    pod_labels = selector | {names.COMPONENT_LABEL: "deployment"}
    return OnCluster(
        metadata=owned_metadata(tenant, "deployment", asked.additional_metadata),
        selector=selector,
        strategy=_strategy(asked.strategy),
        pod_metadata=with_additions({"labels": pod_labels}, asked.pod_additional_metadata),
        pod=_pod(asked, selector, min(p.number for c in components for p in c.ports)),
        containers={
            name: _container(tenant, c, kine_image, sidecars) for name, c in by_name.items() if c
        },
    )
