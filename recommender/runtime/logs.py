"""Write structured logs to standard error, as one JSON object a line."""

import logging
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from typing import Any

import structlog
from structlog.typing import EventDict

from recommender.errors import BrokenModel, RecommenderError, Unavailable

REPEATS = 10  # lines a second for one kind of failure


class _Thinning:
    """This processor drops repeated failures, of which an outage or overload causes thousands a second.

    The next line that is written counts those left out.
    """

    def __init__(self) -> None:
        self._second, self._written, self._left_out = 0, Counter[str](), Counter[str]()

    def __call__(self, _logger: Any, method: str, event: EventDict) -> EventDict:
        if method not in ("error", "exception") and event.get("status") != 503:
            return event
        if (second := int(time.monotonic())) != self._second:
            self._second, self._written = second, Counter()
        name = event["event"]
        if self._written[name] >= REPEATS:
            self._left_out[name] += 1
            raise structlog.DropEvent
        self._written[name] += 1
        if left_out := self._left_out.pop(name, 0):
            event["left_out"] = left_out
        return event


class _Writer:
    """This logger ignores its own failures, so that a full disk or a closed pipe does not fail the logged call."""

    def msg(self, message: str) -> None:
        with suppress(OSError, ValueError):
            sys.stderr.write(f"{message}\n")
            sys.stderr.flush()

    debug = info = warning = error = exception = critical = msg


def _describe_error(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """Log an exception's type and frames. Leave out a message that is not ours, as it may quote a user id or a key."""
    given = event.pop("exc_info", None)
    error = given[1] if isinstance(given, tuple) else given if isinstance(given, BaseException) else sys.exception()
    if given and error:
        event["error"] = type(error).__name__
        if isinstance(error, Unavailable | BrokenModel) or type(error) is RecommenderError:
            event["reason"] = str(error)
        else:
            frames = traceback.extract_tb(error.__traceback__)
            event["frames"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
    return event


_STEPS: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), _describe_error]


def formatter() -> logging.Formatter:
    """Return a formatter that gives the records of libraries the same shape as ours."""
    last: list[Any] = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, structlog.processors.JSONRenderer()]
    return structlog.stdlib.ProcessorFormatter(foreign_pre_chain=_STEPS, processors=last)


def configure_ours() -> None:
    """Set structlog up, unless the program has. Its default prints a stack's variables, with keys and user ids."""
    if not structlog.is_configured():
        steps = [_Thinning(), *_STEPS, structlog.processors.JSONRenderer()]
        structlog.configure(steps, logger_factory=lambda *_: _Writer(), cache_logger_on_first_use=True)


def configure() -> None:
    """Set up the logs of a process that is all ours, so that its libraries write JSON too."""
    configure_ours()
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(formatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
