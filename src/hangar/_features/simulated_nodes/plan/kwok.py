"""kwok, which runs beside each API server."""

from hangar._binaries.catalog import KWOK
from hangar._features.simulated_nodes.plan.nodes import pod_ranges
from hangar._features.simulated_nodes.resource import SIMULATED_LABEL
from hangar._features.tenant.config import TenantConfig
from hangar._features.tenant.plan import control_plane
from hangar._features.tenant.plan.pods import Sidecars
from hangar._support import flags
from hangar._workload import BIND_ADDRESS, Component, File, Port, Probe, Tool, file_at, port_of

NAME = "kwok"

# Kubernetes' own limits are made for nodes that take seconds to start a pod.
_UNTHROTTLED = {"kube-api-qps": "5000", "kube-api-burst": "10000"}
# kwok renews one Lease at a time, and falls behind while thousands of pods start.
_PATIENT = {"node-monitor-grace-period": "10m"}


def heartbeat_seconds(tenant: TenantConfig) -> int:
    return 20 if tenant.local_nodes else 60


def plan_sidecars(tenant: TenantConfig, config: File) -> Sidecars:
    settings = {
        "kubeconfig": file_at("kwok.conf"),
        "master": control_plane.OWN_API_SERVER,
        "config": file_at(config.name),
        "manage-nodes-with-label-selector": f"{SIMULATED_LABEL}=true",
        "node-lease-duration-seconds": "0",
        "cidr": pod_ranges(tenant)[0],
        "server-address": f"{BIND_ADDRESS}:{port_of(NAME)}",
        "v": "WARN",
    }
    kwok = Component(
        NAME,
        flags.render(settings),
        Tool(NAME, KWOK.default_version),
        env={"KWOK_WORKDIR": "/nonexistent"},  # Or it would read the user's ~/.kwok too.
        ports=(Port(NAME, 10247),),
        readiness=Probe(NAME, "/healthz"),
        liveness=Probe(NAME, "/healthz"),
        after=control_plane.API_SERVER,
    )
    registry = tenant.resource.deployment.registry_settings.registry
    return Sidecars(
        containers={NAME: {"image": f"{registry}/kwok/kwok:v{KWOK.default_version}"}},
        files=(config,),
        clients=(kwok,),
        defaults={
            control_plane.CONTROLLER_MANAGER: _UNTHROTTLED
            | ({} if tenant.local_nodes else _PATIENT),
            control_plane.SCHEDULER: _UNTHROTTLED,
        },
    )
