"""Making jobs on a cron schedule, and letting the old ones expire."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Generic

from cronsim import CronSim, CronSimError

from hangar._api.job import COMPLETE, EXPIRED_ANNOTATION, FAILED, SCHEDULED_FOR_LABEL, J
from hangar._controller.hub import HubClient
from hangar._kube.model import ObjectMeta, Resource
from hangar._support import clock
from hangar._support.errors import Stalled


def times_around(schedule: str, now: datetime) -> tuple[datetime, datetime]:
    """The last time that was due, and the next."""
    try:
        last = next(CronSim(schedule, now + timedelta(seconds=1), reverse=True))
        return last, next(CronSim(schedule, now))
    except (CronSimError, StopIteration) as error:
        raise Stalled(
            "InvalidSchedule",
            f"The schedule {schedule!r} is refused: {str(error) or 'it is never due'}. "
            "Write a cron expression, such as '0 */6 * * *'.",
        ) from error


def beyond(keep: int, jobs: Sequence[J]) -> list[J]:
    """Failed ones are counted apart, so that they never push out one that is complete."""
    newest_first = sorted(jobs, key=lambda job: job.name, reverse=True)
    return [
        job
        for phase in (COMPLETE, FAILED)
        for job in [one for one in newest_first if one.phase == phase][keep:]
    ]


def _by_owner(job: Resource) -> list[str]:
    return [job.labels.get(SCHEDULED_FOR_LABEL, "")]


class Schedule(Generic[J]):
    """The jobs that one object has scheduled."""

    def __init__(
        self, hub: HubClient, model: type[J], owner: Resource, labels: Mapping[str, str] = {}
    ) -> None:
        self._hub = hub
        self._owner = owner
        # By UID: a new, empty object of this name must not push out the old one's jobs.
        self._labels = {SCHEDULED_FOR_LABEL: owner.uid, **labels}
        self.jobs = [
            job
            for job in hub.by_index(model, _by_owner, owner.uid)
            if self._labels.items() <= job.labels.items()
            if job.namespace == owner.namespace and not job.is_expired
        ]

    @property
    def latest(self) -> J | None:
        """The newest that has finished, or is stalled."""
        return next((job for job in reversed(self.jobs) if job.is_finished or job.stall), None)

    async def keep(self, schedule: str, keep: int, make: Callable[[ObjectMeta], J]) -> float:
        """Make a job if one is due. Returns the seconds until the next is."""
        hub, owner = self._hub, self._owner
        last, following = times_around(schedule, now := clock.now())
        due, key = (f"{owner.key}-{moment:%Y%m%d-%H%M%S}" for moment in (last, now))
        running = [job for job in self.jobs if not job.is_finished]
        if all(job.key < due for job in self.jobs) and all(job.stall for job in running):
            for stuck in running:  # It has the settings of its own time.
                await hub.delete(stuck)
            # With the UID, as objects of the same name elsewhere may share the destination.
            await hub.create(make(ObjectMeta.of(f"{key}-{owner.uid[:8]}", labels=self._labels)))
        for old in beyond(keep, self.jobs):
            await hub.annotate(old, {EXPIRED_ANNOTATION: "true"})
        return (following - now).total_seconds()
