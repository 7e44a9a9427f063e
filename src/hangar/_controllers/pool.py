"""The Pool controller."""

import asyncio
import secrets

from hangar._api import names
from hangar._controllers.context import Context
from hangar._kube.informer import Informer
from hangar._kube.objects import (
    Object,
    annotations_of,
    beside,
    condition_of,
    controller_of,
    dig,
    is_deleting,
    key_of,
    labels_of,
    owner_reference,
    owners_of,
)
from hangar._kube.queue import WorkQueue
from hangar._kube.verbs import ApiError
from hangar._plan import conditions
from hangar._plan import pool as plan
from hangar._support.errors import NotReady, Stalled, Waiting

_AFTER_CLAIM_SECONDS = 0.25
"""The claimer's first requests go before the refill's."""


def _pool_of(tenant: Object) -> str | None:
    name = labels_of(tenant).get(names.POOL_LABEL)
    return name and beside(tenant, name)


def _is_unclaimed(tenant: Object) -> bool:
    """A claim takes it from its owner, so a used tenant does not come back by its label."""
    owned = controller_of(tenant).get("kind") == names.POOL.name
    return owned and names.pool_state(tenant) != names.CLAIMED and not is_deleting(tenant)


def _obstacle(size: int, steps: plan.Steps) -> NotReady | None:
    for tenant in filter(names.is_stalled, steps.starting):
        ready = condition_of(tenant, names.READY)
        return Stalled(ready["reason"], f"Tenant {key_of(tenant)}: {ready['message']}")
    if len(steps.warm) < size:
        return Waiting("Filling", f"{len(steps.warm)} of {size} tenants are warm.")
    return None


