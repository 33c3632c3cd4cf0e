"""Callers deal in aware datetimes; inside, a time is seconds since 1970."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import overload

from recommender.errors import InvalidInput

MINUTE, DAY = 60, 86_400

Clock = Callable[[], datetime]


def seconds(time: datetime, field: str) -> float:
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInput("must be a datetime with a time zone", field)
    return time.timestamp()


def period(since: datetime | None, until: datetime | None) -> tuple[float | None, float | None]:
    start = None if since is None else seconds(since, "since")
    end = None if until is None else seconds(until, "until")
    if start is not None and end is not None and end <= start:
        raise InvalidInput("must be later than since", "until")
    return start, end


@overload
def moment(seconds: float) -> datetime: ...
@overload
def moment(seconds: float | None) -> datetime | None: ...
def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
