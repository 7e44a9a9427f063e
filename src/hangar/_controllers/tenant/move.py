"""The part of a migration that takes long, and so runs beside the tenant's passes."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from hangar._api import names
from hangar._controllers.encryption.recrypt import Cipher
from hangar._data.copying import Mirror
from hangar._datastores.base import Account, Driver, Owner
from hangar._kube.objects import Object, dig
from hangar._support.errors import Stalled

MAX_FILLING_WRITES = 1_000_000


class Move:
    """It stops the tenant's writes only once `may_freeze` is set."""

    def __init__(
        self,
        tenant: Object,
        owner: Owner,
        source: Driver,
        target: Driver,
        cipher: Cipher,
        wake: Callable[[], None],
    ) -> None:
        self.caught_up = False
        self.may_freeze = asyncio.Event()
        self.needs_stop = False
        """Whether the source cannot refuse writes, so that the API servers must stop."""
        self.stopped = asyncio.Event()
        self.frozen_at = 0.0
        self.keys = 0
        self._tenant = tenant
        self._owner = owner
        self._source = source
        self._target = target
        self._cipher = cipher
        self._wake = wake
        self.task = asyncio.create_task(self._run())
        """Gives the account in the target, and its revision."""
        self.task.add_done_callback(lambda _: wake())

    async def cancel(self) -> None:
        self.task.cancel()
        await asyncio.gather(self.task, return_exceptions=True)

    async def _run(self) -> tuple[Account, int]:
        if not (old := await self._source.account_of(self._owner)):
            name = self._source.settings.name
            raise Stalled("DataMissing", f"DataStore {name} has no record of it. Restore it.")
        async with self._source.keyspace(old) as source:
            leads = await self._can_lead(await source.revision())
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
        self._wake()
        await event.wait()

    async def _can_lead(self, revision: int) -> bool:
        if (gap := await self._target.writes_to_reach(revision)) <= MAX_FILLING_WRITES:
            return True
        if names.is_switched_on(self._tenant, names.LOWER_REVISION_ANNOTATION):
            return False
        raise Stalled(
            "RevisionGap",
            f"The target is {gap} revisions behind, and a running etcd gains only one with each "
            "write. Advance it by restoring its own snapshot with bumpRevision. Or add "
            "--accept-lower-revision, and afterwards restart every kubelet and controller.",
        )

    async def _open_account(self, old: Account) -> Account:
        """With the same names, if they are free: encrypted values can depend on the prefix."""
        target, owner = self._target, self._owner
        if found := await target.verify(owner):
            return found
        try:
            return await target.share(owner, old._replace(prefix=old.key_prefix))
        except Stalled as refusal:
            if refusal.reason != "NameRefused":
                raise
        schema, user = (dig(self._tenant, f"spec.dataStore{f}") for f in ("Schema", "Username"))
        try:
            return await target.claim(owner, schema, user, old.key_prefix)
        except Stalled as refusal:
            if refusal.reason != "NameRefused":
                raise
            cause = str(refusal).partition(". ")[0]
            raise Stalled(
                refusal.reason, f"There, {cause}. Choose another DataStore."
            ) from refusal
