"""The part of a migration that takes long, and so runs beside the tenant's reconciles."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from hangar._api.tenant import LOWER_REVISION_ANNOTATION, Tenant
from hangar._features.datastore.accounts import Accounts
from hangar._features.encryption.cipher import Cipher
from hangar._features.encryption.keyrings import Keyrings
from hangar._storage.base import Account, Driver, NameRefused, owner_of
from hangar._storage.copying import MAX_FILLING_WRITES, Mirror
from hangar._support.errors import Stalled


class Transfer:
    """It stops the tenant's writes only once `may_freeze` is set."""

    def __init__(
        self,
        tenant: Tenant,
        source: Driver,
        target: Driver,
        accounts: Accounts,
        keyrings: Keyrings,
    ) -> None:
        self.caught_up = False
        self.may_freeze = asyncio.Event()
        self.needs_stop = False
        """Whether the source cannot refuse writes, so that the API servers must stop."""
        self.stopped = asyncio.Event()
        self.frozen_at = 0.0
        self.keys = 0
        self._tenant = tenant
        self._owner = owner_of(tenant)
        self._source = source
        self._target = target
        self._accounts = accounts
        self._cipher = Cipher(keyrings, tenant)
        self._requeue = partial(keyrings.hub.requeue, Tenant, tenant.key)
        self.task = asyncio.create_task(self._run())
        """Gives the account in the target, and its revision."""
        self.task.add_done_callback(lambda _: self._requeue())

    async def cancel(self) -> None:
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)

    async def _run(self) -> tuple[Account, int]:
        if not (old := await self._source.account_of(self._owner)):
            name = self._source.settings.name
            raise Stalled("DataMissing", f"DataStore {name} has no record of it. Restore it.")
        async with self._source.keyspace(old) as source:
            leads = await self._can_lead(await source.revision())
            async with self._accounts.admitting(self._target, self._owner):
                new = await self._open_account(old)
            async with self._target.keyspace(new) as target, self._cipher as cipher:
                moved = partial(cipher.moved, prefix=old.key_prefix, new_prefix=new.key_prefix)
                mirror = Mirror(source, target, moved, leads=leads, shared=not old.prefix)
                await mirror.copy()
                self.caught_up = True
                await self._until(self.may_freeze)
                self.frozen_at = time.monotonic()
                if not await source.fence():
                    self.needs_stop = True
                    await self._until(self.stopped)
                revision = await mirror.finish()
                self.keys = mirror.keys
                return new, revision

    async def _until(self, event: asyncio.Event) -> None:
        self._requeue()
        await event.wait()

    async def _can_lead(self, revision: int) -> bool:
        if (gap := await self._target.writes_to_reach(revision)) <= MAX_FILLING_WRITES:
            return True
        if self._tenant.is_switched_on(LOWER_REVISION_ANNOTATION):
            return False
        raise Stalled(
            "RevisionGap",
            f"The target is {gap} revisions behind, and a running etcd gains only one with each "
            "write. Advance it by restoring its own snapshot with bumpRevision. Or add "
            "--accept-lower-revision, and afterwards restart every kubelet and controller.",
        )

    async def _open_account(self, old: Account) -> Account:
        """With the same names, if they are free: encrypted values can depend on the prefix."""
        target, owner, spec = self._target, self._owner, self._tenant.spec
        if not await target.account_of(owner):  # It may be coming back to where it is retained.
            await self._accounts.make_way(target, old, owner)
        if found := await target.account_of(owner):
            await target.grant(found)
            return found
        with suppress(NameRefused):
            return await target.share(owner, old._replace(prefix=old.key_prefix))
        chosen = spec.data_store_schema or None, spec.data_store_username or None
        try:
            return await target.claim(owner, *chosen, old.key_prefix)
        except NameRefused as refusal:
            message = f"There, {refusal.cause}. Choose another DataStore."
            raise Stalled(refusal.reason, message) from refusal
