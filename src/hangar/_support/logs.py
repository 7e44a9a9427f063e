"""The logs of the manager and of the KMS plugin: one JSON object on each line."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

CONTEXT: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("log_context", default=())
"""Fields for all that the present task logs."""

_STANDARD = {*vars(logging.makeLogRecord({})), "message"}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
        fields |= {"event": record.getMessage(), **dict(CONTEXT.get())}
        fields["level"] = record.levelname.lower()
        fields["timestamp"] = f"{datetime.fromtimestamp(record.created, UTC):%FT%T.%fZ}"
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


def as_json() -> None:
    logging.getLogger().handlers[0].setFormatter(_Json())
