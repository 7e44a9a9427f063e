"""The Encryption controller: what a pass remembers, and what it reports."""

import math
from collections import defaultdict
from contextlib import suppress

from hangar._api import names
from hangar._controllers.context import Context
from hangar._controllers.encryption import status, summary
from hangar._controllers.encryption.aim import REPLACED, Aim
from hangar._controllers.encryption.health import HealthController
from hangar._controllers.encryption.preflight import Preflights
from hangar._controllers.encryption.rotation import Memory, Rotation
from hangar._controllers.encryption.status import StatusClient
from hangar._kube.objects import (
    Object,
    conditions_of,
    dig,
    is_deleting,
    key_of,
    pruned,
)
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions, flags
from hangar._plan.conditions import Finding
from hangar._plan.encryption import health, sidecars
from hangar._plan.encryption.keyring import Keyring
from hangar._support.errors import NotReady, Stalled, Waiting


def _bearing(tenant: Object) -> object:
    ready = conditions_of(tenant).get(names.READY, {})
    return [dig(tenant, "metadata.generation"), ready.get("reason"), names.is_stalled(tenant)]


class EncryptionController:
    def __init__(self, context: Context) -> None:
        self.queue = WorkQueue("encryption", self.reconcile)
        self._context = context
        self._client = StatusClient(context)
        self._preflights = Preflights(context, self._client)
        self._memories: defaultdict[str, Memory] = defaultdict(Memory)
        self.health = HealthController(context, self._client, self.queue.add)
        context.wake(self.queue.add, context.encryptions)
        context.keyrings.listeners.append(self.queue.add)
        context.tenants.listeners.append(self._on_tenant)

    def _on_tenant(self, before: Object, after: Object) -> None:
        key = key_of(before or after)
        context = self._context
        has_keys = context.encryptions.get(key) or context.secrets.get(f"{key}-{sidecars.SECRET}")
        if key in self._memories and names.is_being_restored(before):
            self._memories[key].counted_at = -math.inf
        if has_keys and _bearing(before) != _bearing(after):
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        encryption, tenant = context.encryptions.get(key), context.tenants.get(key)
        ours = tenant and not is_deleting(tenant) and context.manages(tenant)
        if not encryption or (is_deleting(encryption) and not ours):
            await self._release(key, encryption)
            if ours and not encryption:
                await self._revive(key)
            return None
        if not is_deleting(encryption):
            encryption = await self._set_finalizer(encryption, present=True)
        obstacle, waits = None, [float(health.interval_of(encryption))]
        try:
            with context.hub_refusals():
                self._check(key, tenant)
                await self._converge(encryption, tenant, waits)
        except NotReady as error:
            obstacle = error
        if is_deleting(encryption) and not obstacle:
            await self._release(key, encryption)
            return None
        await self._report(encryption, obstacle)
        if obstacle and obstacle.retry_after is not None:
            waits.append(obstacle.retry_after)
        return min(waits)

    def _check(self, key: str, tenant: Object) -> None:
        if not tenant or is_deleting(tenant) or not self._context.manages(tenant):
            raise Stalled("TenantMissing", f"Hangar has no tenant {key}. Create it.")
        if names.is_paused(tenant):
            raise Stalled("TenantPaused", "The tenant is paused. Resume it.", retry_after=2)
        if names.is_between_datastores(tenant) or not dig(tenant, "status.certificates"):
            raise Waiting("TenantBusy", "Waiting for the tenant.", retry_after=0.5)

    async def _converge(self, encryption: Object, tenant: Object, waits: list[float]) -> None:
        context, key = self._context, key_of(encryption)
        if not (ring := context.keyrings.of(key)):
            if is_deleting(encryption):
                return
            await context.keyrings.save(key, ring := Keyring.new())
        _check_compatible(tenant, ring, is_deleting(encryption))
        memory = self._memories[key]
        if status.is_unanswered(encryption):
            memory.counted_at = -math.inf

        async def report(progress: Waiting) -> None:
            await self._report(encryption, progress)

        # A provider that fails holds up no rotation that is under way.
        refusal: NotReady | None = None
        aim = Aim(context, self._preflights, encryption, tenant, report)
        try:
            waits += await aim.take(ring)
        except Stalled as error:
            if error.reason == REPLACED:
                raise
            refusal = error
        try:
            await Rotation(context, encryption, tenant, memory, report).advance(bool(refusal))
        except Waiting as progress:
            waits += [] if progress.retry_after is None else [progress.retry_after]
            raise refusal or progress from None
        if refusal:
            raise refusal
        if aim.is_pending:
            raise Waiting("Queued", "The next key follows.", retry_after=0)

    async def _report(self, asked: Object, obstacle: NotReady | None) -> None:
        """`asked` is the resource as the pass has read it."""
        context, key = self._context, key_of(asked)
        if not (current := context.encryptions.get(key)):
            return
        before, memory = conditions_of(current), self._memories[key]
        status_before = current.get("status", {})
        own = {field: status_before.get(field) for field in ("phase", "keys")}
        kept = before.get(names.ENCRYPTED)
        encrypted = kept and Finding(kept["status"] == "True", kept["reason"], kept["message"])
        ring = None
        with suppress(Stalled):  # Then the keys stay listed, which tells that they are missing.
            ring = context.keyrings.of(key)
        if ring:
            trying = obstacle and obstacle.reason.startswith("Preflight")
            own = {
                "phase": "Preflight" if trying else ring.phase,
                "keys": summary.keys(ring, memory),
            }
            encrypted = summary.encrypted(ring, memory, kept or {})
        findings = conditions.readiness(obstacle, "Every object is under the write key.")
        listed = status.own_conditions(
            current | {"metadata": asked["metadata"]},
            findings | {names.ENCRYPTED: encrypted or None},
        )
        own |= {"conditions": listed, "observedRequest": status.request_of(asked)}
        await self._client.apply(asked, status.ROTATION, pruned(own))
        ready = findings[names.READY]
        if ready and ready.reason != dig(before, "Ready.reason"):
            await context.event(
                asked, ready.reason, ready.message, warning=isinstance(obstacle, Stalled)
            )

    async def _revive(self, key: str) -> None:
        """Keys that are in use, as with data that was kept, must not go unattended."""
        with suppress(Stalled):  # The tenant reports it.
            if (ring := self._context.keyrings.of(key)) and ring.keys:
                resource = names.ENCRYPTION.new(key, spec=ring.as_spec({}))
                await self._context.hub.create(names.ENCRYPTION, resource)

    async def _release(self, key: str, encryption: Object) -> None:
        self._memories.pop(key, None)
        self._preflights.forget(key)
        if encryption:
            await self._set_finalizer(
                self._context.encryptions.get(key) or encryption, present=False
            )

    async def _set_finalizer(self, encryption: Object, *, present: bool) -> Object:
        return await self._context.set_finalizer(
            self._context.encryptions, encryption, names.KEYS_FINALIZER, present=present
        )


def _check_compatible(tenant: Object, ring: Keyring, leaving: bool) -> None:
    if leaving and not ring.keys:
        return
    extra = dig(tenant, "spec.controlPlane.deployment.extraArgs.apiServer", [])
    if not ring.keys and "encryption-provider-config" in map(flags.flag_name, extra):
        raise Stalled(
            "OwnConfiguration",
            "The tenant has its own --encryption-provider-config. Rewrite its data with the "
            "identity provider, and remove the flag.",
        )
    if names.keeps_more_than_events_elsewhere(tenant):
        raise Stalled(
            "DataElsewhere",
            "The tenant keeps more than events in spec.dataStoreOverrides, where no rotation "
            "could be proven. Remove them.",
        )
