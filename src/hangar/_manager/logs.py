import logging
import sys
from contextlib import suppress

import structlog


class _Stderr(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        with suppress(OSError):  # A full disk must not end the task that logs.
            super().msg(message)

    debug = info = warning = error = exception = msg


def as_json() -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure([*shared, render], logger_factory=lambda *_: _Stderr(sys.stderr))
    formatter = structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=shared)
    logging.getLogger().handlers[0].setFormatter(formatter)
