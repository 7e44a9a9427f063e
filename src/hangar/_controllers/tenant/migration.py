"""Moves a tenant to another DataStore. The state is status.migration.

    Copying -> Freezing -> Switching -> Cleaning -> Complete
       `----------`-----------`--> Returning -> Failed

Each phase is stored before it is acted on, so a change of phase ends the pass.
"""

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import NoReturn

from hangar._api import names
from hangar._controllers.context import Context, owner_of
from hangar._controllers.encryption.recrypt import Cipher
from hangar._controllers.tenant.move import Move
from hangar._controllers.tenant.shards import Shards
from hangar._controllers.tenant.storage import TenantStorage
from hangar._datastores.base import Driver
from hangar._datastores.names import is_random
from hangar._kube.objects import Object, annotations_of, dig, is_deleting, key_of
from hangar._plan import shards
from hangar._plan.status import StatusDraft
from hangar._support import clock
from hangar._support.errors import HangarError, NotReady, Stalled, Waiting

_AT_ONCE = 3
_RETRY_AFTER = timedelta(minutes=10)
_SWITCH_DEADLINE = timedelta(minutes=5)
_DOING = {
    "Copying": "Copying its data to DataStore {target}.",
    "Freezing": "Writes are paused, to catch up with the last of them.",
    "Switching": "Starting on DataStore {target}.",
    "Cleaning": "Erasing its data in DataStore {source}.",
    "Complete": "It has moved to DataStore {target}.",
    "Returning": "Going back to DataStore {source}.",
    "Failed": "It stays on DataStore {source}.",
}


def _attempt(tenant: Object) -> str:
    """What a user changes to have a failed migration tried again at once."""
    marks = names.LOWER_REVISION_ANNOTATION, names.REQUEST_ANNOTATION
    asked = "".join(annotations_of(tenant).get(mark, "")[:40] for mark in marks)
    return f"{tenant['metadata']['generation']}{asked}"


def _age(record: Object) -> timedelta:
    return clock.now() - datetime.fromisoformat(record["since"])


def _progress(record: Object, retry_after: float) -> Waiting:
    return Waiting(
        names.MIGRATING, _DOING[record["phase"]].format(**record), retry_after=retry_after
    )


