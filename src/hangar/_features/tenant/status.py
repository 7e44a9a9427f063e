"""Filling in Kamaji's fields of a tenant's status."""

import hashlib
from collections.abc import Mapping
from typing import Any, Final, TypeVar, cast

from msgspec.structs import replace

from hangar._api import names
from hangar._api.tenant import FULLY_APPLIED, STOPPED, Tenant
from hangar._api.tenant_status import (
    AccessPoint,
    AddonStatus,
    AgentStatus,
    DeploymentStatus,
    GatewayStatus,
    IngressStatus,
    KonnectivityStatus,
    SecretStatus,
    ServiceStatus,
    StorageConfig,
    StorageSetup,
    TenantObject,
    VersionPhase,
)
from hangar._features.tenant import credentials
from hangar._features.tenant.credentials import Data
from hangar._features.tenant.plan import konnectivity, write_limits
from hangar._kube.model import Condition, Model
from hangar._kube.planned import Planned
from hangar._storage.base import Account, Driver
from hangar._support import clock
from hangar._support.address import Address
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._workload import Exposure, WorkloadStatus

_LIMITED: Final = "WriteLimited"
M = TypeVar("M", bound=Model)


def checksum(data: Mapping[str, bytes | str]) -> str:
    values = [v.encode() if isinstance(v, str) else v for _, v in sorted(data.items())]
    return hashlib.sha256(b"\0".join(values)).hexdigest()[:32]


def stamped(before: M | None, wanted: M) -> M:
    """With a lastUpdate that changes only when the rest does."""
    unchanged = before and replace(cast(Any, before), last_update="") == wanted
    now = clock.timestamp(clock.now())
    return cast(M, before if unchanged else replace(cast(Any, wanted), last_update=now))


def rollout_obstacle(key: str, workload: WorkloadStatus) -> NotReady | None:
    """What the replicas still lack, if anything."""
    if failing := workload.failing:
        return Stalled(
            "ComponentFailing",
            f"{failing.name} keeps exiting: {failing.failure} "
            f"(correct its flags or free some space; "
            f"`hangar logs {key} {failing.name}` has more).",
        )
    if workload.failure:
        return Stalled("ReplicasFailing", workload.failure)
    if workload.rolled_out:
        return None if workload.desired else Waiting(STOPPED, "Stopped, with its data kept.")
    if not workload.desired:
        return Waiting("Stopping", "Waiting for the replicas to stop.")
    if workload.delay:
        return Waiting("Starting", workload.delay)
    current = [r for r in workload.replicas if r.updated and not r.retiring]
    for replica in current:
        for component in replica.components:
            if not component.ready:
                checks = f" (failing: {component.failing_checks})" * bool(component.failing_checks)
                return Waiting("Starting", f"Waiting for {component.name}{checks}.")
    if len(current) < workload.desired:
        return Waiting("Starting", "Waiting for the replicas to start.")
    return Waiting("RollingOut", "Waiting for the old replicas to stop.")


def konnectivity_of(tenant: Tenant) -> KonnectivityStatus:
    addons = tenant.status.addons
    addons.konnectivity = addons.konnectivity or KonnectivityStatus(enabled=False)
    return addons.konnectivity


def _route(exposure: Exposure, name: str, port: int | None) -> GatewayStatus | None:
    if (observed := exposure.observed.get(f"TLSRoute/{name}")) is None or not exposure.routed:
        return None
    parents = observed.get("parents", [])
    address = Address(exposure.routed.host, port or exposure.routed.port)
    accepted = any(
        (one.get("type"), one.get("status")) == ("Accepted", "True")
        for parent in parents
        for one in parent.get("conditions", [])
    )
    point = AccessPoint("Hostname", address.host, address.port, [address.url])
    return GatewayStatus(parents, {"name": name}, [point] * accepted)


def set_endpoint(tenant: Tenant, exposure: Exposure) -> None:
    def service(port: int) -> ServiceStatus:
        observed = exposure.observed.get(f"Service/{tenant.name}", {})
        return ServiceStatus.parse(named | observed | {"port": port})

    named = {"name": tenant.name, "namespace": tenant.namespace}
    resources, proxy = tenant.status.kubernetes_resources, konnectivity_of(tenant)
    tenant.status.control_plane_endpoint = str(exposure.address)
    resources.service = service(exposure.address.port)
    ingress = exposure.observed.get(f"Ingress/{tenant.name}")
    resources.ingress = None if ingress is None else IngressStatus.parse(named | ingress)
    resources.gateway = _route(exposure, tenant.name, None)
    port = exposure.side_ports.get(konnectivity.SERVER)
    proxy.service = service(port) if port else None
    proxy.gateway = _route(exposure, f"{tenant.name}-konnectivity", port)


def set_storage(tenant: Tenant, driver: Driver, account: Account) -> None:
    storage = tenant.status.storage
    storage.data_store_name, storage.driver = driver.settings.name, driver.settings.driver
    storage.prefix = account.prefix
    named = {"schema": account.schema, "user": account.user}
    storage.setup = stamped(storage.setup, StorageSetup(checksum(named), **named))


