"""Holds a checked file's events on disk, and gives them back in order of id with the retries taken out."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any, Self

import msgspec

from recommender.files.events import impression_id
from recommender.files.formats import Connection, literal
from recommender.files.table import chunks

RETRY_SECONDS = 60
_REMEMBERED = 200_000
_KINDS = ("events", "profiles", "articles", "sets")
_TYPES = {
    **dict.fromkeys(("event_id", "slot", "article_id"), "VARCHAR"),
    **dict.fromkeys(("line", "profile", "article_version", "eligible_set", "eligible_count", "position"), "BIGINT"),
    **dict.fromkeys(("shown_at", "propensity", "reward"), "DOUBLE"),
    "is_uniform": "BOOLEAN",
}


class Spool:
    """Fill it within a `with` block, and read it after."""

    def __init__(self, connection: Connection, scratch: Path) -> None:
        self._connection, self._scratch, self._seen = connection, scratch, set[tuple[str, int]]()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self._files = {kind: self._resources.enter_context((self._scratch / kind).open("wb")) for kind in _KINDS}
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def add(self, **event: Any) -> None:
        self._files["events"].write(msgspec.json.encode(event) + b"\n")

    def define(self, kind: str, key: int, value: Any) -> None:
        """Something that events point at. It may be given back more than once."""
        if (kind, key) not in self._seen:
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            self._seen.add((kind, key))
            self._files[kind].write(msgspec.json.encode((key, value)) + b"\n")

    def defined(self, kind: str, size: int) -> Iterator[dict[int, Any]]:
        with (self._scratch / kind).open("rb") as file:
            while lines := list(islice(file, size)):
                yield dict(map(msgspec.json.decode, lines))

    def sort(self) -> tuple[int, int]:
        """Returns how many events there are, and how many more were repeats.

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
        [(events, lines)] = self._connection.execute(
            "SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM lines)"
        ).fetchall()
        return events, lines - events

    def events(self, size: int) -> Iterator[list[Any]]:
        """The fields of `Event`. As in the Personalizer calls, the event's id stands for the reader and the request."""
        sql = """SELECT id, shown_at, event_id, event_id, profile, article_version, position, 0, propensity, NULL, NULL,
            NULL, is_uniform::INT, eligible_count, eligible_set, 1, article_id, reward, NULL, reward <> 0
            FROM events ORDER BY id"""
        return chunks(self._connection, sql, size)