class PoolController:
    def __init__(self, context: Context, restores: Informer) -> None:
        self.queue = WorkQueue("pool", self.reconcile)
        self.pools = Informer(context.hub, names.POOL)
        self._context = context
        self._restores = restores
        context.wake(self.queue.add, self.pools)
        context.tenants.listeners.append(self._on_tenant)
        restores.listeners.append(self._on_restore)

    def _on_tenant(self, before: Object, after: Object) -> None:
        if key := _pool_of(tenant := after or before):
            states = [names.pool_state(before), names.pool_state(after)]
            claimed = states == [names.WARM, names.CLAIMED]
            asyncio.get_running_loop().call_later(
                _AFTER_CLAIM_SECONDS * claimed, self.queue.add, key
            )
        for key, pool in self.pools.objects.items():
            if self._source_key(pool) == key_of(tenant):
                self.queue.add(key)

    def _on_restore(self, before: Object, after: Object) -> None:
        if key := _pool_of(after or before):
            self.queue.add(key)

    @staticmethod
    def _source_key(pool: Object) -> str | None:
        name = dig(pool, "spec.source")
        return name and beside(pool, name)

    async def reconcile(self, key: str) -> float | None:
        context, pool = self._context, self.pools.get(key)
        members = [t for t in context.tenants.objects.values() if _pool_of(t) == key]
        uid = None if not pool or is_deleting(pool) else pool["metadata"]["uid"]
        # The garbage collector would too, but takes up to a minute to notice a new kind.
        for tenant in members:
            if _is_unclaimed(tenant) and controller_of(tenant)["uid"] != uid:
                await self._delete(tenant)
            elif names.pool_state(tenant) == names.CLAIMED:  # Perhaps with `kubectl label`.
                others = [o for o in owners_of(tenant) if o["kind"] != names.POOL.name]
                if others != owners_of(tenant):
                    await self._change(tenant, ownerReferences=others or None)
        if not uid:
            return None
        ours = [t for t in members if _is_unclaimed(t) and controller_of(t)["uid"] == uid]
        try:
            with context.hub_refusals():
                obstacle = await self._fill(pool, ours)
                for tenant in members:
                    obstacle = await self._clone_into(pool, tenant) or obstacle
        except NotReady as error:
            obstacle = error
        warm = sum(map(plan.is_usable, ours))
        findings = conditions.readiness(obstacle, f"All {pool['spec']['size']} tenants are warm.")
        status = {
            "conditions": conditions.updated(pool, findings),
            "warm": warm,
            "starting": len(ours) - warm,
        }
        await context.report(self.pools, pool, status)
        return obstacle.retry_after if obstacle else None

    async def _fill(self, pool: Object, unclaimed: list[Object]) -> NotReady | None:
        context, spec, source_key = self._context, pool["spec"], self._source_key(pool)
        source = context.tenants.get(source_key or "")
        if source_key and ("spec" not in source or is_deleting(source)):
            raise Stalled("SourceMissing", f"There is no tenant {source_key} to clone. Create it.")
        template = plan.template(pool, source)
        if not dig(template, "spec.controlPlane.deployment.replicas"):
            raise Stalled("InvalidSpec", "Its template has no replicas. Give it one.")
        revision = annotations_of(template)[plan.REVISION]
        steps = plan.next_steps(spec["size"], spec["maxStarting"], revision, unclaimed)
        for tenant in steps.delete:
            await self._delete(tenant)
        for state, tenants in ((names.WARM, steps.warm), (names.STARTING, steps.starting)):
            for tenant in tenants:
                if names.pool_state(tenant) != state:
                    await self._change(tenant, labels={names.POOL_STATE_LABEL: state})
        for _ in range(steps.create):
            key = f"{key_of(pool)}-{secrets.token_hex(4)}"
            tenant = names.TENANT.new(key, template["metadata"], spec=template["spec"])
            if source:
                held = {names.RESTORE_ANNOTATION: tenant["metadata"]["name"]}
                tenant["metadata"]["annotations"] = annotations_of(tenant) | held
            await self._create(tenant)
        return _obstacle(spec["size"], steps)

    async def _create(self, tenant: Object) -> None:
        try:
            self._context.tenants.remember(await self._context.hub.apply(names.TENANT, tenant))
        except ApiError as error:
            if not error.is_refusal:
                raise
            raise Stalled(
                "InvalidSpec", f"Its tenants are refused: {error.causes}. Correct the template."
            ) from error

    # These two act on the version that was read, as the tenant may have been claimed since.
    async def _delete(self, tenant: Object) -> None:
        unchanged = {"resourceVersion": tenant["metadata"]["resourceVersion"]}
        await self._context.hub.delete(names.TENANT, key_of(tenant), preconditions=unchanged)

    async def _change(self, tenant: Object, **metadata: object) -> None:
        metadata["resourceVersion"] = tenant["metadata"]["resourceVersion"]
        self._context.tenants.remember(
            await self._context.hub.patch(names.TENANT, key_of(tenant), {"metadata": metadata})
        )

    async def _clone_into(self, pool: Object, tenant: Object) -> Stalled | None:
        """Also into one that was claimed before it had its data."""
        context, key, name = self._context, key_of(tenant), tenant["metadata"]["name"]
        waits = annotations_of(tenant).get(names.RESTORE_ANNOTATION) == name
        if not (waits and (source_key := self._source_key(pool))) or is_deleting(tenant):
            return None
        if restore := self._restores.get(key):
            if not names.is_stalled(restore):
                return None
            ready = condition_of(restore, names.READY)
            return Stalled(ready["reason"], f"Restore {key}: {ready['message']}")
        owned = {"ownerReferences": [owner_reference(tenant)]}
        if (encryption := context.encryptions.get(source_key)) and not is_deleting(encryption):
            copy = names.ENCRYPTION.new(key, spec=encryption["spec"])
            context.encryptions.remember(await context.hub.apply(names.ENCRYPTION, copy))
        spec = {"tenant": name, "source": {"tenant": pool["spec"]["source"]}}
        metadata = owned | {"labels": {names.POOL_LABEL: pool["metadata"]["name"]}}
        restore = names.RESTORE.new(key, metadata, spec=spec)
        self._restores.remember(await context.hub.apply(names.RESTORE, restore))
        return None
