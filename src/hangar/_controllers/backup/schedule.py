"""The BackupSchedule controller."""

import copy

from hangar._api import names
from hangar._controllers.backup.context import FINISHED, BackupContext
from hangar._kube.objects import (
    Object,
    annotations_of,
    beside,
    condition_of,
    dig,
    key_of,
    labels_of,
    pruned,
)
from hangar._kube.queue import WorkQueue
from hangar._plan import conditions, schedule
from hangar._support import clock
from hangar._support.errors import NotReady, Stalled

_MADE_BY = f"{names.HANGAR}/schedule"


def _backup(resource: Object, name: str, mark: Object) -> Object:
    spec = {
        f: copy.deepcopy(v) for f, v in resource["spec"].items() if f not in ("schedule", "keep")
    }
    ((kind, place),) = spec["destination"].items()
    field = {"file": "path", "s3": "key"}[kind]
    path = f"{place.get(field, '').rstrip('/')}/{name}.hangar"
    place[field] = path if kind == "file" else path.lstrip("/")
    metadata = {"labels": mark, "annotations": {_MADE_BY: resource["metadata"]["name"]}}
    return names.BACKUP.new(beside(resource, name), metadata, spec=spec)


class BackupScheduleController:
    def __init__(self, context: BackupContext) -> None:
        self.queue = WorkQueue("backupschedule", self.reconcile)
        self._context = context
        context.shared.wake(self.queue.add, context.schedules)
        context.backups.listeners.append(self._on_backup)

    def _on_backup(self, before: Object, after: Object) -> None:
        if name := annotations_of(backup := before or after).get(_MADE_BY):
            self.queue.add(beside(backup, name))

    async def reconcile(self, key: str) -> float | None:
        context = self._context
        if not (resource := context.schedules.get(key)):
            return None
        # By the tenant's UID too: an empty namesake must not push out the old one's backups.
        tenant = context.shared.tenants.get(beside(resource, resource["spec"]["tenant"]))
        mark = {
            names.SCHEDULED_FOR_LABEL: resource["metadata"]["uid"],
            f"{names.HANGAR}/tenant-uid": dig(tenant, "metadata.uid", ""),
        }
        taken = [
            backup
            for _, backup in sorted(context.backups.objects.items())
            if mark.items() <= labels_of(backup).items()
            and backup["metadata"]["namespace"] == resource["metadata"]["namespace"]
            and names.EXPIRED_ANNOTATION not in annotations_of(backup)
        ]
        obstacle: NotReady | None = None
        try:
            with context.shared.hub_refusals():
                context.tenant(resource, resource["spec"]["tenant"])
                seconds = await self._keep(resource, taken, mark)
        except NotReady as error:
            obstacle, seconds = error, 2
        outcomes = [
            b for b in taken if dig(b, "status.phase") == "Complete" or names.is_stalled(b)
        ]
        if not obstacle and outcomes and names.is_stalled(outcomes[-1]):
            ready = condition_of(outcomes[-1], names.READY)
            obstacle = Stalled(
                ready["reason"], f"Backup {key_of(outcomes[-1])}: {ready['message']}"
            )
        complete = [b["status"]["completedAt"] for b in outcomes if not names.is_stalled(b)]
        findings = conditions.readiness(obstacle, "It keeps its schedule.")
        status = {
            "conditions": conditions.updated(resource, findings),
            "lastSuccessAt": max(complete, default=None),
        }
        await context.shared.report(context.schedules, resource, pruned(status))
        return min(seconds, 60)

    async def _keep(self, resource: Object, taken: list[Object], mark: Object) -> float:
        """Returns the seconds until the next is due."""
        context, hub, metadata = self._context, self._context.shared.hub, resource["metadata"]
        last, following = schedule.times_around(resource["spec"]["schedule"], now := clock.now())
        due, name = (f"{metadata['name']}-{moment:%Y%m%d-%H%M%S}" for moment in (last, now))
        running = [b for b in taken if dig(b, "status.phase") not in FINISHED]
        if all(backup["metadata"]["name"] < due for backup in taken) and all(
            map(names.is_stalled, running)
        ):
            for stuck in running:  # It has the settings of its own time.
                await hub.delete(names.BACKUP, key_of(stuck), stuck["metadata"]["uid"])
            backup = _backup(resource, f"{name}-{metadata['uid'][:8]}", mark)
            context.backups.remember(await hub.create(names.BACKUP, backup))
        for old in schedule.beyond(resource["spec"]["keep"], taken):
            changes = {"metadata": {"annotations": {names.EXPIRED_ANNOTATION: "true"}}}
            context.backups.remember(await hub.patch(names.BACKUP, key_of(old), changes))
        return (following - now).total_seconds()
