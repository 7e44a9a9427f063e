"""Operations that have a resource of their own, and keep their phase in its status."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Generic, cast

from hangar._api.job import COMPLETE, FAILED, PENDING, J, Job
from hangar._controller.hub import HubClient
from hangar._controller.operation import Operation, failing
from hangar._controller.reconciler import Result, StatusReconciler, set_outcome
from hangar._kube.model import Condition
from hangar._support import clock
from hangar._support.errors import Failed, NotReady, Stalled, Waiting

_RETRY_SECONDS = 10
_ERASE_SECONDS = 60


@dataclass(eq=False)
class JobOperation(Operation, Generic[J]):
    undo: ClassVar[Mapping[str, str]] = {PENDING: FAILED}

    job: J

    @property
    def phase(self) -> str:
        return self.job.phase

    @property
    def title(self) -> str:
        return f"{self.job.KIND.name} {self.job.name}"

    @abstractmethod
    def describe(self, phase: str) -> str:
        """The message of Ready on entering that phase."""

    async def store(self, phase: str, failure: Failed | None = None) -> None:
        status = cast(Any, self.job).status
        status.phase = phase
        if self.job.is_finished and hasattr(status, "completed_at"):
            status.completed_at = clock.timestamp(clock.now())
        if phase == COMPLETE:
            self.job.set_ready(self.describe(phase))
        elif phase == FAILED and failure:
            self.job.set_not_ready(failure)
        else:
            self.job.set_not_ready(Waiting(phase, self.describe(phase)))
        await update_job(self.hub, self.job)

    async def fail(self, message: str) -> None:
        """End at once, with nothing to undo."""
        await self.store(FAILED, Failed(FAILED, message))

    async def progress(self, news: Waiting) -> None:
        self.job.set_not_ready(news)
        await update_job(self.hub, self.job)


async def update_job(hub: HubClient, job: Job) -> None:
    """A step can take long, and a label that was added meanwhile must not have it run again."""
    if (latest := hub.get(type(job), job.key)) and latest.uid == job.uid:
        job.metadata.resource_version = latest.metadata.resource_version
        await hub.update_status(job)


async def delete_after(hub: HubClient, job: Job, seconds: float | None) -> float | None:
    """Deletes a job once it has been finished for so long. Returns the seconds that are left."""
    if seconds is None:
        return None
    finished = datetime.fromisoformat(cast(Any, job).status.completed_at)
    if (left := seconds - (clock.now() - finished).total_seconds()) > 0:
        return left
    await hub.delete(job)
    return None


class JobReconciler(StatusReconciler[J]):
    """Runs a job to its end. If a schedule lets it expire, erases its file and deletes it."""

    @abstractmethod
    def operation(self, job: J) -> JobOperation[J]: ...

    async def clean_up(self, job: J) -> float | None:
        """Once it has finished. Returns the seconds after which to do this again."""
        return None

    async def erase(self, job: J) -> None:
        """Erase what a complete job has written."""
        return

    async def reconcile(self, job: J) -> Result:
        cast(Any, job).status.phase = job.phase
        await self.operation(job).run()
        if not job.is_finished:
            return Result()
        again = await self.clean_up(job)
        return await self._expire(job) if job.is_expired else Result(requeue_after=again)

    async def report(self, job: J, outcome: Result | NotReady) -> None:
        if isinstance(outcome, NotReady):
            if job.is_finished:
                raise outcome  # Its conditions tell how it has ended, and stay.
            self.requeue(
                job.key, _RETRY_SECONDS if outcome.retry_after is None else outcome.retry_after
            )
        if job.is_finished:  # Another spelling of a time in its spec makes a new generation.
            for condition in list(job.conditions):
                job.set_condition(condition)
        set_outcome(job, outcome)
        await update_job(self.hub, job)

    async def _expire(self, job: J) -> Result:
        """The file goes first, so that none is left that nothing lists."""
        try:
            with failing(on_any_stall=True):
                if job.phase == COMPLETE:
                    await self.erase(job)
        except NotReady as trouble:
            if isinstance(trouble, Stalled):
                job.set_condition(Condition.of("Erased", False, "NotErased", str(trouble)))
            return Result(requeue_after=_ERASE_SECONDS)
        await self.hub.delete(job)
        return Result()
