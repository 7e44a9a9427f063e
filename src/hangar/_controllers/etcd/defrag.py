"""The EtcdDefrag controller. Its keys are clusters', which each have one run at a time."""

import copy
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from typing import Any

from hangar._api import names
from hangar._api.etcd.defrag import EtcdDefragSpec
from hangar._controllers.etcd.context import EtcdContext, cluster_key_of
from hangar._datastores.etcd.admin import Admin
from hangar._datastores.etcd.connection import EtcdError, EtcdUnreachable
from hangar._kube.objects import Object, dig, key_of
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions
from hangar._plan.etcd import space
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled, Waiting


class EtcdDefragController:
    def __init__(self, context: EtcdContext) -> None:
        self.queue = WorkQueue("etcddefrag", self.reconcile)
        self._context = context
        context.shared.wake(self.queue.add, context.defrags, cluster_key_of)

    async def reconcile(self, key: str) -> float | None:
        context, again_within, ahead = self._context, [], None
        for defrag in context.of_cluster(context.defrags, key):
            if dig(defrag, "status.completedAt"):
                again_within.append(await self._expire(defrag))
            else:
                again_within.append(await self._advance(key, defrag, ahead))
                ahead = ahead or key_of(defrag)
        return min((seconds for seconds in again_within if seconds is not None), default=None)

    async def _expire(self, defrag: Object) -> float | None:
        if (ttl := dig(defrag, "spec.ttlSecondsAfterFinished")) is None:
            return None
        end = datetime.fromisoformat(defrag["status"]["completedAt"]) + timedelta(seconds=ttl)
        if end > clock.now():
            return (end - clock.now()).total_seconds()
        await self._context.hub.delete(
            names.ETCD_DEFRAG, key_of(defrag), defrag["metadata"]["uid"]
        )
        return None

    async def _advance(self, key: str, defrag: Object, ahead: str | None) -> float | None:
        status, obstacle = {"phase": "Pending"} | copy.deepcopy(defrag.get("status", {})), None
        try:
            if ahead:
                raise Waiting("Queued", f"Waiting for EtcdDefrag {ahead}.", retry_after=1)
            await self._next_member(key, EtcdDefragSpec.model_validate(defrag["spec"]), status)
        except NotReady as error:
            obstacle = error
        done = sum(m["outcome"] == "Defragmented" for m in status.get("members", []))
        findings = conditions.readiness(obstacle, f"Members defragmented: {done}.")
        status |= {"defragmented": done, "conditions": conditions.updated(defrag, findings)}
        # Defragmenting takes long enough for the object to have changed.
        if current := self._context.defrags.get(key_of(defrag)):
            await self._context.shared.report(self._context.defrags, current, status)
        return obstacle.retry_after if obstacle else 0

    async def _next_member(self, key: str, spec: EtcdDefragSpec, status: Object) -> None:
        context = self._context
        if not (resource := context.clusters.get(key)):
            raise Stalled(
                "ClusterMissing", f"There is no EtcdCluster {key}. Create it.", retry_after=2
            )
        observer = context.observers[key]
        unwell = Waiting(
            "ClusterBusy",
            f"Waiting for EtcdCluster {key} to be healthy and unchanging.",
            retry_after=1,
        )
        if not observer.steady:
            raise unwell
        observer.defragmenting = True
        async with AsyncExitStack() as stack:
            stack.callback(setattr, observer, "defragmenting", False)
            admins = {
                name: await stack.enter_async_context(Admin(contact.endpoint, contact.login))
                for name, contact in observer.contacts.items()
            }
            try:
                answers = {name: await admin.status() for name, admin in admins.items()}
            except (EtcdError, EtcdUnreachable) as error:
                raise unwell from error
            status.setdefault("startedAt", clock.timestamp(clock.now()))
            status["phase"] = "Running"
            if entry := _next_entry(status, answers):
                await _defragment(
                    entry,
                    admins[entry["name"]],
                    answers[entry["name"]],
                    spec,
                    context.cluster(resource).quota,
                )
                if entry["outcome"] != "Failed":
                    raise Waiting("Running", f"Done with {entry['name']}.", retry_after=0)
        status.update(
            phase="Failed" if entry else "Complete", completedAt=clock.timestamp(clock.now())
        )
        if entry:
            message = f"{entry['name']} was not defragmented: {entry['reason']}. See its log."
            raise Stalled("DefragFailed", message, retry_after=0)


def _next_entry(status: Object, answers: dict[str, Any]) -> Object | None:
    """The leader comes last."""
    entries = [entry for entry in status.get("members", []) if entry["outcome"] != "Pending"]
    roles = {
        name: "Leader" if answer.leader == answer.header.member_id else "Follower"
        for name, answer in answers.items()
        if all(entry["name"] != name for entry in entries)
    }
    pending = [
        {"name": n, "role": roles[n], "outcome": "Pending"}
        for n in sorted(roles, key=roles.__getitem__)
    ]
    status["members"] = entries + pending
    return pending[0] if pending else None


async def _defragment(
    entry: Object, admin: Admin, before: Any, spec: EtcdDefragSpec, quota: int
) -> None:
    reason = space.reason_to_defragment(spec.rule, before.dbSize, before.dbSizeInUse, quota)
    entry.update(dbSizeBefore=before.dbSize, outcome="Skipped", reason="BelowThreshold")
    if reason:
        try:
            await admin.defragment()
            after = (await admin.status()).dbSize
        except (EtcdError, EtcdUnreachable) as error:
            entry.update(outcome="Failed", reason=str(error).rpartition(": ")[2])
        else:
            entry.update(outcome="Defragmented", reason=reason, dbSizeAfter=after)
            entry["reclaimedBytes"] = max(before.dbSize - after, 0)
    entry["finishedAt"] = clock.timestamp(clock.now())
