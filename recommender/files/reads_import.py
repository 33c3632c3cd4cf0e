"""Checks a file of page views, such as a site's analytics history, and records them as reads."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from recommender.errors import InvalidInput, quoted
from recommender.files import times
from recommender.files.importing import Now, Progress
from recommender.files.log import id_check
from recommender.files.options import FileOptions
from recommender.files.table import NOT_GIVEN, Table, matches, open_table
from recommender.files.values import id_text
from recommender.records import Read, ReadsRecorded
from recommender.runtime.clock import DAY, moment

REQUIRED = ("user_id", "article_id")
OPTIONAL = ("read_at",)
READS_PER_CALL = 5000
_NAMED = 20  # unknown articles
_TIME_NAME = re.compile(r"time|date|\b(ts|day|when)\b|[_ ](at|on)$", re.IGNORECASE)
_BLANK = r"[\pZ\t-\r\x1c-\x1f\x85]+"


@dataclass(frozen=True)
class ReadsImported:
    """Says what an import of reads found.

    Each row is `recorded`, `anonymous` or of an `unknown` article. A site that keeps no histories records none.
    """

    rows: int
    recorded: int  # those that were known already included
    anonymous: int
    unknown: int
    unknown_articles: list[str]  # the first few of their ids
    undated: int  # rows that have a reader and no time
    left_out: dict[str, int] = field(default_factory=dict)  # rows that are not among `rows`, by the reason


def import_reads(
    path: Path,
    options: FileOptions,
    record: Callable[[list[Read]], ReadsRecorded],
    progress: Progress,
    now: Now,
) -> ReadsImported:
    """Check a whole file, and then pass its reads to `record` in chunks."""
    with open_table(path, options, REQUIRED, OPTIONAL, only_known=True) as table:
        _refuse_unnamed_times(table)
        _check(table, now())
        (rows,) = table.one("SELECT count(*) FROM cells")
        total, undated = table.one("SELECT count(*), count(*) - count(read_at) FROM reads")
        done, recorded, unknown, named = 0, 0, 0, list[str]()
        # A reader's rows stay together, so that their history is written once.
        query = "SELECT user_id, article_id, read_at FROM reads ORDER BY user_id, read_at, record"
        for chunk in table.chunks(query, READS_PER_CALL):
            counts = record([Read(user_id, article_id, moment(read_at)) for user_id, article_id, read_at in chunk])
            recorded, unknown = recorded + counts.recorded, unknown + counts.unknown
            named = list(dict.fromkeys(named + counts.unknown_articles))[:_NAMED]
            progress(done := done + len(chunk), total)
    return ReadsImported(rows, recorded, rows - total, unknown, named, undated, dict(table.left_out))


def _refuse_unnamed_times(table: Table) -> None:
    """Refuse a file whose times seem to be under another name. Taken as now, old views would displace newer ones."""
    if "read_at" not in table.columns:
        used = {column.name for column in table.columns.values()}
        for name in (column.name for column in table.header if column.name not in used):
            if _TIME_NAME.search(name) and not any(matches(name, glob) for glob in table.options.ignore):
                raise InvalidInput(
                    f"has no column read_at, but {quoted(name)} may hold the times. Name it with --column read_at=NAME,"
                    " or leave it out with --ignore to count every read as just now"
                )


def _check(table: Table, now: float) -> None:
    """Make the table `reads` of the rows that have a reader, and raise `InvalidInput` at the first bad one."""
    table.connection.execute(f"""
        CREATE TABLE reads AS SELECT record, {id_text(table, "user_id")} AS user_id,
            {id_text(table, "article_id")} AS article_id, {times.seconds(table, ["read_at"])[0]} AS read_at,
            {table.text("read_at")} NOT NULL AS dated
        FROM cells WHERE lower({table.text("user_id")}) NOT IN {NOT_GIVEN}""")
    table.refuse(
        "reads",
        [
            ("article_id", "article_id IS NULL", ""),
            *map(id_check, REQUIRED),
            *((name, f"regexp_full_match({name}, '{_BLANK}')", "is blank") for name in REQUIRED),
            ("read_at", "dated AND read_at IS NULL", times.NOT_A_TIME),
            ("read_at", "read_at < 0", "is before 1970"),
            ("read_at", f"read_at > {now + DAY}", "is in the future"),
        ],
    )
