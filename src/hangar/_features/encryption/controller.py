"""The Encryption reconciler. It stores the key that the spec asks for, and rotates to it."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from hangar._api.tenant import Tenant, is_paused
from hangar._controller.reconciler import Result, StatusReconciler, set_outcome
from hangar._controller.watches import Watch, source, watches
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption import status
from hangar._features.encryption.desired_key import DesiredKey, RemoteKeyReplaced
from hangar._features.encryption.keyring import Keyring
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.preflight import Preflights
from hangar._features.encryption.resource import (
    ENCRYPTED,
    KEYS_FINALIZER,
    Encryption,
    EncryptionStatus,
)
from hangar._features.encryption.rotation import LastScan, RotateKey
from hangar._features.encryption.status import StatusWriter
from hangar._features.retention.resource import RetainedTenant, by_uid
from hangar._kube.model import READY, STALLED, ObjectMeta
from hangar._runtime.base import Runtime
from hangar._support.errors import NotReady, Stalled, Waiting


def _tenant_changed(tenant: Tenant) -> object:
    return tenant.metadata.generation, tenant.reason, bool(tenant.stall), tenant.awaited_restore


@dataclass(eq=False)
class EncryptionReconciler(StatusReconciler[Encryption]):
    kind = Encryption
    finalizer = KEYS_FINALIZER

    runtime: Runtime
    datastores: DataStores
    keyrings: Keyrings
    writer: StatusWriter
    reseal_journal: Callable[[Tenant], Awaitable[None]]
    """Puts the tenant's history under the key that writes, before the others retire."""

    def __post_init__(self) -> None:
        self._preflights = Preflights(self.keyrings.plugins, self.writer)
        self._scans: defaultdict[str, LastScan] = defaultdict(LastScan)

    def watches(self) -> Iterable[Watch]:
        yield source(self.keyrings.listeners)
        yield watches(Tenant, self._if_encrypted, _tenant_changed)

    def _if_encrypted(self, tenant: Tenant) -> Iterable[str]:
        if tenant.awaited_restore is not None and tenant.key in self._scans:
            self._scans[tenant.key].at = -math.inf  # The restore changes what is stored.
        has_keys = self.hub.get(Encryption, tenant.key) or self.keyrings.secret(tenant.key)
        return [tenant.key] if has_keys else []

    async def reconcile(self, encryption: Encryption) -> Result:
        self.requeue(key := encryption.key, encryption.spec.health_interval_seconds)
        tenant = self._idle_tenant(key)
        if not (ring := self.keyrings.of(key)):
            await self.keyrings.save(key, ring := Keyring.new())
        _check_compatible(tenant, ring)
        await self._rotate(encryption, tenant, ring)
        return Result("Every object is under the write key.")

    async def finalize(self, encryption: Encryption) -> None:
        """Decrypts the data, unless the tenant is going too."""
        if not self.hub.tenant(key := encryption.key):
            return
        self.requeue(key, encryption.spec.health_interval_seconds)
        tenant = self._idle_tenant(key)
        if await self.hub.is_going(key):
            message = "Its namespace is being deleted, which decrypts nothing."
            raise Waiting("TenantBusy", message, retry_after=1)
        if ring := self.keyrings.of(key):
            if ring.keys:
                _check_compatible(tenant, ring)
            await self._rotate(encryption, tenant, ring)

    async def forget(self, key: str) -> None:
        """Keys that are in use, as with data that was kept, get their Encryption back."""
        self._scans.pop(key, None)
        self._preflights.forget(key)
        tenant, ring = self.hub.tenant(key), self.keyrings.if_readable(key)
        if (
            tenant
            and tenant.has_certificates
            and ring
            and ring.keys
            and not self.hub.get(Encryption, key)
        ):
            await self.hub.create(Encryption(ObjectMeta.of(key), ring.as_spec(None)))

    def _idle_tenant(self, key: str) -> Tenant:
        if not (tenant := self.hub.tenant(key)):
            raise Stalled("TenantMissing", f"Hangar has no tenant {key}. Create it.")
        if is_paused(tenant):
            raise Stalled("TenantPaused", "The tenant is paused. Resume it.", retry_after=2)
        # What a restore would go back to must stay readable.
        retained = self.hub.by_index(RetainedTenant, by_uid, tenant.uid)
        restoring = any(one.precedes_restore_of(tenant) for one in retained)
        if restoring or tenant.is_between_datastores or not tenant.has_certificates:
            raise Waiting("TenantBusy", "Waiting for the tenant.", retry_after=0.5)
        return tenant

    async def _rotate(self, encryption: Encryption, tenant: Tenant, ring: Keyring) -> None:
        """Stores any new key that is wanted, and then takes the rotation as far as it can go.

        If the new key is refused, a rotation that is under way still goes on.
        """
        last, tell = self._scans[tenant.key], partial(self.report, encryption)
        if encryption.has_new_request:
            last.at = -math.inf
        desired, refusal = (
            DesiredKey(self.keyrings, self._preflights, encryption, tenant, tell),
            None,
        )
        try:
            await desired.store(ring)
        except RemoteKeyReplaced:
            raise
        except Stalled as error:
            refusal = error
        ring = self.keyrings.of(tenant.key) or ring
        rotation = RotateKey(
            self.hub,
            self.runtime,
            self.datastores,
            self.keyrings,
            self.reseal_journal,
            tenant,
            ring,
            last,
            None if refusal else tell,
        )
        try:
            await rotation.run()
        except Waiting as progress:
            if progress.retry_after is not None:
                self.requeue(tenant.key, progress.retry_after)
            raise refusal or progress from None
        if refusal:
            raise refusal
        if desired.is_queued:
            raise Waiting("Queued", "The next key follows.", retry_after=0)

    async def report(self, encryption: Encryption, outcome: Result | NotReady) -> None:
        if not (stored := self.hub.get(Encryption, encryption.key)):
            return
        draft = Encryption(encryption.metadata, status=stored.status.copy())
        own = EncryptionStatus(phase=draft.status.phase, keys=draft.status.keys)
        # Without a keyring the keys stay listed, which tells that they are missing.
        if ring := self.keyrings.if_readable(encryption.key):
            scan = self._scans[encryption.key].scan
            trying = isinstance(outcome, NotReady) and outcome.reason in (
                "Preflight",
                "PreflightFailed",
            )
            own.phase, own.keys = (
                "Preflight" if trying else ring.phase,
                status.key_statuses(ring, scan),
            )
            draft.set_condition(status.encrypted(ring, scan, stored.last_condition(ENCRYPTED)))
        set_outcome(draft, outcome)
        own.conditions = [c for c in draft.conditions if c.type in (READY, STALLED, ENCRYPTED)]
        own.observed_request = encryption.request
        await self.writer.apply(encryption, status.ROTATION, own)
        await self.hub.announce(draft, stored)


def _check_compatible(tenant: Tenant, ring: Keyring) -> None:
    if not ring.keys and tenant.has_own_encryption_config:
        raise Stalled(
            "OwnConfiguration",
            "The tenant has its own --encryption-provider-config. Rewrite its data with the "
            "identity provider, and remove the flag.",
        )
    if tenant.keeps_more_than_events_elsewhere:
        raise Stalled(
            "DataElsewhere",
            "The tenant keeps more than events in spec.dataStoreOverrides, where no rotation "
            "could be proven. Remove them.",
        )
