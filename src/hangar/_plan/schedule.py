"""Which snapshot or backup a schedule wants next, and which it no longer keeps."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from cronsim import CronSim, CronSimError

from hangar._kube.objects import Object, dig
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


def beyond(keep: int, snapshots: Sequence[Object]) -> list[Object]:
    """Failed ones are counted apart, so that they never push out one that is complete."""
    newest_first = sorted(snapshots, key=lambda s: s["metadata"]["name"], reverse=True)
    return [
        snapshot
        for phase in ("Complete", "Failed")
        for snapshot in [s for s in newest_first if dig(s, "status.phase") == phase][keep:]
    ]
