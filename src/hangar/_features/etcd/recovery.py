"""Founds a cluster on given data: a snapshot, or the disk of a member that has survived.

    Running -> Complete or Failed

The data goes into a new member. The old ones give way only once that has succeeded, and are
erased only once it serves.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from msgspec import structs

from hangar._api.job import COMPLETE, FAILED
from hangar._controller.operation import Operation, Step
from hangar._features.etcd import quorum
from hangar._features.etcd.plan import tasks
from hangar._features.etcd.resource.cluster import Recovery, RecoveryStatus
from hangar._features.etcd.resource.snapshot import EtcdSnapshot
from hangar._features.etcd.state import ClusterState
from hangar._storage.etcd import versions
from hangar._support import clock
from hangar._support.errors import Failed, NotReady, Stalled, Waiting
from hangar._workload import Workload

_BOOTSTRAP = "(bootstrap)"
_RETRY_SECONDS = 30


@dataclass(eq=False)
class Recover(Operation):
    undo = {"Running": FAILED}

    state: ClusterState

    @property
    def asked(self) -> Recovery | None:
        state, restore = self.state, self.state.cluster.spec.bootstrap.restore
        if not restore or len(state.named("Restoring")) < len(state.status.members):
            return state.cluster.spec.recovery
        return Recovery(_BOOTSTRAP, "", **structs.asdict(restore))

    @property
    def record(self) -> RecoveryStatus:
        return self.state.status.recovery or RecoveryStatus("", COMPLETE, "")

    @property
    def phase(self) -> str:
        return self.record.phase

    @property
    def halts_members(self) -> bool:
        """The survivor's disk must be at rest, and the others must not regain quorum meanwhile."""
        return self.phase == "Running" and bool(self.asked and self.asked.from_member)

    def steps(self) -> Mapping[str, Step]:
        return {"Running": self._restore}

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        record = self.record
        record.phase, record.message = cast(Any, phase), str(failure or record.message)
        await self.hub.update_status(self.state.cluster.resource)
        await self.state.event(f"Recovery{phase}", record.message, warning=phase == FAILED)
        self.state.requeue(0)

    async def begin(self, absence: NotReady | None = None) -> None:
        """If that is asked for. `absence` says why the cluster has no quorum, if it has none."""
        state, asked = self.state, self.asked
        if not asked or self.phase == "Running" or asked.id == self.record.id:
            return
        if objection := self._objection(asked, absence):
            state.status.recovery = RecoveryStatus(
                asked.id, FAILED, f"Nothing was recovered. {objection}"
            )
            await self.store(FAILED)
        elif not state.named("Restoring"):
            state.add_entry("Restoring")
            origin = asked.source.uri(asked.source.path) if asked.source else asked.from_member
            state.status.recovery = RecoveryStatus(
                asked.id, "Running", f"Restoring from {origin}."
            )
            await self.store("Running")

    def _objection(self, asked: Recovery, absence: NotReady | None) -> str | None:
        state, survivor = self.state, asked.from_member
        if asked.cluster_id != state.status.cluster_id:
            return f"It is meant for the cluster {asked.cluster_id!r}; see status.clusterID."
        if not survivor:
            return None
        if not (state.named("Restored") or (absence and absence.reason == quorum.LOST)):
            return "Quorum is not lost, so there is nothing to recover from."
        if survivor in state.doomed_claims:
            return (
                f"The claim data-{survivor} is being deleted, and would go with its pod. "
                "Copy the volume, and put the copy under that name."
            )
        if survivor not in state.named("Member", "Leaving", "Retired"):
            return f"{survivor!r} is not a member; see status.members."
        if survivor in state.named("Member") and state.entry(survivor).data_lost:
            return f"{survivor} has lost its data. Choose another member."
        return None

    async def _restore(self) -> str:
        state, asked, cluster = self.state, self.asked, self.state.cluster
        if not asked or asked.id != self.record.id:
            raise Failed("Withdrawn", "The recovery was withdrawn.")
        if not versions.is_at_least(cluster.target.version, versions.RESTORES_FROM):
            raise self._failure(
                f"It takes etcd {versions.RESTORES_FROM} or newer. Raise spec.version"
            )
        if asked.from_member and state.workload(asked.from_member).replicas:
            raise Waiting("Restoring", self.record.message, retry_after=1)
        (name,) = state.named("Restoring")
        token = f"{cluster.key.replace('/', '-')}-{name}-{cluster.resource.uid}"
        keys = await state.clusters.keys_for(cluster, asked.source)
        bump = tasks.revision_bump(
            state.status.revision_bound, self._revision_of(asked), clock.now()
        )
        await self._run_task(tasks.restore(state.members[name], asked, token, keys, bump))
        for entry in state.status.members:
            entry.state, entry.role = "Restored" if entry.name == name else "Retired", None
        state.status.cluster_token, state.status.auth_enabled = token, False
        self.record.message = self.record.message.replace("Restoring", "Restored", 1)
        return COMPLETE

    async def _run_task(self, task: Workload) -> None:
        runtime, monitor = self.state.runtime, self.state.monitor
        if not (outcome := await runtime.run(task)):
            hindrance = runtime.status(task.name).failure or runtime.status(task.name).delay or ""
            raise Waiting("Restoring", f"{self.record.message} {hindrance}".strip(), retry_after=1)
        if not outcome.succeeded:
            if monitor.lasted(f"{task.name} failed") > _RETRY_SECONDS:
                monitor.lasted(f"{task.name} failed", False)
                await runtime.remove(task.name)
            raise self._failure(outcome.words.removeprefix("Error: ").rstrip("."))

    def _revision_of(self, asked: Recovery) -> int:
        """0 if it is not known."""
        if asked.from_member:
            return self.state.entry(asked.from_member).revision
        artifacts = filter(None, (one.status.artifact for one in self.hub.list(EtcdSnapshot)))
        return min(
            (one.revision for one in artifacts if one.checksum == asked.checksum != ""), default=0
        )

    def _failure(self, cause: str) -> Stalled:
        """At bootstrap there is nothing to go back to, so that is tried again."""
        message = f"The restore failed, and no member was changed: {cause}."
        if self.record.id != _BOOTSTRAP:
            return Failed(FAILED, message)
        advice = "To name another file, delete the cluster and create it again."
        return Stalled("BootstrapFailed", f"{message} {advice}", retry_after=5)
