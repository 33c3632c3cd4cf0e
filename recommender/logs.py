"""Structured logs: one JSON object a line, on standard error."""

import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict

from recommender.errors import BrokenModel, Unavailable


def _describe_error(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """An exception's type and frames. Its message is left out unless it is ours, as it may quote a user id or a key."""
    given = event.pop("exc_info", None)
    error = given[1] if isinstance(given, tuple) else given if isinstance(given, BaseException) else sys.exception()
    if given and error:
        event["error"] = type(error).__name__
        if isinstance(error, Unavailable | BrokenModel):
            event["reason"] = str(error)
        else:
            event["frames"] = [
                f"{one.filename}:{one.lineno} {one.name}" for one in traceback.extract_tb(error.__traceback__)
            ]
    return event


_STEPS: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _describe_error]


def formatter() -> logging.Formatter:
    """Gives the records of libraries the same shape as ours."""
    last: list[Any] = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, structlog.processors.JSONRenderer()]
    return structlog.stdlib.ProcessorFormatter(foreign_pre_chain=_STEPS, processors=last)


def configure() -> None:
    structlog.configure(
        [*_STEPS, structlog.processors.JSONRenderer()],
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
