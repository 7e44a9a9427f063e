"""How a proxy tells `settle()`, perhaps in another process, that its client is about to retry."""

import time
from contextlib import suppress
from pathlib import Path

VARIABLE = "HANGAR_LAST_FAULT"
_RETRY_SECONDS = 1


def note(path: Path, what: str, seconds: float) -> None:
    with suppress(FileNotFoundError):  # The run is ending.
        until = max(time.time() + seconds + _RETRY_SECONDS, _read(path)[0])
        (draft := path.with_suffix(".new")).write_text(f"{until} {what}")
        draft.replace(path)


def _read(path: Path) -> tuple[float, str]:
    until, _, what = (path.read_text() if path.exists() else "0").partition(" ")
    return float(until), what


def pending(path: Path) -> str | None:
    until, what = _read(path)
    return what if time.time() < until else None
