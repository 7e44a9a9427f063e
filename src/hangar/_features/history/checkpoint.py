"""The Checkpoint reconciler. A checkpoint is a mark in the journal, so it copies no object.

Pending -> Complete or Failed
"""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from hangar._api.job import COMPLETE, PENDING, by_tenant
from hangar._api.tenant import Tenant
from hangar._controller.hub import HubClient
from hangar._controller.job import JobOperation, JobReconciler
from hangar._controller.operation import Step, failing
from hangar._controller.watches import Watch, watches
from hangar._features.history.disks import Disks
from hangar._features.history.journal import JournalDamaged
from hangar._features.history.journals import Journals
from hangar._features.history.plan.head import Mark, seconds_in, stamp
from hangar._features.history.recorder import Recorder
from hangar._features.history.resource import (
    CHECKPOINT_FINALIZER,
    Checkpoint,
    CheckpointSpec,
    Reset,
)
from hangar._features.history.settling import Replicas
from hangar._kube.model import ObjectMeta
from hangar._runtime.base import Runtime
from hangar._support.errors import BadInput, Waiting

MAX_CHECKPOINTS = 100
_CONTROLLER_SECONDS = 1
_RESYNC_SECONDS = 600
"""Timers stand still while a laptop sleeps."""


async def list_checkpoint(hub: HubClient, tenant: Tenant, name: str, mark: Mark) -> None:
    """Make the resource for one that the journal has."""
    spec = CheckpointSpec(tenant.name, stamp(mark.expires_at) if mark.expires_at else "")
    metadata = ObjectMeta.of(tenant.beside(name), finalizers=[CHECKPOINT_FINALIZER])
    if not await hub.is_going(tenant.key):
        await hub.apply(Checkpoint(metadata, spec))


def _expiry(checkpoint: Checkpoint) -> float | None:
    with suppress(BadInput):
        return seconds_in(checkpoint.spec.expires_at)
    return None


@dataclass(eq=False)
class CheckpointReconciler(JobReconciler[Checkpoint]):
    kind = Checkpoint
    finalizer = CHECKPOINT_FINALIZER

    runtime: Runtime
    journals: Journals
    disks: Disks

    def watches(self) -> Iterable[Watch]:
        def own(tenant: Tenant) -> list[str]:
            every = self.hub.by_index(Checkpoint, by_tenant, tenant.key)
            return [one.key for one in every if one.status.tenant_uid == tenant.uid]

        yield watches(Tenant, own, lambda tenant: (tenant.uid, tenant.is_deleting))

    def operation(self, checkpoint: Checkpoint) -> "TakeCheckpoint":
        return TakeCheckpoint(self.hub, checkpoint, self.runtime, self.journals, self.disks)

    async def clean_up(self, checkpoint: Checkpoint) -> float | None:
        left = (_expiry(checkpoint) or math.inf) - time.time()
        if left <= 0 or (checkpoint.phase == COMPLETE and not self._tenant_of(checkpoint)):
            await self.hub.delete(checkpoint)
        return min(left, _RESYNC_SECONDS) if 0 < left < math.inf else None

    async def finalize(self, checkpoint: Checkpoint) -> None:
        """When its tenant is deleted, the mark stays with the data, for an undelete."""
        if not (tenant := self._tenant_of(checkpoint)) or await self.hub.is_going(tenant.key):
            return
        for reset in self.hub.by_index(Reset, by_tenant, tenant.key):
            is_its = reset.status.checkpoint == checkpoint.name
            if is_its and reset.status.tenant_uid == tenant.uid and not reset.is_finished:
                raise Waiting("InUse", f"Waiting for {reset.title}.", retry_after=0.5)
        await self.disks.erase(tenant, checkpoint.uid)
        with suppress(BadInput, JournalDamaged):
            async with self.journals.loaded(tenant, create=False) as recorder:
                if mark := recorder.head.marks.get(checkpoint.name):
                    await self.disks.erase(tenant, mark.uid)
                    del recorder.head.marks[checkpoint.name]
                    await recorder.journal.commit()
        self.journals.wake(tenant.key, 0)

    def _tenant_of(self, checkpoint: Checkpoint) -> Tenant | None:
        tenant = self.hub.tenant(checkpoint.beside(checkpoint.spec.tenant))
        is_its = tenant and checkpoint.status.tenant_uid in ("", tenant.uid)
        return tenant if tenant and is_its and tenant.has_certificates else None


@dataclass(eq=False)
class TakeCheckpoint(JobOperation[Checkpoint]):
    runtime: Runtime
    journals: Journals
    disks: Disks

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._take}

    def describe(self, phase: str) -> str:
        return f"It has tenant {self.job.spec.tenant} as of {self.job.status.taken_at}."

    async def _take(self) -> str:
        checkpoint, status = self.job, self.job.status
        with failing():
            async with self.hold_settled(checkpoint.beside(checkpoint.spec.tenant)) as tenant:
                # What controllers are in the middle of, they would do again after each reset.
                async with Replicas.of(self.hub, self.runtime, tenant) as replicas:
                    await replicas.await_controllers(_CONTROLLER_SECONDS)
                async with self.journals.open(tenant, create=True) as recorder:
                    found = recorder.head.marks.get(checkpoint.name)
                    mark = found or await self._mark(tenant, recorder)
        status.tenant_uid, status.taken_at = tenant.uid, stamp(mark.time)
        status.nodes, status.existed = mark.nodes, mark.uid != checkpoint.uid
        return COMPLETE

    async def _mark(self, tenant: Tenant, recorder: Recorder) -> Mark:
        marks = recorder.head.marks
        if (
            sum(one.is_checkpoint and not one.expires_at for one in marks.values())
            >= MAX_CHECKPOINTS
        ):
            raise BadInput(f"Tenant {tenant.name} has {MAX_CHECKPOINTS} checkpoints. Delete some.")
        mark = Mark(recorder.position, time.time(), self.job.uid, _expiry(self.job), True)
        await self.disks.save(tenant, mark)
        marks[self.job.name] = mark
        await recorder.flush()
        return mark
