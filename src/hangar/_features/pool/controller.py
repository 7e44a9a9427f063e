"""The Pool reconciler. It writes only unchanged tenants, as one may have been claimed."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass

from hangar._api import names
from hangar._api.tenant import RESTORE_ANNOTATION, Tenant
from hangar._binaries import defaults
from hangar._binaries.cache import Cache
from hangar._controller.reconciler import Result, StatusReconciler
from hangar._controller.watches import Watch, watches
from hangar._features.backup.resource import Restore, RestoreSource, RestoreSpec
from hangar._features.encryption.resource import Encryption
from hangar._features.nodes.resource import NodeSet, NodeSetSpec
from hangar._features.pool import plan
from hangar._features.pool.resource import (
    CLAIMED,
    POOL_LABEL,
    POOL_STATE_LABEL,
    STARTING,
    WARM,
    Pool,
    pool_state,
)
from hangar._features.tenant.state import TenantState
from hangar._kube.merge import merged
from hangar._kube.model import CustomResource, ObjectMeta, Resource
from hangar._kube.objects import Object, annotations_of, includes
from hangar._kube.verbs import ApiError
from hangar._support.errors import Stalled, Waiting, invalid

_AWAITS_TENANT = f"{names.HANGAR}/awaits-tenant"
"""On a NodeSet that a kill could leave alone. Any other without a tenant may hold kept data."""
_AFTER_CLAIM_SECONDS = 0.25
"""The claimer's first requests go before the refill's."""


async def yield_while_starting(state: TenantState) -> None:
    state.yields = pool_state(state.tenant) == STARTING


STARTING_CHANGED = watches(Tenant, predicate=lambda tenant: pool_state(tenant) == STARTING)


def _pool_of(resource: Resource) -> str | None:
    return resource.beside(name) if (name := resource.labels.get(POOL_LABEL)) else None


def _by_pool(resource: Resource) -> list[str]:
    return [key] if (key := _pool_of(resource)) else []


def _owner_uid(tenant: Tenant) -> str | None:
    """Of its pool. A claim removes that owner, so a used tenant cannot come back by a label."""
    owner, is_free = tenant.controller, pool_state(tenant) != CLAIMED and not tenant.is_deleting
    return owner.uid if owner and owner.kind == Pool.KIND.name and is_free else None


@dataclass(eq=False)
class PoolReconciler(StatusReconciler[Pool]):
    kind = Pool

    has_node_host: bool

    def watches(self) -> Iterable[Watch]:
        yield watches(Restore, _by_pool)
        yield watches(NodeSet, _by_pool)
        yield watches(Tenant, self._cloning)
        yield lambda hub, _: hub.informer(Tenant).listeners.append(self._on_member)

    def _cloning(self, tenant: Tenant) -> Iterable[str]:
        return [
            one.key for one in self.hub.list(Pool) if one.beside(one.spec.source) == tenant.key
        ]

    def _on_member(self, before: Tenant | None, after: Tenant | None) -> None:
        states = [pool_state(tenant) for tenant in (before, after) if tenant]
        if (tenant := after or before) and (key := _pool_of(tenant)):
            self.requeue(key, _AFTER_CLAIM_SECONDS * (states == [WARM, CLAIMED]))

    async def forget(self, key: str) -> None:
        await self._members(key, None)

    async def reconcile(self, pool: Pool) -> Result:
        members = await self._members(pool.key, None if pool.is_deleting else pool.uid)
        if pool.is_deleting:
            return Result()
        ours = [tenant for tenant in members if _owner_uid(tenant) == pool.uid]
        pool.status.warm = warm = sum(map(self._is_usable, ours))
        pool.status.starting = len(ours) - warm
        changes = await self._fill(pool, ours)
        stalled: list[CustomResource | None] = [await self._clone_into(pool, t) for t in members]
        stalled += [self.hub.get(NodeSet, tenant.key) for tenant in changes.starting]
        for one in filter(None, [*stalled, *changes.starting]):
            if one.stall:
                what = "Tenant" if isinstance(one, Tenant) else one.KIND.name
                raise Stalled(one.reason, f"{what} {one.key}: {one.message}")
        if len(changes.warm) < pool.spec.size:
            raise Waiting("Filling", f"{len(changes.warm)} of {pool.spec.size} tenants are warm.")
        return Result(f"All {pool.spec.size} tenants are warm.")

    def _is_usable(self, tenant: Tenant) -> bool:
        node_set = self.hub.get(NodeSet, tenant.key)
        return plan.is_ready(tenant) and (not node_set or node_set.is_ready)

    async def _members(self, key: str, uid: str | None) -> list[Tenant]:
        """Deletes those of a pool that is gone. The garbage collector would too, but it takes up
        to a minute to notice a new kind."""
        members = list(self.hub.by_index(Tenant, _by_pool, key))
        for node_set in self.hub.by_index(NodeSet, _by_pool, key):
            if _AWAITS_TENANT in node_set.annotations:
                if self.hub.get(Tenant, node_set.key):
                    await self.hub.annotate(node_set, {_AWAITS_TENANT: None})
                else:
                    await self.hub.delete(node_set)
        for tenant in members:
            owners = tenant.metadata.owner_references
            others = [owner.to_dict() for owner in owners if owner.kind != Pool.KIND.name]
            if _owner_uid(tenant) not in (None, uid):
                await self.hub.delete(tenant, if_unchanged=True)
            elif pool_state(tenant) == CLAIMED and len(others) < len(
                owners
            ):  # By `kubectl label`.
                changes = {"metadata": {"ownerReferences": others or None}}
                await self.hub.patch(tenant, changes, if_unchanged=True)
        return members

    async def _fill(self, pool: Pool, unclaimed: list[Tenant]) -> plan.Changes:
        hub, spec = self.hub, pool.spec
        source = hub.get(Tenant, key := pool.beside(spec.source))
        if spec.source and not (
            source and source.spec.kubernetes.version and not source.is_deleting
        ):
            raise Stalled("SourceMissing", f"There is no tenant {key} to clone. Create it.")
        if spec.nodes and not self.has_node_host:
            raise invalid("Real nodes run only on one machine. Leave out spec.nodes.")
        template = plan.template(pool, source, defaults.kubernetes(Cache.from_environment()))
        if includes(template["spec"], {"controlPlane": {"deployment": {"replicas": 0}}}):
            raise invalid("Its template has no replicas. Give it one.")
        revision = annotations_of(template)[plan.REVISION]
        changes = plan.changes(spec.size, spec.max_starting, revision, unclaimed, self._is_usable)
        for tenant in changes.delete:
            await hub.delete(tenant, if_unchanged=True)
        for state, tenants in ((WARM, changes.warm), (STARTING, changes.starting)):
            for tenant in (one for one in tenants if pool_state(one) != state):
                await hub.patch(
                    tenant, {"metadata": {"labels": {POOL_STATE_LABEL: state}}}, if_unchanged=True
                )
        for _ in range(changes.create):
            await self._create(pool, template)
        return changes

    async def _create(self, pool: Pool, template: Object) -> None:
        name = f"{pool.name}-{secrets.token_hex(4)}"
        held = {"annotations": {RESTORE_ANNOTATION: name}} if pool.spec.source else {}
        tenant = Tenant.KIND.new(
            pool.beside(name), merged(template["metadata"], held), spec=template["spec"]
        )
        try:
            if pool.spec.nodes:  # First, or the control plane would start twice.
                await self.hub.client.apply(Tenant.KIND, tenant, dry_run=True)
                metadata = ObjectMeta.of(pool.beside(name), labels={POOL_LABEL: pool.name})
                metadata.annotations[_AWAITS_TENANT] = "true"
                await self.hub.apply(NodeSet(metadata, NodeSetSpec(pool.spec.nodes)))
            self.hub.informer(Tenant).remember(await self.hub.client.apply(Tenant.KIND, tenant))
        except ApiError as error:
            if not error.is_refusal:
                raise
            raise invalid(
                f"Its tenants are refused: {error.causes}. Correct the template."
            ) from error

    async def _clone_into(self, pool: Pool, tenant: Tenant) -> Restore | None:
        """Also into one that was claimed before it had its data."""
        hub, source = self.hub, pool.spec.source
        if not source or tenant.awaited_restore != tenant.name or tenant.is_deleting:
            return None
        if restore := hub.get(Restore, tenant.key):
            return restore
        if (encryption := hub.get(Encryption, pool.beside(source))) and not encryption.is_deleting:
            await hub.apply(Encryption(ObjectMeta.of(tenant.key), encryption.spec))
        metadata = ObjectMeta.of(
            tenant.key, labels={POOL_LABEL: pool.name}, owner_references=[tenant.as_owner()]
        )
        return await hub.apply(
            Restore(metadata, RestoreSpec(tenant.name, RestoreSource(tenant=source)))
        )
