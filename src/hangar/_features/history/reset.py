"""The Reset reconciler. It writes to the datastore while the API servers go on serving.

    Pending -> Writing -> RestoringDisks -> Restarting -> Complete
       `-> Failed

Pending marks the position to return to. Only a checkpoint with nodes has disks to restore, and
the control plane restarts only where its caches could not be put right otherwise.
"""

import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from hangar._api.job import COMPLETE, PENDING
from hangar._api.tenant import RESTART_ANNOTATION, Tenant
from hangar._controller.job import JobOperation, JobReconciler, delete_after
from hangar._controller.operation import Step, failing
from hangar._features.encryption.cipher import Cipher
from hangar._features.history.checkpoint import list_checkpoint
from hangar._features.history.disks import Disks
from hangar._features.history.journals import Journals
from hangar._features.history.plan import head as heads
from hangar._features.history.plan.head import Mark
from hangar._features.history.plan.settings import DEFAULT_SECONDS
from hangar._features.history.plan.writes import revives_a_co_owner
from hangar._features.history.recorder import Recorder
from hangar._features.history.resource import Reset
from hangar._features.history.rewind import Plan, Rewind
from hangar._features.history.settling import Replicas
from hangar._runtime.base import Runtime
from hangar._support import clock
from hangar._support.digest import digest
from hangar._support.errors import BadInput, Stalled, Waiting

_REMEMBERED = 200
_BOOTSTRAPPED = (b"/kube-system/", b"/kube-public/", b"/default/kubernetes", b"kubeadm")


def _identity(reset: Reset) -> str:
    return digest([reset.name, reset.spec.to_dict()])


def _pin(reset: Reset) -> str:
    """No Checkpoint's name has a colon."""
    return f"reset:{reset.uid}"


@dataclass(eq=False)
class ResetReconciler(JobReconciler[Reset]):
    kind = Reset

    runtime: Runtime
    journals: Journals
    disks: Disks
    repair: Callable[[str], Awaitable[None]]
    """Has what the manager keeps inside that tenant looked at again."""

    def operation(self, reset: Reset) -> "RunReset":
        return RunReset(self.hub, reset, self.runtime, self.journals, self.disks, self.repair)

    async def clean_up(self, reset: Reset) -> float | None:
        self.journals.unpin(reset.beside(reset.spec.tenant), _pin(reset))
        return await delete_after(self.hub, reset, reset.spec.ttl_seconds_after_finished)


