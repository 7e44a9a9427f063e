import logging
import sys

import structlog


def as_json() -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure([*shared, render], logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    formatter = structlog.stdlib.ProcessorFormatter(render, foreign_pre_chain=shared)
    logging.getLogger().handlers[0].setFormatter(formatter)