def secret_places(tenant: Tenant) -> dict[str, tuple[Model, str]]:
    """For each Secret, the section of the status and the field that report it."""
    status, proxy = tenant.status, konnectivity_of(tenant)
    return {
        credentials.CA: (status.certificates, "ca"),
        credentials.FRONT_PROXY_CA: (status.certificates, "front_proxy_ca"),
        credentials.SERVICE_ACCOUNT_KEY: (status.certificates, "sa"),
        credentials.API_SERVER: (status.certificates, "api_server"),
        credentials.KUBELET_CLIENT: (status.certificates, "api_server_kubelet_client"),
        credentials.FRONT_PROXY_CLIENT: (status.certificates, "front_proxy_client"),
        credentials.ADMIN: (status.kubeconfig, "admin"),
        credentials.CONTROLLER_MANAGER: (status.kubeconfig, "controller_manager"),
        credentials.SCHEDULER: (status.kubeconfig, "scheduler"),
        credentials.DATASTORE_CERTIFICATE: (status.storage, "certificate"),
        credentials.KONNECTIVITY_CERTIFICATE: (proxy, "certificate"),
        credentials.KONNECTIVITY_KUBECONFIG: (proxy, "kubeconfig"),
    }


def set_secrets(tenant: Tenant, secrets: Mapping[str, Data]) -> None:
    status = tenant.status
    for part, (section, name) in secret_places(tenant).items():
        if part in secrets:
            wanted = SecretStatus(checksum(secrets[part]), secret_name=f"{tenant.name}-{part}")
            setattr(section, name, stamped(getattr(section, name), wanted))
    if credentials.DATASTORE_CERTIFICATE not in secrets:
        status.storage.certificate = SecretStatus()
    config = credentials.DATASTORE_CONFIG
    status.storage.config = StorageConfig(f"{tenant.name}-{config}", checksum(secrets[config]))


def set_addons(tenant: Tenant, planned: Mapping[str, Planned]) -> None:
    addons = tenant.status.addons
    addons.core_dns = stamped(addons.core_dns, AddonStatus(bool(planned["coreDNS"])))
    addons.kube_proxy = stamped(addons.kube_proxy, AddonStatus(bool(planned["kubeProxy"])))
    if not planned["konnectivity"]:
        addons.konnectivity = KonnectivityStatus(enabled=False)
        return
    proxy = konnectivity_of(tenant)
    account, binding, agent = (made["metadata"] for _, made in planned["konnectivity"])
    proxy.enabled = True
    proxy.sa = stamped(proxy.sa, TenantObject.parse(account))
    proxy.clusterrolebinding = stamped(proxy.clusterrolebinding, TenantObject.parse(binding))
    mode = planned["konnectivity"][-1][0].name
    proxy.agent = stamped(proxy.agent, AgentStatus.parse(agent | {"mode": mode}))


def set_ignored(tenant: Tenant, ignored: Mapping[str, list[str]]) -> None:
    message = " ".join(f"{why}: {', '.join(what)}." for why, what in ignored.items() if what)
    tenant.set_condition(
        Condition.of(FULLY_APPLIED, False, "SettingsIgnored", message)
        if message
        else Condition.of(FULLY_APPLIED, True, FULLY_APPLIED, "Every setting takes effect.")
    )


def summarize(tenant: Tenant, workload: WorkloadStatus, obstacle: NotReady | None) -> None:
    """What is reported however a reconcile has ended."""
    resources, addons = tenant.status.kubernetes_resources, tenant.status.addons
    active = [replica for replica in workload.replicas if not replica.retiring]
    deployment = DeploymentStatus(
        tenant.name,
        tenant.namespace,
        selector=f"{names.NAME_LABEL}={tenant.name}",
        replicas=len(active),
        ready_replicas=workload.ready,
        available_replicas=workload.ready,
        unavailable_replicas=max(workload.desired - workload.ready, 0),
        updated_replicas=sum(replica.updated for replica in active),
        terminating_replicas=len(workload.replicas) - len(active),
        observed_generation=workload.details.get("observedGeneration"),
        conditions=workload.details.get("conditions", []),
    )
    resources.deployment = stamped(resources.deployment, deployment)
    resources.version.status = _phase(tenant, workload, obstacle)
    addons.core_dns = addons.core_dns or AddonStatus(enabled=False)
    addons.kube_proxy = addons.kube_proxy or AddonStatus(enabled=False)
    konnectivity_of(tenant)


def _phase(tenant: Tenant, workload: WorkloadStatus, obstacle: NotReady | None) -> VersionPhase:
    before = tenant.status.kubernetes_resources.version.status or "Provisioning"
    if tenant.is_stopped:
        return "NotReady" if workload.replicas else "Sleeping"
    if tenant.migration and not isinstance(obstacle, Stalled):
        return "Migrating"
    limited = write_limits.blocked(tenant) and write_limits.is_possible(tenant.installed_version)
    usable: VersionPhase = _LIMITED if limited else "Ready"
    if obstacle is None:
        return usable
    if before == "Provisioning" or not tenant.installed_version:
        return "Provisioning"
    if not workload.ready:
        return "NotReady"
    if tenant.installed_version != tenant.version:
        return "Upgrading"
    # Cluster API takes this for "can be used", which holds all through a rollout.
    return usable if before in ("Ready", "Upgrading", "Migrating", _LIMITED) else "NotReady"