@dataclass(eq=False)
class RunReset(JobOperation[Reset]):
    runtime: Runtime
    journals: Journals
    disks: Disks
    repair: Callable[[str], Awaitable[None]]

    def __post_init__(self) -> None:
        self._key = self.job.beside(self.job.spec.tenant)
        self._plan: Plan | None = None

    def steps(self) -> Mapping[str, Step]:
        return {
            PENDING: self._prepare,
            "Writing": self._write,
            "RestoringDisks": self._restore_disks,
            "Restarting": self._restart,
        }

    def describe(self, phase: str) -> str:
        name, status = self.job.spec.tenant, self.job.status
        if phase == "Restarting" and status.restart_reason:
            return f"Restarting the control plane, as {status.restart_reason}."
        if phase != COMPLETE:
            return {"Writing": f"Writing into tenant {name}."}.get(phase, "Restarting the nodes.")
        if status.objects is None:
            return (
                f"It was applied to tenant {name} before, so nothing was done. To reset again, "
                "create a Reset with another name."
            )
        return f"Wrote {status.objects} objects into tenant {name}."

    async def _prepare(self) -> str:
        reset, status = self.job, self.job.status
        with failing():
            async with (
                self.hold_settled(self._key) as tenant,
                self.journals.open(tenant) as recorder,
                Cipher(self.journals.keyrings, tenant) as cipher,
            ):
                head, status.tenant_uid = recorder.head, tenant.uid
                if _identity(reset) in head.resets:
                    return COMPLETE
                target = await self._target(tenant, recorder)
                rewind = Rewind(self.journals, tenant, cipher, target.position, reset.spec.only)
                self._check(recorder, target, plan := await rewind.plan(recorder))
                await plan.own_encryption.check(
                    recorder.feed.keyspace.pages(recorder.subscription.revision)
                )
                head.marks[_pin(reset)], status.objects = target, len(plan.writes)
                await self._commit(tenant, recorder)
        self._plan = plan
        return "Writing"

    async def _target(self, tenant: Tenant, recorder: Recorder) -> Mark:
        """It is a mark of its own, so that it outlasts the Checkpoint and any trimming."""
        spec, head, now = self.job.spec, recorder.head, time.time()
        if spec.at:
            heads.check_time(head, moment := heads.seconds_in(spec.at), now)
            found = Mark(await recorder.position_at(moment), moment, self.job.uid)
        else:
            self.job.status.checkpoint = heads.checkpoint_named(head, tenant.name, spec.checkpoint)
            found = head.marks[self.job.status.checkpoint]
        found = replace(found, is_checkpoint=False, expires_at=now + DEFAULT_SECONDS)
        await self.disks.check(tenant, found := replace(found, nodes=[]) if spec.only else found)
        return found

    def _check(self, recorder: Recorder, target: Mark, plan: Plan) -> None:
        reason = ""
        if plan.selection:
            plan.selection.check()
            if plan.selection.needs_allocators_repaired:
                reason = "it must learn which addresses and node ports are taken"
        elif target.position < recorder.head.upgraded_at:
            reason = "it was upgraded since, and must add its default roles again"
        if revives_a_co_owner(plan.revived, plan.writes):
            reason = reason or "its garbage collector takes an owner that is back for deleted"
        self.job.status.restart_reason = reason

    async def _commit(self, tenant: Tenant, recorder: Recorder) -> None:
        """A rewind to a time first gets a checkpoint by which it can be undone."""
        marks, now = recorder.head.marks, time.time()
        name = f"{tenant.name}.undo-{self.job.uid[:6]}" if self.job.spec.at else ""
        if name:
            expiry = now + max(recorder.settings.seconds, DEFAULT_SECONDS)
            marks[name] = Mark(recorder.position, now, self.job.uid, expiry, is_checkpoint=True)
        await recorder.flush()
        if name:
            await list_checkpoint(self.hub, tenant, name, marks[name])
        self.job.status.undo_checkpoint = name

    async def _same_tenant(self) -> Tenant | None:
        tenant = self.hub.tenant(self._key)
        if tenant and tenant.uid == self.job.status.tenant_uid:
            return tenant
        await self.fail(f"Tenant {self.job.spec.tenant} was deleted meanwhile.")
        return None

    async def _pinned(self, tenant: Tenant) -> Mark | None:
        with suppress(BadInput):
            async with self.journals.loaded(tenant, create=False) as recorder:
                if mark := recorder.head.marks.get(_pin(self.job)):
                    if self._plan and self._plan.recorder is not recorder:
                        self._plan = None
                    return mark
        await self.fail("The tenant's journal has lost that state meanwhile. Reset it again.")
        return None

    async def _write(self) -> str | None:
        status = self.job.status
        if not await self._same_tenant():
            return None
        async with self.hold_settled(self._key) as tenant:
            if not (target := await self._pinned(tenant)):
                return None
            await self.disks.switch_off(tenant, target)
            async with (
                Cipher(self.journals.keyrings, tenant) as cipher,
                Replicas.of(self.hub, self.runtime, tenant) as replicas,
            ):
                rewind = Rewind(self.journals, tenant, cipher, target.position, self.job.spec.only)
                first, self._plan = self._plan, None
                status.changed_again = (await rewind.run(replicas, first))[:20]
        # Without the first plan, an earlier attempt may have done the writing.
        status.objects = max(len(rewind.written), 0 if first else status.objects or 0)
        if not first or any(part in key for key in rewind.written for part in _BOOTSTRAPPED):
            await self.repair(tenant.key)
        if rewind.has_stale_caches:
            status.restart_reason = "an API server has not seen the changes"
        if status.restart_reason:
            await self.hub.annotate(tenant, {RESTART_ANNOTATION: clock.now().isoformat()})
        if target.nodes:
            return "RestoringDisks"
        return "Restarting" if status.restart_reason else await self._complete(tenant)

    async def _complete(self, tenant: Tenant) -> str:
        """A repository may create it again, unless its name is a generated one."""
        if not self.job.metadata.generate_name:
            with suppress(BadInput):
                async with self.journals.loaded(tenant, create=False) as recorder:
                    head = recorder.head
                    head.resets = [*head.resets, _identity(self.job)][-_REMEMBERED:]
                    await recorder.journal.commit()
        return COMPLETE

    async def _restore_disks(self) -> str | None:
        if not ((tenant := await self._same_tenant()) and (target := await self._pinned(tenant))):
            return None
        async with self.hold(tenant.key):
            await self.disks.restore(tenant, target)
        return "Restarting"

    async def _restart(self) -> str | None:
        if not (tenant := await self._same_tenant()):
            return None
        is_due = tenant.status.restarted_at != tenant.annotations.get(RESTART_ANNOTATION, "")
        is_running = self.runtime.status(tenant.workload_name).replicas
        if self.job.status.restart_reason and is_due and is_running:
            if tenant.stall:
                raise Stalled("TenantStalled", f"{tenant.title}: {tenant.message}", retry_after=1)
            raise Waiting("Restarting", self.describe("Restarting"), retry_after=0.1)
        await self.disks.await_nodes(tenant)
        return await self._complete(tenant)
