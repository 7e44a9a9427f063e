"""Takes a keyring through its phases. Each is stored before it is acted on."""

import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from hangar._api import names
from hangar._controllers.context import Context
from hangar._controllers.encryption import census, rewrite
from hangar._controllers.encryption.census import PLAIN_TEXT, Census
from hangar._controllers.tenant.inside import manager_client
from hangar._kube.objects import Object, condition_of, key_of, secret_data
from hangar._kube.verbs import ApiError, Unreachable
from hangar._plan import credentials
from hangar._plan.encryption.keyring import PLAIN, Keyring
from hangar._support.errors import Stalled, Waiting

_RECOUNT_SECONDS = 300
_FRUITLESS_ROUNDS = 3
_DOING = {
    "Distributing": "Giving every replica the new key to read with.",
    "Promoting": "Having every replica write the new way.",
    "Retiring": "Taking the old key away.",
}


@dataclass
class Memory:
    objects: Counter[str] | None = None
    absent: frozenset[str] = frozenset()
    """The resources of which nothing is stored."""
    counted_at: float = -math.inf
    fewest_stale: float = math.inf
    fruitless: int = 0


class Rotation:
    def __init__(
        self,
        context: Context,
        encryption: Object,
        tenant: Object,
        memory: Memory,
        report: Callable[[Waiting], Awaitable[None]],
    ) -> None:
        self._context = context
        self._tenant = tenant
        self._key = key_of(encryption)
        self._memory = memory
        self._report = report

    async def advance(self, quietly: bool) -> None:
        """Raises NotReady until the keyring is complete."""
        keyrings = self._context.keyrings
        while ring := keyrings.of(self._key):
            due = time.monotonic() > self._memory.counted_at + _RECOUNT_SECONDS
            if ring.phase == "Rewriting":
                await self._rewrite(ring, quietly)
            elif ring.phase != "Complete" and keyrings.is_served(self._key, ring):
                self._memory.fewest_stale = math.inf
                await keyrings.save(self._key, ring.once_served())
            elif due and (ring.keys or ring.retired):
                await self._count(ring)
            elif ring.phase == "Complete":
                return
            elif stalled := condition_of(self._tenant, names.STALLED):
                raise Stalled("TenantStalled", f"The tenant cannot roll: {stalled['message']}")
            else:
                raise Waiting(ring.phase, _DOING[ring.phase])

    async def _count(self, ring: Keyring) -> Census:
        """And change the keyring as the count demands. No restore or backup runs meanwhile."""
        context = self._context
        async with context.data_turns.take(self._key, "the count of its encrypted objects"):
            if names.is_between_datastores(
                tenant := context.tenants.get(self._key) or self._tenant
            ):
                raise Waiting("TenantBusy", "Waiting for the tenant.", retry_after=0.5)
            async with context.keyspace(tenant) as (keyspace, _):
                found = await census.take(keyspace, ring)
            self._memory.objects, self._memory.counted_at = found.objects, time.monotonic()
            covered = frozenset(resource for key in ring.keys for resource in key.resources)
            self._memory.absent = covered - found.resources
            if any(key.name in found.objects for key in ring.retired) or (
                found.stale and ring.phase in ("Retiring", "Complete")
            ):
                await context.keyrings.save(self._key, ring.reopened(found.objects))
            elif ring.phase == "Rewriting" and not found.stale:
                await context.keyrings.save(self._key, ring.once_proven())
        return found

    async def _rewrite(self, ring: Keyring, quietly: bool) -> None:
        found, memory = await self._count(ring), self._memory
        if self._context.keyrings.of(self._key) != ring:
            return
        if foreign := found.objects.keys() - {PLAIN_TEXT, *(key.name for key in ring.keys)}:
            raise Stalled(
                "UnknownKey",
                f"The datastore has values under the key {min(foreign)[:100]!r}, which the "
                "keyring lacks. Restore the tenant from a backup.",
                retry_after=30,
            )
        workload = names.tenant_workload(self._key)
        if not any(
            r.updated and r.address for r in self._context.runtime.status(workload).replicas
        ):
            stopped = names.is_stopped(self._tenant)
            message = f"The change stands, and rewriting ({found.stale} left) needs the tenant."
            if stopped:
                raise Stalled("TenantStopped", f"{message} Start it.")
            raise Waiting("Rewriting", message, retry_after=2)
        memory.fruitless = memory.fruitless + 1 if found.stale >= memory.fewest_stale else 0
        memory.fewest_stale = min(found.stale, memory.fewest_stale)
        in_vain = memory.fruitless >= _FRUITLESS_ROUNDS
        if not (quietly or memory.fruitless):
            verb = "Decrypting" if ring.writer == PLAIN else "Rewriting"
            await self._report(Waiting("Rewriting", f"{verb} objects: {found.stale} left."))
        secret = secret_data(self._context.secrets.get(f"{self._key}-{credentials.CA}"))
        try:
            ca = credentials.ROOTS[credentials.CA].complete(secret)
            address = await self._context.runtime.reach(workload)
            async with await manager_client(address, ca, rewrite.AT_ONCE) as client:
                await rewrite.rewrite(client, found.first_stale)
        except (ApiError, Unreachable, ValueError) as error:
            message = f"Waiting for the tenant's API: {error}."
            raise Waiting("Rewriting", message, retry_after=1) from error
        if in_vain and (found := await self._count(ring)).stale:
            raise Stalled(
                "RewriteInVain",
                f"{found.stale} values stay as they were, such as "
                f"{found.first_stale[0][1].decode(errors='replace')[:300]!r}. Check that the "
                "tenant can read it, and that the KMS is healthy.",
                retry_after=30,
            )
        raise Waiting("Rewriting", "Checking the datastore.", retry_after=0)