class Migrations:
    def __init__(
        self,
        context: Context,
        storage: TenantStorage,
        choices: Shards,
        wake: Callable[[str], None],
    ) -> None:
        self._context = context
        self._storage = storage
        self._choices = choices
        self._wake = wake
        self._moves: dict[str, Move] = {}

    async def close(self) -> None:
        for key in list(self._moves):
            await self.abandon(key)

    async def abandon(self, key: str) -> None:
        if move := self._moves.pop(key, None):
            await move.cancel()

    def stops(self, key: str) -> bool:
        """Whether the tenant must have no replicas just now."""
        return key in self._moves and self._moves[key].needs_stop

    async def advance(self, tenant: Object, status: StatusDraft) -> NotReady | None:
        """Comes first in a pass. Returns what to report, unless the pass has worse."""
        step = _Step(self._context, tenant, status)
        try:
            match step.record.get("phase"):
                case "Copying" | "Freezing":
                    await self._copy(step)
                case "Switching":
                    if move := self._moves.get(step.key):
                        move.needs_stop = False
                case "Cleaning":
                    await self._clean(step)
                case "Returning":
                    await self._return(step)
                case _:
                    await self.abandon(step.key)
                    return await self._begin(step)
        except _NextPhase:
            raise _progress(step.record, 0) from None
        except NotReady as obstacle:
            return obstacle
        return _progress(step.record, 10)

    async def _driver(self, name: str) -> Driver:
        if trouble := self._storage.trouble_with(name):
            raise trouble
        return await self._context.connections.driver(self._context.datastores.get(name))

    def _wanted(self, tenant: Object, source: str) -> str | None:
        """None stands for any other."""
        draining = shards.is_draining(self._context.datastores.get(source))
        return str(dig(tenant, "spec.dataStore") or "") or (None if draining else source)

    async def _begin(self, step: "_Step") -> NotReady | None:
        context, tenant, record = self._context, step.tenant, step.record
        source = context.datastore_of(tenant)
        target = self._wanted(tenant, source)
        if target == source or not dig(tenant, "status.storage.setup"):
            return None
        if (
            record.get("phase") == "Failed"
            and record["attempt"] == _attempt(tenant)
            and _age(record) < _RETRY_AFTER
        ):
            message = f"It stays on DataStore {source}. {record['message']}"
            return Stalled("MigrationFailed", message, retry_after=30)
        restore = annotations_of(tenant).get(names.RESTORE_ANNOTATION)
        if restore is not None or len(self._moves) >= _AT_ONCE:
            cause = "other tenants' migrations" if restore is None else f"Restore {restore}"
            return Waiting("MigrationQueued", f"Its migration waits for {cause}.", retry_after=1)
        try:
            target = target or self._choices.choose(tenant)
            await self._check(tenant, source, target)
        except Stalled as cause:
            message = f"It stays on DataStore {source}. {cause}"
            return Stalled("MigrationRefused", message, retry_after=2)
        record.clear()
        record.update(source=source, target=target, attempt=_attempt(tenant))
        return await step.enter("Copying")

    async def _check(self, tenant: Object, source: str, target: str) -> None:
        await self._driver(source)
        driver = await self._driver(target)
        if closed := shards.why_closed(self._context.datastores.get(target)):
            raise closed
        if dig(tenant, "spec.dataStoreOverrides"):
            raise Stalled(
                "DataElsewhere",
                "What spec.dataStoreOverrides keeps elsewhere would not move. Remove them first.",
            )
        setup = tenant["status"]["storage"]["setup"]
        if not is_random(setup["user"]):
            await self._storage.check_siblings(driver, owner_of(tenant), setup["user"])
        # The copy begins by erasing the account's keys.
        if await driver.is_kept(setup["schema"]):
            raise Stalled(
                "DataKept",
                f"DataStore {target} keeps a deleted tenant's data in the schema "
                f"{setup['schema']}. Choose another.",
            )
        if await driver.account_of(owner_of(tenant)):
            raise Stalled(
                "AccountExists",
                f"DataStore {target} already has an account for it, so it may be the same "
                "database, or a copy of it. Choose another.",
            )

    async def _copy(self, step: "_Step") -> None:
        record, move = step.record, self._moves.get(step.key)
        if self._wanted(step.tenant, record["source"]) not in (None, record["target"]):
            await step.enter("Returning", message="The migration was called off.")
        if not move and record["phase"] == "Freezing":
            self._storage.forget(step.key)
            await step.enter("Copying")
        if not move:
            try:
                drivers = [await self._driver(record[end]) for end in ("source", "target")]
            except Stalled as trouble:
                await step.enter("Returning", message=str(trouble))
            wake = partial(self._wake, step.key)
            cipher = Cipher(self._context, step.tenant)
            move = Move(step.tenant, owner_of(step.tenant), drivers[0], drivers[1], cipher, wake)
            self._moves[step.key] = move
        if move.task.done():
            if error := move.task.exception():
                known = isinstance(error, HangarError)
                await step.enter("Returning", message=str(error) if known else repr(error))
            account, revision = move.task.result()
            target = await self._driver(record["target"])
            step.status.storage(record["target"], target.settings.driver, *account)
            await step.enter("Switching", keys=move.keys, revision=revision)
        if record["phase"] == "Copying" and move.caught_up:
            await step.enter("Freezing")
        if record["phase"] == "Freezing":
            move.may_freeze.set()
            workload = self._context.runtime.status(names.tenant_workload(step.key))
            if move.needs_stop and not (workload.replicas or workload.desired):
                move.stopped.set()

    async def conclude(
        self, tenant: Object, status: StatusDraft, obstacle: NotReady | None
    ) -> None:
        """Once a pass has applied its Workload, with what the replicas still lack."""
        step = _Step(self._context, tenant, status)
        if (record := step.record).get("phase") != "Switching":
            return
        workload = self._context.runtime.status(names.tenant_workload(step.key))
        serves = any(replica.updated and replica.address for replica in workload.replicas)
        if serves and (move := self._moves.pop(step.key, None)):
            record["pausedMilliseconds"] = int(1000 * (time.monotonic() - move.frozen_at))
        try:
            if workload.rolled_out:
                await step.enter("Cleaning")
            if not serves and (isinstance(obstacle, Stalled) or _age(record) > _SWITCH_DEADLINE):
                await self._give_up(step, obstacle)
        except _NextPhase:
            raise _progress(record, 0) from None

    async def _give_up(self, step: "_Step", obstacle: NotReady | None) -> None:
        """Only if the target is proven to have taken no write, which going back would lose."""
        record, owner = step.record, owner_of(step.tenant)
        source, target = [await self._driver(record[end]) for end in ("source", "target")]
        old, new = await source.account_of(owner), await target.account_of(owner)
        if not (old and new):
            return
        async with target.keyspace(new) as keyspace:

            async def is_untouched() -> bool:
                changes = keyspace.changes(record["revision"], await keyspace.revision())
                return not any([bool(page) async for page in changes])

            if not await is_untouched():
                return
            self._storage.forget(step.key)  # If we stay, the next pass lifts the fence.
            if not (await keyspace.fence() and await is_untouched()):
                return
        step.status.storage(record["source"], source.settings.driver, *old)
        await step.enter(
            "Returning", message=f"It did not start on {record['target']}: {obstacle}"
        )

    async def _clean(self, step: "_Step") -> None:
        await self.abandon(step.key)
        await self._release(step, step.record["source"])
        await step.enter("Complete")

    async def _return(self, step: "_Step") -> None:
        if step.key in self._moves:
            await self.abandon(step.key)
            self._storage.forget(step.key)  # The rest of this pass then lifts the fence.
        try:
            await self._release(step, step.record["target"])
        except Stalled as trouble:
            message = f"It stays on DataStore {step.record['source']}. {step.record['message']}"
            raise Stalled("MigrationFailed", message, retry_after=2) from trouble
        await step.enter("Failed")

    async def _release(self, step: "_Step", name: str) -> None:
        context, owner = self._context, owner_of(step.tenant)
        staying, leaving = context.datastore_of(step.tenant), context.datastores.get(name)
        # First, as this also lifts a fence. A hub that was restored may be behind the times.
        if not await (await self._driver(staying)).verify(owner, in_use=True):
            raise Stalled(
                "DataMissing",
                f"DataStore {staying} has no record of it, so its copy in {name} is left alone. "
                "Restore a backup.",
                retry_after=5,
            )
        given_up = leaving and is_deleting(leaving) and self._storage.trouble_with(name)
        if name != staying and leaving and not given_up:
            async with context.data_turns.take(
                step.key, "a migration to erase the copy that it has left"
            ):
                await (await self._driver(name)).release(owner, keep_data=False)


class _NextPhase(Exception):
    pass


class _Step:
    def __init__(self, context: Context, tenant: Object, status: StatusDraft) -> None:
        self.tenant = tenant
        self.key = key_of(tenant)
        self.status = status
        self.record: Object = status.status.get("migration", {})
        self._context = context

    async def enter(self, phase: str, **fields: object) -> NoReturn:
        self.record.update(fields, phase=phase, since=clock.timestamp(clock.now()))
        self.status.status["migration"] = self.record
        message = f"From DataStore {self.record['source']} to {self.record['target']}: {phase}."
        await self._context.event(
            self.tenant, f"Migration{phase}", message, warning=phase == "Failed"
        )
        raise _NextPhase
