from datetime import UTC, datetime

import pytest

from hangar._features.sleep.cron_jobs import next_due
from hangar._kube.model import ObjectMeta
from hangar._kube.models import CronJob, CronJobSpec, CronJobStatus


def at(text):
    return datetime.fromisoformat(f"2026-03-{text}").replace(tzinfo=UTC)


def cron_job(schedule, last="02T10:00", **spec):
    """2 March 2026 is a Monday."""
    return CronJob(
        ObjectMeta(creation_timestamp="2026-03-01T00:00:00Z"),
        CronJobSpec.parse({"schedule": schedule, "timeZone": "Etc/UTC", **spec}),
        CronJobStatus(at(last).isoformat()),
    )


@pytest.mark.parametrize(
    ("job", "due"),
    [
        (cron_job("*/5 * * * *"), "02T10:05"),
        (cron_job("@daily"), "03T00:00"),
        (cron_job("@every 1h30m"), "02T11:30"),
        (cron_job("0 3 ? * wed"), "04T03:00"),
        (cron_job("0 3 */10 * 3"), "04T03:00"),  # Either day counts.
        (cron_job("0 3 * * *", timeZone="Asia/Tokyo"), "02T18:00"),
        (cron_job("CRON_TZ=America/New_York 0 9 * * *"), "02T14:00"),
        (cron_job("0 3 * * *", timeZone="Nowhere/Known"), "02T10:00"),
        (cron_job("whenever"), "02T10:00"),
        (cron_job("* * * * *", suspend=True), None),
    ],
)
def test_the_next_run(job, due):
    assert next_due(job, at("02T10:00"), at("02T10:00:30")) == (due and at(due))


def test_a_missed_run_is_awaited_only_for_a_minute_after_waking():
    job = cron_job("@hourly")
    assert next_due(job, at("02T15:30"), at("02T15:30:30")) == at("02T11:00")
    assert next_due(job, at("02T15:30"), at("02T15:32")) == at("02T16:00")
