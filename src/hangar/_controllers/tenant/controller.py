"""One pass over a tenant, from its spec to its status."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from msgspec import structs

from hangar._api import names
from hangar._controllers.context import Context, intent_of
from hangar._controllers.tenant import adoption, rollouts
from hangar._controllers.tenant.attendant import Attendant
from hangar._controllers.tenant.authority import CaRotation
from hangar._controllers.tenant.inside import LIMITS, Inside, Wanted, manager_client
from hangar._controllers.tenant.migration import Migrations
from hangar._controllers.tenant.owned import KUBEADM_CONFIG, Owned
from hangar._controllers.tenant.rollouts import Rollouts
from hangar._controllers.tenant.shards import Shards
from hangar._controllers.tenant.storage import TenantStorage
from hangar._kube.client import Client
from hangar._kube.merge import merged
from hangar._kube.objects import (
    Object,
    annotations_of,
    beside,
    condition_of,
    conditions_of,
    dig,
    is_deleting,
    is_true,
    key_of,
    labels_of,
)
from hangar._kube.queue import WorkQueue
from hangar._pki import lineage
from hangar._plan import conditions, control_plane, credentials, kubeadm
from hangar._plan.addons import plan_addons
from hangar._plan.conditions import Finding
from hangar._plan.control_plane import EGRESS_CONFIG_MAP
from hangar._plan.encryption.sidecars import plan_sidecars
from hangar._plan.front import plan_front
from hangar._plan.status import StatusDraft, checksum, rollout_obstacle
from hangar._plan.tenant import LocalNodes, Tenant
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting
from hangar._workload import Exposure, Workload

_KAMAJIS_FINALIZER = f"{names.TENANT_FINALIZER}/soot"
_NO_REPLICAS = {"spec": {"controlPlane": {"deployment": {"replicas": 0}}}}


def _awaits_subnet(node_set: Object) -> bool:
    """A control plane that started without it would at once have to start again."""
    wanted = dig(node_set, "spec.replicas") and not is_deleting(node_set)
    return bool(wanted and not dig(node_set, "status.subnet") and not names.is_stalled(node_set))


class _Pass:
    def __init__(self, context: Context, resource: Object) -> None:
        self.resource = resource
        self.key = key_of(resource)
        self.workload_name = names.tenant_workload(self.key)
        self.status = StatusDraft(resource)
        self.waits_to_roll = False
        self.attendant = Attendant(context, resource)
        self.again_within: list[float] = []


class TenantController:
    def __init__(self, context: Context) -> None:
        limits = context.policy.passes_at_once, context.policy.pass_seconds
        self.queue = WorkQueue("tenantcontrolplane", self.reconcile, *limits)
        self.rollouts = Rollouts(context, self.queue.add)
        self._context = context
        self._runtime = context.runtime
        self._storage = TenantStorage(context)
        self._shards = Shards(context)
        self.migrations = Migrations(context, self._storage, self._shards, self.queue.add)
        self._inside: defaultdict[str, Inside] = defaultdict(Inside)
        context.tenants.listeners.append(self._on_tenant)
        context.node_sets.listeners.append(self._on_node_set)
        context.secrets.listeners.append(self._on_owned)
        context.config_maps.listeners.append(self._on_owned)
        context.runtime.listeners.append(self.on_workload)

    def _on_tenant(self, before: Object, after: Object) -> None:
        if intent_of(before) != intent_of(after):
            self.queue.add(key := key_of(before or after))
            if key in self._inside:
                self._inside[key].repair_soon()
        elif [names.pool_state(before), names.pool_state(after)].count(names.STARTING) == 1:
            self.queue.add(key_of(after))

    def _on_node_set(self, before: Object, after: Object) -> None:
        bearings = [(bool(r), LocalNodes.of(r), _awaits_subnet(r)) for r in (before, after)]
        if bearings[0] != bearings[1] and self._context.tenants.get(
            key := key_of(before or after)
        ):
            self.queue.add(key)

    def _on_owned(self, before: Object, after: Object) -> None:
        for owned in filter(None, (before, after)):
            key = beside(owned, labels_of(owned).get(names.NAME_LABEL))
            if self._context.tenants.get(key):
                self.queue.add(key)

    def on_workload(self, name: str) -> None:
        if key := names.tenant_of(name):
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        resource = context.tenants.get(key)
        if resource:
            await adoption.answer_check(context, self._storage, resource)
            if not (resource := context.tenants.get(key)) or not context.manages(resource):
                return None
            if names.is_paused(resource):
                await Attendant(context, resource).let_wake()
                await self._report_pause(resource)
                return None
        deleting = not resource or is_deleting(resource)
        if deleting:
            await self.migrations.abandon(key)
            self._storage.forget(key)
            self._inside.pop(key, None)
            context.keyrings.note(key, None)
            if names.TENANT_FINALIZER not in dig(resource, "metadata.finalizers", []):
                # If somebody removed the finalizer by hand, processes are left.
                await self._runtime.remove(names.tenant_workload(key))
                return None
        else:
            resource = await context.set_finalizer(
                context.tenants, resource, names.TENANT_FINALIZER, present=True
            )

        run, obstacle = _Pass(context, resource), None
        try:
            with context.hub_refusals():
                if deleting:
                    await self._finalize(run)
                    return None
                await self._converge(run)
        except NotReady as error:
            obstacle = error
        if not deleting:
            await run.attendant.let_wake()
        if obstacle and is_true(resource, names.READY):
            self._storage.forget(key)  # The cause may be that its data is gone.
        if not run.waits_to_roll:
            self.rollouts.withdraw(key)
            over = obstacle is None or obstacle.reason == names.STOPPED
            turn = None if over else self.rollouts.turns.get(key)
            run.status.finding(names.UP_TO_DATE, turn or rollouts.DONE)
        status = run.status.finish(self._runtime.status(run.workload_name), obstacle)
        await context.report(context.tenants, resource, status)
        if run.attendant.sleep.seconds and not obstacle and not is_true(resource, names.READY):
            run.again_within.append(0)  # From now on it may sleep.
        if obstacle and obstacle.retry_after is not None:
            run.again_within.append(obstacle.retry_after)
        return min([*run.again_within, context.policy.resync_seconds])

    async def _report_pause(self, resource: Object) -> None:
        message = f"Nothing is done for it until the annotation {names.PAUSE_ANNOTATION} is gone."
        findings: dict[str, Finding | None] = {names.PAUSED: Finding(True, names.PAUSED, message)}
        status = resource.get("status", {}) | {
            "conditions": conditions.updated(resource, findings)
        }
        await self._context.report(self._context.tenants, resource, status)

    async def _converge(self, run: _Pass) -> None:
        resource, status = run.resource, run.status
        if names.is_adopted(resource):
            await self._adopt(run)
        if chosen := self._shards.place(resource):
            status.placed(chosen)
            raise Waiting("Placed", f"It goes to DataStore {chosen}.", retry_after=0)
        moving = await self.migrations.advance(resource, status)
        held = names.is_being_restored(resource) or self.migrations.stops(run.key)
        asked = merged(resource, _NO_REPLICAS) if held and "spec" in resource else resource
        if names.is_stopped(asked):
            await self._runtime.stop(run.workload_name)
        try:
            await self._run(run, asked)
        except NotReady as obstacle:
            if moving and moving.retry_after is not None:
                run.again_within.append(moving.retry_after)
            if obstacle.reason == names.STOPPED and names.is_being_restored(resource):
                name = annotations_of(resource)[names.RESTORE_ANNOTATION]
                message = f"It is stopped until Restore {name} is complete."
                raise Waiting(names.RESTORING, message) from obstacle
            if isinstance(obstacle, Stalled) or obstacle.reason == names.MIGRATING or not moving:
                raise
        if moving:
            raise moving

    async def _run(self, run: _Pass, asked: Object) -> None:
        """`asked` is the tenant, with the replicas that it may have just now."""
        context, resource, status = self._context, run.resource, run.status
        node_set = context.node_sets.get(run.key)
        tenant = Tenant.of(asked, node_set)
        kubeadm.kubelet_configuration(tenant)  # A bad patch shows now, and not once it runs.

        placement = await self._storage.ensure(tenant)
        status.storage(
            context.datastore_of(resource), placement.driver.settings.driver, *placement.account
        )

        sleep = run.attendant.sleep
        front = structs.replace(plan_front(tenant), sleepy=bool(sleep.seconds))
        exposure = await self._runtime.expose(run.workload_name, front)
        status.endpoint(exposure)

        owned = Owned(context, resource)
        await owned.ensure_roots(tenant)
        await (authority := CaRotation(tenant, owned, status.status)).prepare()
        if tenant.replicas and _awaits_subnet(node_set):
            raise Waiting("Starting", "Waiting for the NodeSet's subnet.")
        leaves = await owned.plan_leaves(tenant, exposure, placement)
        await owned.write_leaves(leaves)
        await self._storage.set_password(
            run.key, placement, leaves.wanted[credentials.DATASTORE_CONFIG]
        )
        run.again_within += [(due - clock.now()).total_seconds() for due in leaves.renewal_times]
        status.secrets(owned.secrets)
        if tenant.spec.addons.konnectivity:
            egress = control_plane.egress_configuration(tenant)
            status.egress(await owned.ensure_config_map(EGRESS_CONFIG_MAP, egress), egress)

        schema = placement.account.schema
        await context.keyrings.claim(run.key, context.datastore_of(resource), schema)
        ring = context.keyrings.of(run.key)
        if not (ring and context.keyrings.is_served(run.key, ring)):
            context.keyrings.note(run.key, None)
        encryption = plan_sidecars(ring, tenant.name, context.policy.hangar_image)
        plan = control_plane.plan_control_plane(
            tenant, exposure, placement.storage, owned.secrets, encryption
        )
        status.ignored(
            self._runtime.ignored(plan.workload)
            | control_plane.without_effect(tenant, placement.storage)
            | {
                "Flags that only Hangar sets, left out of extraArgs": plan.ignored_flags,
                "Only leaf certificates are rotated, so not": owned.unrotated_roots,
                sleep.objection: [names.SLEEP_ANNOTATION] * bool(sleep.objection),
            }
        )
        rotating = authority.phase != "Complete" or bool(ring and ring.phase != "Complete")
        busy = authority.needs_tenant or bool(ring and ring.phase != "Complete")
        has_nodes = self._inside[run.key].has_nodes
        await run.attendant.attend(tenant.replicas, owned.secrets, busy=busy, has_nodes=has_nodes)
        status.gateway(context.entrance)
        if self._may_apply(run, plan.workload, rotating):
            await self._runtime.apply(plan.workload)
        config = kubeadm.hub_config_map(tenant, tenant.advertised(exposure))
        status.kubeadm_config(await owned.ensure_config_map(KUBEADM_CONFIG, config), config)

        workload = self._runtime.status(run.workload_name)
        status.planned(tenant.version, workload)
        if workload.rolled_out and not run.waits_to_roll:
            context.keyrings.note(run.key, ring)
        if workload.desired and workload.rolled_out:
            tenant = replace(tenant, settled_version=tenant.version)
        if workload.rolled_out and not tenant.spec.addons.konnectivity:
            await owned.delete_konnectivitys()
        if workload.rolled_out and not (names.is_migrating(resource) or run.waits_to_roll):
            await owned.delete_unused_datastore_certificate()
        if any(replica.retiring for replica in workload.replicas):
            run.again_within.append(30)  # One on a dead node stops counting without a word.
        obstacle = rollout_obstacle(run.key, workload)
        if workload.asleep:
            waking = Waiting("Waking", "Waiting for its turn to wake.")
            obstacle = None if run.attendant.may_sleep else waking
        await self.migrations.conclude(resource, status, obstacle)
        trouble = self._storage.trouble(resource)
        if isinstance(trouble, Stalled) and tenant.replicas:
            raise trouble
        frozen = dig(resource, "status.migration.phase") == "Freezing"
        if not (frozen or isinstance(obstacle, Stalled)):
            await self._prepare_inside(run, tenant, exposure, owned)
        if workload.rolled_out and not (frozen or run.waits_to_roll or workload.asleep):
            connect = partial(self._connect, run, owned) if workload.desired else None
            if (pause := await authority.advance(connect)) is not None:
                run.again_within.append(pause)
        if obstacle := self._storage.unmet_wish(resource, placement.account) or obstacle:
            raise obstacle

    async def _connect(self, run: _Pass, owned: Owned) -> Client:
        address = await self._runtime.reach(run.workload_name)
        return await manager_client(address, owned.secrets[credentials.CA])

    async def _adopt(self, run: _Pass) -> None:
        """Nothing is touched until all of it is known to work."""
        before = conditions_of(run.resource)
        if names.ADOPTED not in before and dig(run.resource, "status.storage.setup"):
            await adoption.rehearse(self._context, self._storage, run.resource)
        run.status.finding(names.ADOPTED, Finding(True, names.ADOPTED, "Taken over from Kamaji."))

    def _may_apply(self, run: _Pass, workload: Workload, rotating: bool) -> bool:
        """A change to its own spec never waits, and neither does a tenant that is unwell."""
        asked = names.is_migrating(run.resource) or (
            dig(run.resource, "status.observedGeneration")
            != run.resource["metadata"]["generation"]
        )
        healthy = self._runtime.status(run.workload_name).rolled_out
        if healthy and not asked and (cause := self._runtime.would_roll(workload)):
            # One tenant's keys must not halt the others.
            turn = self.rollouts.ask(run.key, "files" if rotating else cause)
            run.status.finding(names.UP_TO_DATE, turn)
            run.waits_to_roll = turn not in rollouts.TURNS.values()
        return not run.waits_to_roll

    async def _prepare_inside(
        self, run: _Pass, tenant: Tenant, exposure: Exposure, owned: Owned
    ) -> None:
        workload = self._runtime.status(run.workload_name)
        if not any(replica.address and replica.updated for replica in workload.replicas):
            return
        ca = owned.secrets[credentials.CA]
        addons = plan_addons(tenant, exposure)
        wanted = Wanted(
            kubeadm.plan_inside(tenant, exposure, lineage.trusted(ca)),
            # What would roll the add-ons' pods waits too.
            {LIMITS: addons[LIMITS]} if run.waits_to_roll else addons,
            names.is_adopted(run.resource),
        )
        run.again_within.append(wanted.repair_seconds(workload))
        reach = partial(self._runtime.reach, run.workload_name)
        await self._inside[run.key].ensure(reach, ca, wanted, workload)
        if seconds := run.attendant.sleep.seconds:
            # Making a Node is traffic, so one of these looks falls between that and sleep.
            changed = await self._inside[run.key].look_for_nodes(reach, ca, seconds / 3)
            run.again_within.append(0 if changed else seconds / 3)
        run.status.addons(addons)
        run.status.joinable(checksum({"objects": repr(wanted.objects).encode()}))

    async def _finalize(self, run: _Pass) -> None:
        node_set = not names.keeps_data(run.resource) and self._context.node_sets.get(run.key)
        if node_set and not is_deleting(node_set):
            await self._context.hub.delete(names.NODE_SET, run.key, node_set["metadata"]["uid"])
        # In this order: a running API server would write its data again.
        if not await self._runtime.remove(run.workload_name):
            raise Waiting("Deleting", "Waiting for the replicas to stop.", retry_after=30)
        if node_set:
            if stalled := condition_of(node_set, names.STALLED):
                raise Stalled("NodesRemain", stalled["message"], retry_after=1)
            raise Waiting("Deleting", "Waiting for the nodes to go.", retry_after=1)
        await self._storage.release(run.resource)
        await self._context.keyrings.release(run.resource)
        await Owned(self._context, run.resource).delete_all()
        resource = run.resource
        for finalizer in (_KAMAJIS_FINALIZER, names.TENANT_FINALIZER):
            resource = await self._context.set_finalizer(
                self._context.tenants, resource, finalizer, present=False
            )
