"""What spec.controlPlane.deployment asks of a tenant's pods."""

from collections.abc import Sequence

from msgspec.structs import replace
from pydantic.alias_generators import to_camel

from hangar._api import names
from hangar._api.control_plane import Deployment, Probes
from hangar._kube.objects import Object, dig, pruned
from hangar._plan import flags, kine, konnectivity
from hangar._plan.encryption.sidecars import Sidecars
from hangar._plan.front import with_additions
from hangar._plan.tenant import Tenant, owned_metadata
from hangar._workload import Component, OnCluster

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


def _probes(asked: Probes | None, component: Component) -> Object:
    settings = asked.model_dump(exclude_none=True) if asked and component.name in _SECTIONS else {}
    own = settings.get(_SECTIONS.get(component.name, ""), {})
    # A kubelet has no certificate to show.
    closed = "false" in flags.items(component.args, "anonymous-auth")
    probes = {}
    for kind, timing in _TIMINGS.items():
        check = getattr(component, kind) or component.liveness
        assert check
        given = settings.get(kind, {}) | own.get(kind, {})
        given = {to_camel(name): value for name, value in given.items()}
        port = {"port": next(port.number for port in component.ports if port.name == check.port)}
        request = port | {"path": check.path, "scheme": "HTTPS" if check.ca else "HTTP"}
        action = {"tcpSocket": port} if closed else {"httpGet": request}
        # Who sets only some of the numbers has Kamaji's in mind for the rest.
        probes[f"{kind}Probe"] = action | (_KAMAJIS_TIMING | given if given else timing)
    return probes


def _beside_api_server(asked: Deployment) -> Object:
    return {
        # Only its own user can open its socket.
        "securityContext": getattr(asked.container_security_contexts, "api_server", None),
        # It outlasts the API server.
        "lifecycle": {"preStop": {"sleep": {"seconds": 8}}},
    }


def _container(tenant: Tenant, component: Component, kine_image: str, plugins: Sidecars) -> Object:
    asked = tenant.spec.control_plane.deployment
    if section := _SECTIONS.get(component.name):
        registry = asked.registry_settings
        image = getattr(registry, f"{section}_image")
        own = {
            "image": f"{registry.registry}/{image}:v{tenant.version}{registry.tag_suffix or ''}",
            "command": [component.name],
            "resources": getattr(asked.resources, section, None),
            "securityContext": getattr(asked.container_security_contexts, section, None),
            "volumeMounts": getattr(asked.additional_volume_mounts, section, None),
        }
    elif component.name == kine.NAME:
        given = next(
            (c for c in asked.additional_containers or [] if c.get("name") == kine.NAME), {}
        )
        own = {
            "image": given.get("image") or kine_image,
            "resources": getattr(asked.resources, "kine", None),
        } | _beside_api_server(asked)
    elif component.name in plugins.containers:
        own = plugins.containers[component.name] | _beside_api_server(asked)
    else:
        own = konnectivity.server_container(tenant)
    defaults = {"securityContext": _restricted(asked.pod_security_context or {})}
    return (
        defaults | pruned(own) | (_probes(asked.probes, component) if component.readiness else {})
    )


def _pod(asked: Deployment, selector: dict[str, str], lowest_port: int) -> Object:
    given = asked.model_dump(by_alias=True)
    context = asked.pod_security_context or {}
    if lowest_port < 1024 and "sysctls" not in context:
        opened = {"name": "net.ipv4.ip_unprivileged_port_start", "value": str(lowest_port)}
        context = context | {"sysctls": [opened]}
    spread = [
        {"labelSelector": {"matchLabels": selector}} | constraint
        for constraint in asked.topology_spread_constraints or []
    ]
    # One named kine only changes kine's image.
    others = [c for c in asked.additional_containers or [] if dig(c, "name") != "kine"]
    return pruned(
        {name: given[name] for name in _PASSED_ON}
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
    return Deployment().strategy | pruned(asked)


def plan_pods(
    tenant: Tenant, components: Sequence[Component], kine_image: str, plugins: Sidecars
) -> OnCluster:
    asked, selector = tenant.spec.control_plane.deployment, {names.NAME_LABEL: tenant.name}
    by_name = dict.fromkeys(_SECTIONS) | {component.name: component for component in components}
    pod_labels = selector | {names.COMPONENT_LABEL: "deployment"}
    metadata = owned_metadata(tenant.resource, "deployment")
    return OnCluster(
        metadata=with_additions(metadata, asked.additional_metadata),
        selector=selector,
        strategy=_strategy(asked.strategy),
        pod_metadata=with_additions({"labels": pod_labels}, asked.pod_additional_metadata),
        pod=_pod(asked, selector, min(p.number for c in components for p in c.ports)),
        containers={
            name: _container(tenant, c, kine_image, plugins) for name, c in by_name.items() if c
        },
    )


def plan_trial_pod(tenant: Tenant, name: str, plugin: Sidecars) -> OnCluster:
    """Like the tenant's pods, under a name that its Service does not select."""
    pods, selector = plan_pods(tenant, plugin.components, "", plugin), {names.NAME_LABEL: name}
    # Rules that keep replicas apart could leave it no node.
    affinity = pruned({"nodeAffinity": dig(pods.pod, "affinity.nodeAffinity")})
    free = {"affinity": affinity, "topologySpreadConstraints": None}
    return replace(
        pods,
        selector=selector,
        metadata=pods.metadata | {"labels": pods.metadata["labels"] | selector},
        pod_metadata=pods.pod_metadata | {"labels": pods.pod_metadata["labels"] | selector},
        pod=pruned(pods.pod | free) | {"terminationGracePeriodSeconds": 2},
        containers={
            name: own | {"lifecycle": {"preStop": {"sleep": {"seconds": 1}}}}
            for name, own in pods.containers.items()
        },
    )
