"""Gives every kind of log file one form: a query's rows become events, each an `Impression` with its outcome."""

from collections.abc import Iterator
from itertools import starmap
from typing import Any

import msgspec

from recommender.files.formats import Connection
from recommender.files.table import chunks
from recommender.store.log.impression_log import IMPORTED, LONGEST_AGE, Impression

AGE = f"least(greatest(shown_at - born, 0), {LONGEST_AGE})"  # SQL that does what `impression_log.age` does


class Event(Impression):
    """Declares the fields of an impression from a file: those of the log, and then what came of it.

    It has an outcome unless its reward is 0. `read_events` gives structs with these fields and not tuples, since the
    garbage collector's visits to named tuples slow an import by a fifth.
    """

    article_id: str
    reward: float
    clicked_at: float | None
    filled: tuple[str, ...]  # the fields of `Impression` that its file can give a value


def read_events(connection: Connection, query: str, size: int) -> Iterator[list[Event]]:
    """Yield a query's rows as events, `size` at a time.

    Its columns are named after the fields, in any order. A field that it leaves out has its default, or is None.
    """
    defaults = dict.fromkeys((*Impression._fields, *Event.__annotations__)) | Impression._field_defaults
    defaults |= {"policy": IMPORTED, "learn": 1}
    for name in (given := connection.sql(query).columns):
        del defaults[name]  # which fails for a column that is no field
    defaults["filled"] = tuple(name for name in Impression._fields if name in given or defaults[name] is not None)
    struct: Any = msgspec.defstruct("Event", [*given, *((name, Any, one) for name, one in defaults.items())], gc=False)
    return (list(starmap(struct, rows)) for rows in chunks(connection, query, size))


def impression_id(given: str, content: str) -> str:
    """Return SQL for the id of the impression at `shown_at`: `given` if we issued it, or else one made of `content`.

    Ids begin with their time. Keeping ours means that a log's own export adds nothing to it.
    """
    ms = "(round(shown_at * 1e6)::BIGINT // 1000)"
    ours = f"regexp_full_match({given}, '[0-9a-f]{{32}}') AND abs(TRY_CAST('0x' || {given}[:12] AS BIGINT) - {ms}) <= 1"
    return f"CASE WHEN {ours} THEN {given} ELSE printf('%012x', {ms}) || md5(to_json({content})::VARCHAR)[:20] END"
