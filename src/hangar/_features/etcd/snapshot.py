"""The EtcdSnapshot reconciler. A task in the user's namespace saves the snapshot.

Pending -> Started -> Complete or Failed
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta

from hangar._api import names
from hangar._api.job import COMPLETE, FAILED, PENDING
from hangar._controller.job import JobOperation, JobReconciler
from hangar._controller.operation import Step
from hangar._controller.watches import Watch, source
from hangar._features.etcd.clusters import Clusters
from hangar._features.etcd.plan import tasks
from hangar._features.etcd.plan.cluster import OPERATOR, Cluster
from hangar._features.etcd.resource.cluster import AVAILABLE
from hangar._features.etcd.resource.member import EtcdMember
from hangar._features.etcd.resource.snapshot import Artifact, EtcdSnapshot
from hangar._support import clock
from hangar._support.errors import Failed, Stalled, Waiting
from hangar._workload import Workload

_DEADLINE = timedelta(hours=1)


def _snapshot_of(workload: str) -> str | None:
    key, _, ending = names.key_in(workload).rpartition("-")
    return key if workload.startswith("task.") and ending in ("snapshot", "erase") else None


def _failure(cause: str) -> Failed:
    message = f"{cause.removeprefix('Error: ').rstrip('.')}. Then create another EtcdSnapshot."
    return Failed("SnapshotFailed", message)


@dataclass(eq=False)
class EtcdSnapshotReconciler(JobReconciler[EtcdSnapshot]):
    kind = EtcdSnapshot

    clusters: Clusters

    def watches(self) -> Iterable[Watch]:
        yield source(self.clusters.runtime.listeners, _snapshot_of)

    def operation(self, snapshot: EtcdSnapshot) -> "TakeSnapshot":
        return TakeSnapshot(self.hub, snapshot, self.clusters)

    async def clean_up(self, snapshot: EtcdSnapshot) -> None:
        await self.clusters.runtime.remove(tasks.snapshot_task(snapshot.key))

    async def forget(self, key: str) -> None:
        for task in (tasks.snapshot_task(key), tasks.erase_task(key)):
            await self.clusters.runtime.remove(task)

    async def erase(self, snapshot: EtcdSnapshot) -> None:
        clusters, cluster = self.clusters, self.clusters.get(snapshot.cluster_key)
        task = tasks.erase(
            cluster, snapshot, await clusters.keys_for(cluster, snapshot.spec.destination)
        )
        if not (outcome := await clusters.runtime.run(task)):
            raise Waiting("Erasing", "Erasing the file.")
        if not outcome.succeeded:
            if clusters.monitors[cluster.key].may_try(f"erasing {snapshot.key}", 600):
                await clusters.runtime.remove(task.name)
            raise Stalled("NotErased", outcome.words.removeprefix("Error: "))


@dataclass(eq=False)
class TakeSnapshot(JobOperation[EtcdSnapshot]):
    undo = dict.fromkeys((PENDING, "Started"), FAILED)

    clusters: Clusters

    def steps(self) -> Mapping[str, Step]:
        return {PENDING: self._await_cluster, "Started": self._save}

    def describe(self, phase: str) -> str:
        artifact = self.job.status.artifact
        return f"Saved as {artifact.uri}." if artifact else "Saving it."

    def _cluster(self) -> Cluster:
        if clock.now() > self.job.created_at + _DEADLINE:
            raise _failure(
                f"It was not done within an hour. {self.job.message or 'Check the manager.'}"
            )
        return self.clusters.get(self.job.cluster_key)

    async def _await_cluster(self) -> str:
        cluster, pvc = self._cluster(), self.job.spec.destination.pvc
        available = cluster.resource.last_condition(AVAILABLE)
        if not (available and available.holds) or cluster.resource.is_recovering:
            message = f"Waiting for EtcdCluster {cluster.key} to be available."
            raise Waiting("ClusterUnavailable", message, retry_after=1)
        if pvc and any(
            pvc.claim_name == f"data-{m.name}"
            for m in self.hub.list(EtcdMember)
            if m.namespace == cluster.namespace
        ):
            raise _failure(f"The claim {pvc.claim_name} is erased with its member. Choose another")
        await self._task(cluster)  # Its Secrets must be there.
        return "Started"

    async def _task(self, cluster: Cluster) -> Workload:
        clusters, tls = self.clusters, None
        if cluster.spec.tls.client:
            tls = await clusters.read_secret(cluster, cluster.secret_name(OPERATOR), ["ca.crt"])
        keys = await clusters.keys_for(cluster, self.job.spec.destination)
        return tasks.save(cluster, self.job, keys, tls, await clusters.password(cluster))

    async def _save(self) -> str:
        runtime, location = self.clusters.runtime, self.job.spec.destination
        if not (outcome := await runtime.run(task := await self._task(self._cluster()))):
            state = runtime.status(task.name)
            raise Waiting("Saving", state.failure or state.delay or "Saving it.", retry_after=10)
        if not outcome.succeeded:
            raise _failure(outcome.words)
        uri = location.uri(location.file_for(self.job.name))
        self.job.status.artifact = Artifact.parse({"uri": uri} | json.loads(outcome.words))
        return COMPLETE
