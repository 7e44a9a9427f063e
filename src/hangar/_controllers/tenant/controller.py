"""One pass over a tenant, from its spec to its status."""

from collections import defaultdict
from dataclasses import replace

from hangar._api import names
from hangar._controllers.context import Context, intent_of
from hangar._controllers.tenant.inside import REPAIR_SECONDS, Inside
from hangar._controllers.tenant.owned import Owned
from hangar._controllers.tenant.storage import TenantStorage
from hangar._kube import kubeconfig
from hangar._kube.objects import Object, condition_of, dig, is_deleting, is_true, key_of
from hangar._kube.queue import WorkQueue
from hangar._kube.verbs import ApiError
from hangar._plan import control_plane, credentials, kubeadm
from hangar._plan.addons import plan_addons
from hangar._plan.status import StatusDraft, checksum, rollout_obstacle
from hangar._plan.tenant import LocalNodes, Tenant, datastore_of
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._workload import Exposure

# Timers stand still while a laptop sleeps, so none is trusted for longer.
RESYNC_SECONDS = 3600


def _awaits_subnet(node_set: Object) -> bool:
    """A control plane that started without it would at once have to start again."""
    wanted = dig(node_set, "spec.replicas") and not is_deleting(node_set)
    return bool(
        wanted and not dig(node_set, "status.subnet") and not is_true(node_set, names.STALLED)
    )


class _Pass:
    def __init__(self, resource: Object) -> None:
        self.resource = resource
        self.key = key_of(resource)
        self.workload_name = names.tenant_workload(self.key)
        self.status = StatusDraft(resource)
        self.again_within: list[float] = [RESYNC_SECONDS]


