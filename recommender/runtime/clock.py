"""Convert between the aware datetimes of callers and the seconds since 1970 that are used inside."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import overload

from recommender.errors import InvalidInput

MINUTE, HOUR, DAY = 60, 3600, 86_400

Clock = Callable[[], datetime]


def seconds(time: datetime, field: str) -> float:
    """Return an aware datetime as seconds since 1970. Anything else raises `InvalidInput`, which names `field`."""
    if not isinstance(time, datetime) or time.utcoffset() is None:
        raise InvalidInput("must be a datetime with a time zone", field)
    return time.timestamp()


def period(since: datetime | None, until: datetime | None) -> tuple[float | None, float | None]:
    """Return the ends of a period as seconds since 1970, and check their order. Either may be None."""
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
    """Return seconds since 1970 as a datetime in UTC. None stays None."""
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
