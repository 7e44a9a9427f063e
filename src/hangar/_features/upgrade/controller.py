"""The Upgrade reconciler. It changes the tenant's version, and the tenant's reconciler rolls it.

Pending -> Applying -> Rolling -> Applying -> .. -> Complete or Failed
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hangar._api.job import COMPLETE, FAILED, PENDING, by_tenant
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._controller.job import JobOperation, JobReconciler, delete_after
from hangar._controller.operation import Step, failing
from hangar._controller.watches import Watch, watches
from hangar._features.nodes.resource import NodeSet
from hangar._features.tenant.client import connect_to_replicas
from hangar._features.tenant.plan.control_plane import API_SERVER
from hangar._features.tenant.state import TenantState
from hangar._features.upgrade import check, plan
from hangar._features.upgrade.resource import APPLYING, ROLLING, Upgrade
from hangar._kube.model import READY, CustomResource
from hangar._kube.verbs import ApiError, Unreachable
from hangar._runtime.base import Runtime
from hangar._support.errors import Failed, Stalled, Waiting
from hangar._workload import Port

UPGRADE_CHANGED = watches(
    Upgrade, lambda one: [one.beside(one.spec.tenant)], lambda one: one.is_finished
)


def _unfinished(hub: HubClient, key: str) -> list[str]:
    return [one.key for one in hub.by_index(Upgrade, by_tenant, key) if not one.is_finished]


def _all_run(node_set: NodeSet, version: str) -> bool:
    return all(node.version == f"v{version}" for node in node_set.status.nodes)


async def keep_awake(state: TenantState) -> None:
    state.stays_awake |= bool(_unfinished(state.hub, state.tenant.key))


@dataclass(eq=False)
class UpgradeReconciler(JobReconciler[Upgrade]):
    kind = Upgrade

    runtime: Runtime

    def watches(self) -> Iterable[Watch]:
        yield watches(Tenant, lambda tenant: _unfinished(self.hub, tenant.key))
        yield watches(NodeSet, lambda node_set: _unfinished(self.hub, node_set.key))

    def operation(self, upgrade: Upgrade) -> "RunUpgrade":
        return RunUpgrade(self.hub, upgrade, self.runtime)

    async def clean_up(self, upgrade: Upgrade) -> float | None:
        return await delete_after(self.hub, upgrade, upgrade.spec.ttl_seconds_after_finished)


@dataclass(eq=False)
class RunUpgrade(JobOperation[Upgrade]):
    undo = dict.fromkeys((PENDING, APPLYING, ROLLING), FAILED)

    runtime: Runtime

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._check, APPLYING: self._apply, ROLLING: self._await_roll}

    def describe(self, phase: str) -> str:
        name, version = self.job.spec.tenant, self.job.status.current_version
        if phase != COMPLETE:
            return f"Going to v{version}."
        return "It has only checked." if self.job.spec.dry_run else f"{name} runs v{version}."

    @property
    def _tenant(self) -> Tenant:
        tenant = self.hub.tenant(key := self.job.beside(self.job.spec.tenant))
        if not tenant or self.job.status.tenant_uid not in ("", tenant.uid):
            raise Failed(FAILED, f"The TenantControlPlane {key} is not there. Name another.")
        return tenant

    async def _check(self) -> str:
        tenant, spec, status = self._tenant, self.job.spec, self.job.status
        installed = tenant.installed_version or tenant.version
        with failing():
            status.versions = plan.versions(installed, spec.version, spec.via)
        status.tenant_uid, status.current_version = tenant.uid, status.versions[0]
        if self.runtime.status(tenant.workload_name).ready:
            await self._look_into(tenant, installed)
        elif not spec.force:
            raise self._obstacle(tenant, "Waiting to check which APIs the tenant uses.")
        if self.job.obstacles and not (spec.force or spec.dry_run):
            raise Failed("InUse", f"{' '.join(self.job.obstacles)} Mend that, or set spec.force.")
        return COMPLETE if spec.dry_run else APPLYING

    async def _look_into(self, tenant: Tenant, installed: str) -> None:
        target, status = self.job.spec.version, self.job.status
        port = Port(API_SERVER, tenant.spec.network_profile.port)
        try:
            async with connect_to_replicas(self.hub, self.runtime, tenant.key, [port]) as clients:
                if not (servers := clients[API_SERVER]):
                    raise Unreachable("no replica serves")
                removed = plan.removed_between(installed, target)
                status.removed_apis = await check.removed_apis(servers, removed)
                status.outdated_nodes = (await check.outdated_nodes(servers[0], target))[:20]
        except (ApiError, Unreachable) as error:
            message = f"Waiting for the tenant's API: {error}."
            raise Waiting(PENDING, message, retry_after=1) from error

    async def _apply(self) -> str:
        tenant, version = self._tenant, self.job.status.current_version
        if holder := tenant.held_by:
            raise Waiting("TenantBusy", f"Waiting for {holder}.")
        node_set = self.hub.get(NodeSet, tenant.key)
        if (
            node_set
            and tenant.version != version
            and not _all_run(node_set, tenant.installed_version)
        ):
            raise self._obstacle(
                node_set, f"Waiting for the nodes to run v{tenant.installed_version}."
            )
        try:
            await self.hub.patch(tenant, {"spec": {"kubernetes": {"version": f"v{version}"}}})
        except ApiError as error:
            if not error.is_refusal:
                raise
            raise Failed(FAILED, f"The hub refuses v{version}: {error.causes}.") from error
        return ROLLING

    async def _await_roll(self) -> str:
        tenant, status = self._tenant, self.job.status
        version, going = status.current_version, self.describe(ROLLING)
        if tenant.version != version:
            raise Failed("Superseded", f"Somebody has set the tenant to v{tenant.version}.")
        if not (tenant.is_ready and tenant.installed_version == version):
            raise self._obstacle(tenant, going)
        node_set = self.hub.get(NodeSet, tenant.key)
        if node_set and not (node_set.is_ready and _all_run(node_set, version)):
            raise self._obstacle(node_set, going)
        if version == status.versions[-1]:
            return COMPLETE
        status.current_version = status.versions[status.versions.index(version) + 1]
        return APPLYING

    def _obstacle(self, awaited: CustomResource, activity: str) -> Stalled | Waiting:
        if awaited.stall:
            return Stalled(awaited.reason, f"{awaited.title}: {awaited.message}")
        if self._tenant.is_stopped:
            return Stalled("Stopped", "The tenant is stopped. Start it, and the upgrade goes on.")
        is_busy = awaited.condition(READY) and not awaited.is_ready
        return Waiting(self.phase, f"{activity} {awaited.message}" if is_busy else activity)
