"""Times as users type them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hangar._support import clock, duration
from hangar._support.errors import BadInput

_FORMS = "Write one like 2026-03-01T14:30:00Z, or a duration ago such as 10m."


def is_meant(text: str) -> bool:
    """Whether it is meant as a time, and not as a name."""
    return bool(
        re.fullmatch(
            r"now|([0-9.]+(ms|[dhms]))+( ago)?|[0-9]{4}-[0-9]{2}-[0-9]{2}.*|.*:.*",
            text.strip().lower(),
        )
    )


def parse(text: str) -> str:
    """As RFC 3339 in UTC."""
    typed, moment = text.strip().lower(), None
    with suppress(ValueError, OverflowError):
        if typed == "now":
            moment = clock.now()
        elif re.match("[0-9]{4}-", typed):
            moment = datetime.fromisoformat(
                typed.upper().removesuffix(" UTC") + "Z" * typed.endswith(" utc")
            )
        elif typed.removesuffix(" ago")[-1:].isalpha():
            moment = clock.now() - timedelta(seconds=duration.seconds(typed.removesuffix(" ago")))
        if moment and moment.tzinfo and moment.year >= 1970:
            return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
    if moment and not moment.tzinfo:
        raise BadInput(f"{text[:100]!r} has no time zone. End it with Z for UTC, or with +01:00.")
    raise BadInput(f"{text[:100]!r} is not a time. {_FORMS}")
