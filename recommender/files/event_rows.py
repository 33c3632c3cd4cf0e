"""Turns a log with a row for each event into one with a row for each impression."""

from recommender.errors import InvalidInput, quoted
from recommender.files import times
from recommender.files.source import Column
from recommender.files.table import Table
from recommender.files.values import id_text
from recommender.runtime.clock import DAY

REQUIRED = ("shown_at", "article_id", "event_type")
KEYS = ("impression_id", "request_id", "user_id")  # the first that the file has links a click to its impression
CLICK_WITHIN_SECONDS = DAY


def join_clicks(table: Table, impression_type: str, click_type: str) -> None:
    """Leave only the impressions in a table, and give them the column `clicked`.

    A click belongs to the latest impression before it that has the same article and key.
    """
    if impression_type.strip().casefold() == click_type.strip().casefold():
        raise InvalidInput("--impression-type and --click-type name the same type")
    if not (key := next((name for name in KEYS if name in table.columns), None)):
        raise InvalidInput(f"has no column {' or '.join(KEYS)} to link clicks to impressions. Name one with --column")
    kind = table.columns["event_type"]
    is_impression, is_click = (table.holds(kind, [one]) for one in (impression_type, click_type))
    _refuse_misspelt(table, {impression_type: is_impression, click_type: is_click})
    table.keep(f"{is_impression} OR {is_click}", "events of other types")
    table.connection.execute(f"""
        CREATE TABLE timed AS SELECT record, {is_click} AS is_click, {times.seconds(table, ["shown_at"])[0]} AS time,
            {id_text(table, "article_id")} AS article_id, {id_text(table, key)} AS key
        FROM cells""")
    table.refuse("timed", [("shown_at", "time IS NULL", times.NOT_A_TIME), ("article_id", "article_id IS NULL", "")])
    table.connection.execute(f"""
        CREATE TABLE clicks AS
        WITH shown AS (SELECT key, article_id, time, min(record) AS record FROM timed WHERE NOT is_click GROUP BY ALL)
        SELECT if(c.time - i.time <= {CLICK_WITHIN_SECONDS}, i.record, NULL) AS impression
        FROM (FROM timed WHERE is_click) c
        ASOF LEFT JOIN shown i ON c.key = i.key AND c.article_id = i.article_id AND c.time >= i.time""")
    clicks, linked, first = table.one("SELECT count(*), count(impression), count(DISTINCT impression) FROM clicks")
    table.keep(is_impression)
    table.left_out += {
        "clicks without an impression": clicks - linked,
        "further clicks on an impression": linked - first,
    }
    clicked = "record IN (SELECT impression FROM clicks WHERE impression NOT NULL)"
    table.columns["clicked"] = Column("clicked", f"({clicked})::INT::VARCHAR")


def _refuse_misspelt(table: Table, types: dict[str, str]) -> None:
    """Refuse a type that never occurs while others do. A misspelt click would make every impression a miss."""
    cell = table.columns["event_type"].text
    others = f"SELECT {cell} FROM cells WHERE NOT ({' OR '.join(types.values())}) GROUP BY 1 ORDER BY count(*) DESC, 1"
    unnamed = [quoted(one or "") for (one,) in table.connection.execute(f"{others} LIMIT 8").fetchall()]
    for name, holds in types.items():
        if unnamed and not table.one(f"SELECT EXISTS (FROM cells WHERE {holds})")[0]:
            raise InvalidInput(f"has no event of the type {quoted(name)}, but has {', '.join(unnamed)}")
