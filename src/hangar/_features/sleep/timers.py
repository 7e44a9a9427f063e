"""When a tenant's controllers next have work that no request will prompt."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from hangar._features.sleep import cron_jobs
from hangar._kube import objects
from hangar._kube.client import Client
from hangar._kube.model import R
from hangar._kube.models import CronJob, Job, Namespace
from hangar._kube.verbs import ApiError
from hangar._support import clock
from hangar._workload import WorkloadStatus

ALWAYS = datetime.min.replace(tzinfo=UTC)
"""There is work until one of the tenant's objects changes."""
_POLLED = (objects.NODE, objects.AUTOSCALER)
"""Their controllers look at them every few seconds."""


async def next_cron_job(client: Client, workload: WorkloadStatus) -> datetime | None:
    starts = [c.started_at for r in workload.replicas for c in r.components if c.started_at]
    now = clock.now()
    awake_since = datetime.fromtimestamp(max(starts), UTC) if starts else now
    times = [cron_jobs.next_due(one, awake_since, now) for one in await _served(client, CronJob)]
    return min(filter(None, times), default=None)


async def next_work(client: Client, workload: WorkloadStatus) -> datetime | None:
    for kind in _POLLED:
        try:
            if (await client.list(kind, limit=1))["items"]:
                return ALWAYS
        except ApiError as error:
            if error.code != 404:
                raise
    if any(namespace.is_deleting for namespace in await _served(client, Namespace)):
        return ALWAYS
    times = [due for job in await _served(client, Job) for due in deadlines_of(job)]
    return min(filter(None, [*times, await next_cron_job(client, workload)]), default=None)


def deadlines_of(job: Job) -> Iterator[datetime]:
    spec, status = job.spec, job.status
    ends = [
        c for c in status.conditions if c.type in ("Complete", "Failed") and c.status == "True"
    ]
    if ends:
        since, seconds = ends[0].last_transition_time, spec.ttl_seconds_after_finished
    else:
        since, seconds = status.start_time, None if spec.suspend else spec.active_deadline_seconds
    if since and seconds is not None and not job.is_deleting:
        # A datetime cannot hold all that an int64 of seconds can.
        yield datetime.fromisoformat(since) + timedelta(seconds=min(seconds, 2**31))


async def _served(client: Client, model: type[R]) -> list[R]:
    try:
        return list(await client.read_all(model))
    except ApiError as error:
        if error.code != 404:  # --runtime-config can turn a kind off.
            raise
        return []
