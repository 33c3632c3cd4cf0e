"""Defines the columns of the CSV and Parquet files of `log export`, and reads those files back."""

import re
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from recommender.bandit.features.attributes import OFFERED_ID
from recommender.errors import InvalidInput
from recommender.files import log, times
from recommender.files.events import AGE, impression_id
from recommender.files.formats import literal
from recommender.files.table import Table
from recommender.files.values import parse_json
from recommender.files.writing import FORMULA, HARMLESS
from recommender.records import Article, parse_article
from recommender.runtime.clock import DAY
from recommender.store.log.impression_log import IMPORTED, LONGEST_AGE

COLUMNS = (
    *("impression_id", "request_id", "shown_at", "user_id", "gender", "age_band", "device", "region", "article_id"),
    *("category", "subcategory", "source", "author", "position", "propensity", "policy", "model_version", "clicked"),
    *("clicked_at", "reward", "settled", "placement", "predicted_ctr", "is_uniform", "eligible_count", "learn"),
    *("excluded", "visitor_attributes", "article_attributes", "experiment", "arm", "age_seconds"),
    *("variant_id", "variant_propensity", "outcomes"),
)
REQUIRED = (*log.REQUIRED, "impression_id", "visitor_attributes")
# Text that already begins with apostrophes gets one more, so that reading can always take one off.
_RISKY, _SAFE = f"^'*{FORMULA}", f"^'*(?:{HARMLESS})$"
_COUNTS = {"model_version": 2**53, "eligible_count": 2**31 - 1, "age_seconds": LONGEST_AGE}


def begin_csv(file: IO[bytes], schema: pa.Schema) -> Callable[[pa.Table], None]:
    """Write the header, and return a function that adds a table's rows in a form that no spreadsheet will run."""
    file.write(f"{','.join(schema.names)}\n".encode())
    options = pyarrow.csv.WriteOptions(include_header=False)
    return lambda table: pyarrow.csv.write_csv(pa.table(list(map(_inert, table.columns)), schema=schema), file, options)


def _inert(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if column.type != pa.string() or not pc.any(risky := pc.match_substring_regex(column, _RISKY)).as_py():
        return column
    risky = pc.and_not(risky, pc.match_substring_regex(column, _SAFE))
    return pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)


def recognised(beginning: str) -> bool:
    """Tell from a file's beginning whether it is an export, a file of the archive, or the rows of `impression_log`."""
    header = re.compile("".join(rf"(?=.*\b{name}\b)" for name in REQUIRED))
    return any(map(header.match, beginning.split("\n", 100)[:100]))


class ExportedLog(log.LogFile):
    """Checks an export, whose attributes are those of its two JSON columns alone. The table must be `verbatim`."""

    def __init__(self, table: Table, now: float) -> None:
        table.attributes = ["visitor_attributes"]
        super().__init__(table, now)

        def given(name: str, value: str, otherwise: str = "NULL") -> str:
            """Return SQL for an optional number. One that cannot be read becomes -9, which fails every check."""
            return f"CASE WHEN {table.text(name)} IS NULL THEN {otherwise} ELSE coalesce({value}, -9) END AS {name}"

        numbers = ", ".join(
            given(name, log.number(table, name)) for name in (*_COUNTS, "predicted_ctr", "variant_propensity")
        )
        table.connection.execute(f"""
            CREATE TABLE details AS SELECT record, {table.text("impression_id")} AS impression_id,
                {self._id("request_id")} AS request_id, {table.text("policy")} AS policy, {numbers},
                {self._id("variant_id")} AS variant_id,
                {given("reward", log.number(table, "reward"), log.flag(table, "clicked"))},
                {given("clicked_at", times.seconds(table, ["clicked_at"])[0])},
                {given("learn", log.flag(table, "learn"), "1")}, {given("excluded", log.flag(table, "excluded"), "0")},
                coalesce({table.text("article_attributes")}, '{{}}') AS described
            FROM cells;
            CREATE VIEW whole AS FROM events JOIN details USING (record);
            CREATE TABLE articles AS
            SELECT row_number() OVER (ORDER BY min(record)) AS number, min(record) AS first, article_id, described
            FROM whole GROUP BY article_id, described""")
        inline = f"coalesce(try(json_exists(described, '$.{OFFERED_ID}')), false)"
        table.refuse(
            "whole",
            [
                ("impression_id", "impression_id IS NULL", ""),
                *(log.id_check(name) for name in ("request_id", "policy", "variant_id")),
                *(
                    (name, f"{name} NOT BETWEEN 0 AND {most} OR {name} <> floor({name})", "is not a count")
                    for name, most in _COUNTS.items()
                ),
                ("predicted_ctr", "predicted_ctr NOT BETWEEN -1 AND 1", "is not a rate"),
                ("variant_propensity", "variant_propensity NOT BETWEEN 0 AND 1", "is not a probability"),
                ("reward", "reward NOT BETWEEN -1 AND 1", "is not a number from -1 to 1"),
                ("reward", "(reward > 0) <> (clicked = 1)", "disagrees with clicked, which is 1 for a reward above 0"),
                ("reward", f"reward < 0 AND NOT {inline}", "can be below 0 only for an article that a request brought"),
                ("clicked_at", f"clicked_at NOT BETWEEN 0 AND {now + DAY}", times.NOT_A_TIME),
                *((name, f"{name} NOT IN (0, 1)", log.NOT_A_FLAG) for name in ("learn", "excluded")),
            ],
        )

    def articles(self, size: int) -> Iterator[list[tuple[Article, bool]]]:
        """Yield each distinct article as it was shown, and whether it was inline, `size` at a time."""
        for rows in self._table.chunks("SELECT first, article_id, described FROM articles ORDER BY number", size):
            yield [self._article(*row) for row in rows]

    def _events_query(self) -> str:
        """Return the query for the events, in which an id counts once."""
        return f"""
            SELECT DISTINCT ON (id) {impression_id("impression_id", "impression_id")} AS id, request_id, shown_at,
                user_id, profile, article_id, article_version, position, propensity, predicted_ctr, is_uniform,
                coalesce(age_seconds, {AGE})::INT AS age_seconds, coalesce(policy, '{IMPORTED}') AS policy,
                model_version::BIGINT AS model_version, eligible_count::INT AS eligible_count,
                (learn > excluded)::INT AS learn, variant_id, variant_propensity, reward, clicked_at
            FROM checked JOIN details USING (record)
            JOIN articles a USING (article_id, described) JOIN versions v ON v.number = a.number
            ORDER BY id, reward = 0, record"""

    def _article(self, record: int, article_id: str, described: str) -> tuple[Article, bool]:
        try:
            attributes = parse_json(described)
            inline = isinstance(attributes, dict) and attributes.pop(OFFERED_ID, None) is not None
            return parse_article({"id": article_id, "attributes": attributes}), inline
        except InvalidInput as error:
            raise self._table.fault(record, "article_attributes", str(error)) from None

    def _id(self, name: str) -> str:
        """Return SQL for an id. In a file of ours it is exactly what its cell says, be that NULL, 17.0 or padded."""
        columns = self._table.columns
        if name not in columns or "age_seconds" not in columns:
            return super()._id(name)
        cell = f"({columns[name].original}::VARCHAR)"
        if columns[name].json:  # not CSV
            return f"nullif({cell}, '')"
        guarded = f"regexp_matches({cell}, {literal(_RISKY)}) AND NOT regexp_matches({cell}, {literal(_SAFE)})"
        return f"CASE WHEN prefix({cell}, '''') AND {guarded} THEN {cell}[2:] ELSE {cell} END"
