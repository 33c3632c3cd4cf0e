"""Reads and checks a plain log: a file of past impressions, one to a row."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from recommender import limits
from recommender.bandit.features.attributes import Profile
from recommender.errors import InvalidInput
from recommender.files import times
from recommender.files.events import AGE, Event, read_events
from recommender.files.spool import spooled
from recommender.files.table import Table
from recommender.files.values import AttributeColumns, id_text
from recommender.runtime.clock import DAY

REQUIRED = ("shown_at", "article_id", "clicked")
# These name an event or give its outcome away, so they would be bad features. They are passed over.
NOT_FEATURES = ("impression_id", "request_id", "clicked_at", "reward", "settled")
OPTIONAL = ("user_id", "position", "propensity", "is_uniform", *NOT_FEATURES)
NOT_A_FLAG = "is not 0, 1, true, false, yes or no"


class LogFile:
    """Checks a table of impressions, and gives out their events and profiles."""

    def __init__(self, table: Table, now: float) -> None:
        self._table, attributes = table, AttributeColumns(table, nested=["user", "attributes", "visitor_attributes"])
        position, propensity = (number(table, name) for name in ("position", "propensity"))
        table.connection.execute(f"""
            CREATE TABLE events AS SELECT record, {times.seconds(table, ["shown_at"])[0]} AS shown_at,
                {self._id("article_id")} AS article_id, {self._id("user_id")} AS user_id,
                {flag(table, "clicked")} AS clicked,
                CASE WHEN {table.text("is_uniform")} IS NULL THEN 0 ELSE {flag(table, "is_uniform")} END AS is_uniform,
                CASE WHEN {table.text("position")} IS NULL THEN 1 ELSE {position} END AS position,
                CASE WHEN {table.text("propensity")} NOT NULL THEN coalesce({propensity}, -1) END AS propensity,
                [{", ".join(attributes.sql)}]::VARCHAR[] AS attributes
            FROM cells""")
        bad_place = f"position IS NULL OR position NOT BETWEEN 1 AND {limits.POSITION} OR position <> floor(position)"
        table.refuse(
            "events",
            [
                ("shown_at", "shown_at IS NULL", times.NOT_A_TIME),
                ("shown_at", "shown_at < 0", "is before 1970"),
                ("shown_at", f"shown_at > {now + DAY}", "is in the future"),
                ("article_id", "article_id IS NULL", ""),
                *map(id_check, ("article_id", "user_id")),
                *((name, f"{name} IS NULL OR {name} NOT IN (0, 1)", NOT_A_FLAG) for name in ("clicked", "is_uniform")),
                ("position", bad_place, f"is not a whole number from 1 to {limits.POSITION:,}"),
                ("propensity", "NOT (propensity > 0 AND propensity <= 1)", "is not a probability above 0"),
            ],
        )
        (self.rows,) = table.one("SELECT count(*) FROM events")
        self._read_profiles(attributes)

    def profiles(self, size: int) -> Iterator[dict[int, str]]:
        """Yield the JSON of the file's profiles by their ids, `size` at a time."""
        return spooled(self._table.scratch / "profiles", size)

    def first_shown(self) -> dict[str, float]:
        """Return when each article was first shown, in a fixed order."""
        self._table.connection.execute("""
            CREATE TABLE shown AS
            SELECT row_number() OVER (ORDER BY article_id) AS number, article_id, min(shown_at) AS first
            FROM events GROUP BY article_id""")
        return dict(self._table.connection.execute("SELECT article_id, first FROM shown ORDER BY number").fetchall())

    def events(self, versions: Sequence[tuple[int, float]], size: int) -> Iterator[list[Event]]:
        """Yield the rows as events in order of id, and so of time, `size` at a time.

        `versions` has each article's version and when its age counts from. They are in the order of `first_shown` or,
        for an export, of `articles`.
        """
        numbers, births = [number for number, _ in versions], [born for _, born in versions]
        self._number("versions", article_version=np.array(numbers, np.int64), born=np.array(births, float))
        return read_events(self._table.connection, self._events_query(), size)

    def _events_query(self) -> str:
        """Return the query for the events.

        An id is made from what the row says and from how many equal rows came before it, so a second import of a row
        gives the same one. A known reader's row keeps its id when a later export has its click.
        """
        said = "ms, article_id, user_id, position, profile, clicked = 1 AND user_id IS NULL"
        turn = f"row_number() OVER (PARTITION BY {said} ORDER BY clicked DESC)"
        return f"""
            SELECT printf('%012x', ms) || md5(to_json(({said}, {turn}))::VARCHAR)[:20] AS id,
                shown_at, user_id, profile, article_id, article_version, position, {AGE}::INT AS age_seconds,
                propensity, is_uniform, clicked::DOUBLE AS reward
            FROM (SELECT *, round(shown_at * 1e6)::BIGINT // 1000 AS ms FROM checked)
            JOIN shown s USING (article_id) JOIN versions v ON v.number = s.number
            ORDER BY id"""

    def _id(self, name: str) -> str:
        return id_text(self._table, name)

    def _read_profiles(self, attributes: AttributeColumns) -> None:
        """Check each distinct combination of cells once, as a request would be, and make the view `checked`."""
        table, ids = self._table, [np.zeros(0, np.int64)]
        table.connection.execute("""
            CREATE TABLE combinations AS
            SELECT row_number() OVER (ORDER BY min(record)) AS number, min(record) AS first, attributes
            FROM events GROUP BY attributes""")
        with (table.scratch / "profiles").open("wb") as file:
            for rows in table.chunks("SELECT first, attributes FROM combinations ORDER BY number"):
                profiles = []
                for record, cells in rows:
                    try:
                        profiles.append(Profile.of(attributes.read(cells))[:2])
                    except InvalidInput as error:
                        raise table.attribute_fault(record, error) from None
                file.write(msgspec.json.Encoder().encode_lines(profiles))
                ids.append(np.array([key for key, _ in profiles], np.int64))
        self._number("profiles", profile=np.concatenate(ids))
        table.connection.execute("""
            CREATE VIEW checked AS
            SELECT profile,
                e.* REPLACE (position::INT AS position, is_uniform::INT AS is_uniform, clicked::INT AS clicked)
            FROM events e JOIN combinations c USING (attributes) JOIN profiles p ON p.number = c.number""")

    def _number(self, name: str, **columns: np.ndarray) -> None:
        """Make a table of arrays, with their places counted from 1 as `number`."""
        count = len(next(iter(columns.values())))
        connection = self._table.connection.register("arrays", {"number": np.arange(1, count + 1), **columns})
        connection.execute(f"CREATE TABLE {name} AS FROM arrays").unregister("arrays")


def id_check(name: str) -> tuple[str, str, str]:
    """Return the check, for `Table.refuse`, that a column's ids can be stored."""
    bad = f"length({name}) > {limits.ID_LENGTH} OR contains({name}, chr(0))"
    return name, bad, f"is over {limits.ID_LENGTH} characters long, or holds a NUL"


def number(table: Table, name: str) -> str:
    """Return SQL for a column as numbers, with either decimal mark. It is NULL where a cell is none."""
    return f"TRY_CAST(replace({table.text(name)}, ',', '.') AS DOUBLE)"


def flag(table: Table, name: str) -> str:
    """Return SQL for a column as numbers, in which words such as true and no are 1 and 0."""
    return f"coalesce({number(table, name)}, TRY_CAST({table.text(name)} AS BOOLEAN)::INT)"
