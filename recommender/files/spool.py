"""Holds a checked file's events on disk, and gives them back in order of id with the retries taken out."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from cachetools import FIFOCache

from recommender.files.events import Event, impression_id, read_events
from recommender.files.formats import Connection, literal

RETRY_SECONDS = 60
_REMEMBERED = 100_000
_KINDS = ("events", "profiles", "articles", "sets")
_TYPES = {
    **dict.fromkeys(("event_id", "slot", "article_id"), "VARCHAR"),
    **dict.fromkeys(("line", "profile", "article_version", "eligible_set", "eligible_count", "position"), "BIGINT"),
    **dict.fromkeys(("shown_at", "propensity", "reward"), "DOUBLE"),
    "is_uniform": "BOOLEAN",
}


class Spool(ExitStack):
    """Keeps events and the rows that they share in scratch files. Fill it within a `with` block, and read it after."""

    def __init__(self, connection: Connection, scratch: Path) -> None:
        super().__init__()
        self._connection, self._scratch = connection, scratch
        self._files = {kind: self.enter_context((scratch / kind).open("wb")) for kind in _KINDS}
        self._seen = FIFOCache[tuple[str, int], None](_REMEMBERED)

    def add(self, **event: Any) -> None:
        """Add an event, given the fields that `_TYPES` names."""
        self._files["events"].write(msgspec.json.encode(event) + b"\n")

    def define(self, kind: str, key: int, value: Any) -> None:
        """Add a row that events point at. It may be given back more than once."""
        if (kind, key) not in self._seen:
            self._seen[kind, key] = None
            self._files[kind].write(msgspec.json.encode((key, value)) + b"\n")

    def defined(self, kind: str, size: int) -> Iterator[dict[int, Any]]:
        """Yield the rows of one kind by their keys, `size` at a time."""
        return spooled(self._scratch / kind, size)

    def sort(self) -> tuple[int, int]:
        """Give the events their ids, and return how many there are and how many more were repeats.

        The same event id with the same context and actions, again within a minute, is a retry. Its caller saw the
        last answer. Lines without an id are all kept, however alike.
        """
        call = "event_id, slot, position, profile, eligible_set"
        turn = f"row_number() OVER (PARTITION BY {call}, shown_at ORDER BY line)"
        later = f"lead(shown_at) OVER (PARTITION BY {call} ORDER BY shown_at, reward <> 0, line)"
        self._connection.execute(f"""
            CREATE TABLE lines AS
            FROM read_json({literal(self._scratch / "events")}, format = 'newline_delimited', columns = {_TYPES});
            CREATE TABLE events AS
            SELECT {impression_id("given", f"({call}, turn)")} AS id, * FROM (
                SELECT *, if(slot = '', event_id, NULL) AS given, if(event_id IS NULL, {turn}, 0) AS turn FROM lines
                QUALIFY event_id IS NULL OR coalesce({later} > shown_at + {RETRY_SECONDS}, true)
            ) QUALIFY row_number() OVER (PARTITION BY id ORDER BY line) = 1""")
        sql = "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM lines)"
        [(events, lines)] = self._connection.execute(sql).fetchall()
        return events, lines - events

    def events(self, size: int) -> Iterator[list[Event]]:
        """Yield the events in order of id. As in Personalizer's calls, the event id stands for reader and request."""
        query = """
            SELECT id, event_id AS request_id, event_id AS user_id, 0 AS age_seconds, is_uniform::INT AS is_uniform,
            shown_at, profile, article_id, article_version, position, propensity, eligible_count, eligible_set, reward
            FROM events ORDER BY id"""
        return read_events(self._connection, query, size)


def spooled(path: Path, size: int) -> Iterator[dict[int, Any]]:
    """Yield what a scratch file holds, `size` entries at a time. Each line is the JSON of a key and its value."""
    with path.open("rb") as file:
        while lines := list(islice(file, size)):
            yield dict(map(msgspec.json.decode, lines))
