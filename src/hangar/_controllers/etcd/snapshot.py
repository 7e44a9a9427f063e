"""The EtcdSnapshot controller."""

import json
from datetime import datetime, timedelta

from hangar._api import names
from hangar._api.etcd.location import Location
from hangar._controllers.etcd.context import EtcdContext, cluster_key_of
from hangar._kube.objects import Object, annotations_of, conditions_of, dig, is_deleting, key_of
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions
from hangar._plan.etcd import tasks
from hangar._plan.etcd.cluster import OPERATOR, Cluster
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting

_DEADLINE = timedelta(hours=1)


class _Failed(Stalled):
    def __init__(self, cause: str) -> None:
        message = f"{cause.removeprefix('Error: ').rstrip('.')}. Then create another EtcdSnapshot."
        super().__init__("SnapshotFailed", message, retry_after=0)


class EtcdSnapshotController:
    def __init__(self, context: EtcdContext) -> None:
        self.queue = WorkQueue("etcdsnapshot", self.reconcile)
        self._context = context
        context.shared.wake(self.queue.add, context.snapshots)
        context.runtime.listeners.append(self._on_workload)

    def _on_workload(self, name: str) -> None:
        key, _, ending = names.key_in(name).rpartition("-")
        if name.startswith("task.") and ending in ("snapshot", "erase"):
            self.queue.add(key)

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        snapshot = context.snapshots.get(key)
        if not snapshot or is_deleting(snapshot):
            for task in (tasks.snapshot_task(key), tasks.erase_task(key)):
                await context.runtime.remove(task)
            return None
        status, obstacle = dict(snapshot.get("status", {})), None
        if status.get("phase") in ("Complete", "Failed"):
            await context.runtime.remove(tasks.snapshot_task(key))
            return (
                await self._expire(snapshot)
                if names.EXPIRED_ANNOTATION in annotations_of(snapshot)
                else None
            )
        try:
            with context.shared.hub_refusals():
                await self._take(snapshot, status)
        except NotReady as error:
            obstacle = error
            status["phase"] = (
                "Failed" if isinstance(error, _Failed) else status.get("phase", "Pending")
            )
        findings = conditions.readiness(obstacle, f"Saved as {dig(status, 'artifact.uri')}.")
        status["conditions"] = conditions.updated(snapshot, findings)
        await context.shared.report(context.snapshots, snapshot, status)
        return (obstacle.retry_after or 0) if obstacle else 0

    def _cluster(self, snapshot: Object) -> Cluster:
        if resource := self._context.clusters.get(key := cluster_key_of(snapshot)):
            return self._context.cluster(resource)
        raise Stalled(
            "ClusterMissing", f"There is no EtcdCluster {key}. Create it.", retry_after=2
        )

    async def _take(self, snapshot: Object, status: Object) -> None:
        context, metadata = self._context, snapshot["metadata"]
        if clock.now() > datetime.fromisoformat(metadata["creationTimestamp"]) + _DEADLINE:
            last = dig(conditions_of(snapshot), f"{names.READY}.message", "Check the manager.")
            raise _Failed(f"It was not done within an hour. {last}")
        cluster = self._cluster(snapshot)
        serves = dig(conditions_of(cluster.resource), "Available.status") == "True"
        if status.get("phase") != "Started" and not (
            serves and dig(cluster.resource, "status.recovery.phase") != "Running"
        ):
            message = f"Waiting for EtcdCluster {cluster.key} to be available."
            raise Waiting("ClusterUnavailable", message, retry_after=1)
        location, tls = Location.model_validate(snapshot["spec"]["destination"]), None
        claim = location.pvc.claim_name if location.pvc else ""
        if claim.startswith("data-") and context.members.get(cluster.beside(claim[5:])):
            raise _Failed(f"The claim {claim} is erased with its member. Choose another")
        if cluster.spec.tls.client:
            tls = await context.read_secret(cluster, cluster.secret_name(OPERATOR), ["ca.crt"])
        keys, password = await context.keys_for(cluster, location), await context.password(cluster)
        task = tasks.save(cluster, snapshot, keys, tls, password)
        outcome = await context.runtime.run(task)
        status["phase"] = "Started"
        if not outcome:
            state = context.runtime.status(task.name)
            raise Waiting("Saving", state.failure or state.delay or "Saving it.", retry_after=10)
        if not outcome.succeeded:
            raise _Failed(outcome.words)
        uri = location.uri(location.file_for(metadata["name"]))
        status.update(phase="Complete", artifact={"uri": uri} | json.loads(outcome.words))

    async def _expire(self, snapshot: Object) -> float | None:
        """The file goes first, so that none is left that nothing lists."""
        context, key = self._context, key_of(snapshot)
        try:
            if snapshot["status"]["phase"] == "Complete":
                cluster = self._cluster(snapshot)
                location = Location.model_validate(snapshot["spec"]["destination"])
                task = tasks.erase(cluster, snapshot, await context.keys_for(cluster, location))
                if not (outcome := await context.runtime.run(task)):
                    return 60
                if not outcome.succeeded:
                    if context.observers[cluster.key].may_try(f"erasing {key}", 600):
                        await context.runtime.remove(task.name)
                    raise Stalled("NotErased", outcome.words.removeprefix("Error: "))
        except NotReady as error:
            finding = conditions.Finding(False, error.reason, str(error))
            listed = conditions.updated(snapshot, {"Erased": finding})
            await context.shared.report(
                context.snapshots, snapshot, snapshot["status"] | {"conditions": listed}
            )
            return 60
        await context.hub.delete(names.ETCD_SNAPSHOT, key, snapshot["metadata"]["uid"])
        return None
