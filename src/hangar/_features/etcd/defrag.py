"""The EtcdDefrag reconciler. It defragments one member at a time, and the leader last.

Pending -> Running -> Complete or Failed
"""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from hangar._api.job import COMPLETE, FAILED, PENDING
from hangar._controller.job import JobOperation, JobReconciler
from hangar._controller.operation import Step
from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.monitor import Monitor
from hangar._features.etcd.plan import space
from hangar._features.etcd.resource.defrag import EtcdDefrag, EtcdDefragStatus, MemberOutcome
from hangar._storage.etcd.admin import Admin
from hangar._storage.etcd.errors import EtcdError, EtcdUnreachable
from hangar._support import clock
from hangar._support.errors import Failed, Waiting


@dataclass(eq=False)
class EtcdDefragReconciler(JobReconciler[EtcdDefrag]):
    kind = EtcdDefrag

    clusters: Clusters

    def operation(self, defrag: EtcdDefrag) -> "Defragment":
        defrag.status.defragmented = defrag.status.defragmented or 0
        return Defragment(self.hub, defrag, self.clusters)

    async def clean_up(self, defrag: EtcdDefrag) -> float | None:
        if (ttl := defrag.spec.ttl_seconds_after_finished) is None:
            return None
        age = clock.now() - datetime.fromisoformat(defrag.status.completed_at)
        if (left := ttl - age.total_seconds()) > 0:
            return left
        await self.hub.delete(defrag)
        return None


@dataclass(eq=False)
class Defragment(JobOperation[EtcdDefrag]):
    undo = {"Running": FAILED}

    clusters: Clusters

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._start, "Running": self._next_member}

    def describe(self, phase: str) -> str:
        return f"Members defragmented: {self.job.status.defragmented}."

    def _steady_monitor(self) -> Monitor:
        key = self.clusters.get(self.job.cluster_key).key
        first = next(iter(self.clusters.unfinished_defrags(key)), self.job)
        if self.phase == PENDING and first.uid != self.job.uid:
            raise Waiting("Queued", f"Waiting for EtcdDefrag {first.key}.", retry_after=1)
        if not (monitor := self.clusters.monitors[key]).steady or monitor.defragmenting:
            raise self._busy()
        return monitor

    def _busy(self) -> Waiting:
        message = f"Waiting for EtcdCluster {self.job.cluster_key} to be healthy and unchanging."
        return Waiting("ClusterBusy", message, retry_after=1)

    async def _start(self) -> str:
        self._steady_monitor()
        self.job.status.started_at = clock.timestamp(clock.now())
        return "Running"

    async def _next_member(self) -> str:
        monitor, status = self._steady_monitor(), self.job.status
        monitor.defragmenting = True
        async with AsyncExitStack() as stack:
            stack.callback(setattr, monitor, "defragmenting", False)
            admins = {
                name: await stack.enter_async_context(Admin(contact.endpoint, contact.login))
                for name, contact in monitor.contacts.items()
            }
            try:
                answers = {name: await admin.status() for name, admin in admins.items()}
            except (EtcdError, EtcdUnreachable) as error:
                raise self._busy() from error
            if not (entry := _next_entry(status, answers)):
                return COMPLETE
            await self._defragment(entry, admins[entry.name], answers[entry.name])
        status.defragmented = sum(one.outcome == "Defragmented" for one in status.members)
        if entry.outcome == FAILED:
            message = f"{entry.name} was not defragmented: {entry.reason}. See its log."
            raise Failed("DefragFailed", message)
        return "Running"

    async def _defragment(self, entry: MemberOutcome, admin: Admin, before: Any) -> None:
        quota = self.clusters.get(self.job.cluster_key).quota
        reason = space.reason_to_defragment(
            self.job.spec.rule, before.dbSize, before.dbSizeInUse, quota
        )
        entry.db_size_before, entry.outcome, entry.reason = (
            before.dbSize,
            "Skipped",
            "BelowThreshold",
        )
        if reason:
            try:
                await admin.defragment()
                entry.db_size_after = after = (await admin.status()).dbSize
                entry.outcome, entry.reason = "Defragmented", reason
                entry.reclaimed_bytes = max(before.dbSize - after, 0)
            except (EtcdError, EtcdUnreachable) as error:
                entry.outcome, entry.reason = FAILED, error.cause
        entry.finished_at = clock.timestamp(clock.now())


def _next_entry(status: EtcdDefragStatus, answers: dict[str, Any]) -> MemberOutcome | None:
    done = [entry for entry in status.members if entry.outcome != PENDING]
    pending = [
        MemberOutcome(
            name, "Leader" if answer.leader == answer.header.member_id else "Follower", PENDING
        )
        for name, answer in answers.items()
        if all(entry.name != name for entry in done)
    ]
    status.members = done + sorted(pending, key=lambda entry: entry.role)
    return status.members[len(done)] if pending else None
