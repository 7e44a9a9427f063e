"""When a tenant's CronJob next needs its controller-manager. Too early does no harm."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from hangar._kube.models import CronJob, CronJobSpec
from hangar._support import duration

_PATIENCE = timedelta(minutes=1)
"""After this long awake, a run that has not started is not going to, as under Forbid."""
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def _following(spec: CronJobSpec, moment: datetime) -> datetime | None:
    schedule, zone = spec.schedule.strip(), spec.time_zone
    if prefixed := re.fullmatch(r"(?:CRON_)?TZ=(\S+)\s+(.*)", schedule):
        zone, schedule = prefixed.groups()
    if schedule.startswith("@every "):
        return moment + timedelta(seconds=duration.seconds(schedule.removeprefix("@every ")))
    minute, hour, day, month, weekday = _MACROS.get(schedule, schedule).replace("?", "*").split()
    # To Kubernetes either of the two days will do, even if one is written as */2.
    days = [(day, weekday)] if "*" in (day, weekday) else [(day, "*"), ("*", weekday)]
    # Without a zone, the controller-manager goes by local time, as this process does.
    local = moment.astimezone(ZoneInfo(zone)) if zone else moment.astimezone().replace(tzinfo=None)
    times = [next(CronSim(f"{minute} {hour} {d} {month} {w}", local), None) for d, w in days]
    return min((time.astimezone() for time in times if time), default=None)


def next_due(cron_job: CronJob, awake_since: datetime, now: datetime) -> datetime | None:
    """In the past, for a run that is yet to be started."""
    if (spec := cron_job.spec).suspend:
        return None
    ran_at = cron_job.status.last_schedule_time
    last = datetime.fromisoformat(ran_at) if ran_at else cron_job.created_at
    try:
        due = _following(spec, last)
        if due and max(due, awake_since) + _PATIENCE < now:
            return _following(spec, now - _PATIENCE)
    except (CronSimError, KeyError, OverflowError, ValueError):
        return last  # A schedule that is not understood keeps the tenant awake.
    return due
