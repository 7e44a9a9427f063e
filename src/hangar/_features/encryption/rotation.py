"""Takes a keyring through its phases, which are stored in the keyring itself.

    Phase         Ends when                               By
    Distributing  every replica reads with the new key    Keyring.once_served
    Promoting     every replica writes with it            Keyring.once_served
    Rewriting     a scan finds nothing under another key  Keyring.once_proven
    Retiring      no replica has the old key              Keyring.once_served
    Complete      a scan finds an old key again           Keyring.reopened

A step replaces `ring` with what that method returns, which is what changes the phase.

Enabling encryption and decrypting are rotations too: from, and to, the key that is plain text.
"""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

from hangar._api.tenant import MIGRATION, Tenant
from hangar._controller.operation import Operation, Step
from hangar._features.datastore.connections import DataStores
from hangar._features.encryption import rewrite
from hangar._features.encryption.keyring import PLAIN, Keyring
from hangar._features.encryption.keyrings import Keyrings
from hangar._features.encryption.scan import PLAIN_TEXT, StorageScan, scan_storage
from hangar._features.tenant.client import connect
from hangar._runtime.base import Runtime
from hangar._support.errors import Failed, Stalled, Waiting

_RESCAN_SECONDS = 300
_FRUITLESS_ROUNDS = 3
_DOING = {
    "Distributing": "Giving every replica the new key to read with.",
    "Promoting": "Having every replica write the new way.",
    "Retiring": "Taking the old key away.",
}


@dataclass
class LastScan:
    """What the manager remembers of one tenant between reconciles."""

    scan: StorageScan | None = None
    at: float = -math.inf
    fewest_stale: float = math.inf
    fruitless: int = 0


@dataclass(eq=False)
class RotateKey(Operation):
    runtime: Runtime
    datastores: DataStores
    keyrings: Keyrings
    reseal_journal: Callable[[Tenant], Awaitable[None]]
    tenant: Tenant
    ring: Keyring
    last: LastScan
    tell: Callable[[Waiting], Awaitable[None]] | None

    @property
    def phase(self) -> str:
        return self.ring.phase

    @property
    def title(self) -> str:
        return "the scan of the tenant's encrypted objects"

    def waits_for(self, holder: str) -> bool:
        """A new tenant is encrypted before the Restore that holds it can write."""
        return holder == MIGRATION

    def steps(self) -> Mapping[str, Step]:
        return dict.fromkeys(_DOING, self._await_replicas) | {"Rewriting": self._rewrite}

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        """The keyring has that phase already."""
        if self.ring != self.keyrings.of(self.tenant.key):
            await self.keyrings.save(self.tenant.key, self.ring)

    async def run(self) -> None:
        """A scan can find values that were not there before, which begins another rotation."""
        await super().run()
        if self._is_scan_due:
            await self._scan()
            await super().run()

    @property
    def _is_scan_due(self) -> bool:
        has_keys = self.ring.keys or self.ring.retired
        return bool(has_keys) and time.monotonic() > self.last.at + _RESCAN_SECONDS

    async def _await_replicas(self) -> str:
        if self.keyrings.is_served(self.tenant.key, self.ring):
            self.ring, self.last.fewest_stale = self.ring.once_served(), math.inf
        elif self._is_scan_due:
            await self._scan()
        elif stall := self.tenant.stall:
            raise Stalled("TenantStalled", f"The tenant cannot roll: {stall.message}")
        else:
            raise Waiting(self.phase, _DOING[self.phase])
        return self.phase

    async def _scan(self) -> StorageScan:
        """What it proves is stored while the tenant is held, so that no restore comes between."""
        async with self.hold(self.tenant.key):
            ring, tenant = self.ring, self.hub.get(Tenant, self.tenant.key) or self.tenant
            async with self.datastores.keyspace(tenant) as (keyspace, _):
                self.last.scan = scan = await scan_storage(keyspace, ring)
            self.last.at = time.monotonic()
            is_back = any(key.name in scan.objects for key in ring.retired)
            if is_back or (scan.stale and ring.phase in ("Retiring", "Complete")):
                self.ring = ring.reopened(scan.objects)
            elif ring.phase == "Rewriting" and not scan.stale:
                await self.reseal_journal(tenant)
                self.ring = ring.once_proven()
            await self.store(self.phase)
        return scan

    async def _rewrite(self) -> str:
        scan, last = await self._scan(), self.last
        if self.phase != "Rewriting":
            return self.phase
        self._check_rewritable(scan)
        last.fruitless = last.fruitless + 1 if scan.stale >= last.fewest_stale else 0
        last.fewest_stale = min(scan.stale, last.fewest_stale)
        if self.tell and not last.fruitless:
            verb = "Decrypting" if self.ring.writer == PLAIN else "Rewriting"
            await self.tell(Waiting("Rewriting", f"{verb} objects: {scan.stale} left."))
        key = self.tenant.key
        async with connect(self.hub, self.runtime, key, "Rewriting", rewrite.AT_ONCE) as client:
            await rewrite.rewrite(client, scan.first_stale)
        if last.fruitless >= _FRUITLESS_ROUNDS and (scan := await self._scan()).stale:
            raise Stalled(
                "RewriteInVain",
                f"{scan.stale} values stay as they were, such as "
                f"{scan.first_stale[0][1].decode(errors='replace')[:300]!r}. Check that the "
                "tenant can read it, and that the KMS is healthy.",
                retry_after=30,
            )
        raise Waiting("Rewriting", "Checking the datastore.", retry_after=0)

    def _check_rewritable(self, scan: StorageScan) -> None:
        if foreign := scan.objects.keys() - {PLAIN_TEXT, *(key.name for key in self.ring.keys)}:
            raise Stalled(
                "UnknownKey",
                f"The datastore has values under the key {min(foreign)[:100]!r}, which the "
                "keyring lacks. Restore the tenant from a backup.",
                retry_after=30,
            )
        replicas = self.runtime.status(self.tenant.workload_name).replicas
        if not any(replica.updated and replica.address for replica in replicas):
            message = f"The change stands, and rewriting ({scan.stale} left) needs the tenant."
            if self.tenant.is_stopped:
                raise Stalled("TenantStopped", f"{message} Start it.")
            raise Waiting("Rewriting", message, retry_after=2)
