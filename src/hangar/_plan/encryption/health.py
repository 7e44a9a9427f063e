"""What the health reports in an Encryption's status add up to."""

from datetime import datetime, timedelta

from hangar._kube.objects import Object, dig
from hangar._support import clock

UNKNOWN = "Unknown"
_STALE_AFTER_INTERVALS = 4


def interval_of(encryption: Object) -> int:
    return int(encryption["spec"]["healthIntervalSeconds"])


def reports_of(encryption: Object) -> list[Object]:
    """Those that are stale have the status UNKNOWN."""
    oldest = clock.now() - timedelta(seconds=_STALE_AFTER_INTERVALS * interval_of(encryption) + 1)
    return [
        report
        if datetime.fromisoformat(report["lastCheckedTime"]) >= oldest
        else report | {"status": UNKNOWN}
        for report in dig(encryption, "status.encryptionStatus.healthReports", [])
    ]


def agreed_remote_id(encryption: Object, number: int) -> str | None:
    seen = {
        report["remoteKeyID"] if report["status"] == "Healthy" else None
        for report in reports_of(encryption)
        if report["keyID"] == str(number)
    }
    return seen.pop() if len(seen) == 1 else None