class TenantController:
    def __init__(self, context: Context) -> None:
        self.queue = WorkQueue("tenantcontrolplane", self.reconcile)
        self._context = context
        self._runtime = context.runtime
        self._storage = TenantStorage(context)
        self._inside: defaultdict[str, Inside] = defaultdict(Inside)
        context.tenants.listeners.append(self._on_tenant)
        context.node_sets.listeners.append(self._on_node_set)
        context.secrets.listeners.append(self._on_owned)
        context.config_maps.listeners.append(self._on_owned)
        context.runtime.listeners.append(self._on_workload)

    def _on_tenant(self, before: Object, after: Object) -> None:
        if intent_of(before) != intent_of(after):
            self.queue.add(key := key_of(before or after))
            if key in self._inside:
                self._inside[key].repair_soon()

    def _on_node_set(self, before: Object, after: Object) -> None:
        bearings = [(bool(r), LocalNodes.of(r), _awaits_subnet(r)) for r in (before, after)]
        if bearings[0] != bearings[1] and self._context.tenants.get(
            key := key_of(before or after)
        ):
            self.queue.add(key)

    def _on_owned(self, before: Object, after: Object) -> None:
        for owned in filter(None, (before, after)):
            metadata = owned["metadata"]
            key = f"{metadata['namespace']}/{metadata.get('labels', {}).get(names.NAME_LABEL)}"
            if self._context.tenants.get(key):
                self.queue.add(key)

    def _on_workload(self, name: str) -> None:
        if key := names.tenant_of(name):
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        resource = context.tenants.get(key)
        deleting = not resource or is_deleting(resource)
        if deleting:
            self._storage.forget(key)
            self._inside.pop(key, None)
            if names.TENANT_FINALIZER not in dig(resource, "metadata.finalizers", []):
                # If somebody removed the finalizer by hand, processes are left.
                await self._runtime.remove(names.tenant_workload(key))
                return None
        else:
            resource = await context.set_finalizer(
                context.tenants, resource, names.TENANT_FINALIZER, present=True
            )

        run, obstacle = _Pass(resource), None
        try:
            if deleting:
                await self._finalize(run)
                return None
            await self._converge(run)
        except NotReady as error:
            obstacle = error
        except ApiError as error:
            if error.code in (404, 409, 429) or error.code >= 500:
                raise
            obstacle = Stalled("HubRefused", f"The hub refuses: {error}.", retry_after=5)
        status = run.status.finish(self._runtime.status(run.workload_name), obstacle)
        await context.report(context.tenants, resource, status)
        if obstacle and obstacle.retry_after is not None:
            run.again_within.append(obstacle.retry_after)
        return min(run.again_within)

    async def _converge(self, run: _Pass) -> None:
        resource, status = run.resource, run.status
        if dig(resource, "spec.controlPlane.deployment.replicas") == 0:
            await self._runtime.stop(run.workload_name)
        node_set = self._context.node_sets.get(run.key)
        tenant = Tenant.of(resource, node_set)

        driver_name, driver, account = await self._storage.ensure(resource, tenant)
        status.storage(datastore_of(resource), driver_name, *account)

        exposure = await self._runtime.expose(run.workload_name, tenant.requested_address)
        status.endpoint(exposure.address)

        owned = Owned(self._context, resource)
        await owned.ensure_roots(tenant)
        if tenant.replicas and _awaits_subnet(node_set):
            raise Waiting("Starting", "Waiting for the NodeSet's subnet.")
        renewal = await owned.ensure_leaves(tenant, exposure, driver, account)
        run.again_within.append((renewal - clock.now()).total_seconds())
        status.secrets(owned.secrets)

        storage = control_plane.Storage(driver.settings.endpoints, account.schema)
        plan = control_plane.plan_control_plane(tenant, exposure, storage, owned.secrets)
        status.ignored(
            self._runtime.ignored(plan.workload)
            | {
                "Not supported by this release": control_plane.not_yet_supported(tenant),
                "Flags that only Hangar sets, left out of extraArgs": plan.ignored_flags,
                "Only leaf certificates are rotated, so not": owned.unrotated_roots,
            }
        )
        await self._runtime.apply(plan.workload)
        config = kubeadm.hub_config_map(tenant, tenant.advertised(exposure))
        status.kubeadm_config(await owned.ensure_kubeadm_config(config), config)

        workload = self._runtime.status(run.workload_name)
        status.planned(tenant.version, workload)
        if workload.desired and workload.rolled_out:
            tenant = replace(tenant, settled_version=tenant.version)
        obstacle = rollout_obstacle(run.key, workload)
        trouble = self._storage.trouble(resource)
        if isinstance(trouble, Stalled) and tenant.replicas:
            raise trouble
        if not isinstance(obstacle, Stalled):
            await self._prepare_inside(run, tenant, exposure, owned)
        if obstacle := self._storage.unmet_wish(resource, account) or obstacle:
            raise obstacle

    async def _prepare_inside(
        self, run: _Pass, tenant: Tenant, exposure: Exposure, owned: Owned
    ) -> None:
        workload = self._runtime.status(run.workload_name)
        if not any(replica.address and replica.updated for replica in workload.replicas):
            return
        run.again_within.append(REPAIR_SECONDS)
        admin = owned.secrets[credentials.ADMIN]
        access = kubeconfig.parse(admin["super-admin.svc"], credentials.ADMIN)
        endpoint = tenant.for_nodes(tenant.advertised(exposure))
        planned, addons = (
            kubeadm.plan_inside(tenant, endpoint, access.ca),
            plan_addons(tenant, endpoint),
        )
        await self._inside[run.key].ensure(access, planned, addons, workload)
        run.status.addons({name: bool(objects) for name, objects in addons.items()})
        run.status.joinable(checksum({"objects": repr(planned).encode()}))

    async def _finalize(self, run: _Pass) -> None:
        node_set = not names.keeps_data(run.resource) and self._context.node_sets.get(run.key)
        if node_set and not is_deleting(node_set):
            await self._context.hub.delete(names.NODE_SET, run.key, node_set["metadata"]["uid"])
        # In this order: a running API server would write its data again.
        if not await self._runtime.remove(run.workload_name):
            raise Waiting("Deleting", "Waiting for the replicas to stop.")
        if node_set:
            if stalled := condition_of(node_set, names.STALLED):
                raise Stalled("NodesRemain", stalled["message"], retry_after=1)
            raise Waiting("Deleting", "Waiting for the nodes to go.", retry_after=1)
        await self._storage.release(run.resource)
        await Owned(self._context, run.resource).delete_all()
        await self._context.set_finalizer(
            self._context.tenants, run.resource, names.TENANT_FINALIZER, present=False
        )
