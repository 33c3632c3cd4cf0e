"""Defines what the reader of each format takes and gives.

A reader loads a file into DuckDB as the table `source`, whose `rowid` counts its records.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from recommender.errors import InvalidInput, quoted
from recommender.files.formats import Connection
from recommender.files.options import FileOptions

MOST_COLUMNS = 2000

Missing = Callable[[Sequence[str]], list[str]]  # gives the required columns that a header lacks


class Load(NamedTuple):
    """Says which file to load, and how."""

    connection: Connection
    path: Path
    copy: Path  # where the reader puts the file's content, under a name that DuckDB cannot take for a glob
    options: FileOptions
    missing: Missing  # this is how a header is told from a title above it
    verbatim: bool  # whether text keeps the spaces around its cells, as `Column.original`


class Column(NamedTuple):
    """Holds SQL for a column's cells as trimmed text, NULL when empty, and as JSON if the format has types."""

    name: str
    text: str
    json: str | None = None
    original: str | None = None  # the cells as they are in the file
    absent: str = "false"  # whether a row lacks the column altogether, as one of JSON may


@dataclass(frozen=True)
class Source:
    """Describes a loaded file. `locate` says where in the file a record is, as in "line 7"."""

    columns: list[Column]
    filled: str  # SQL: is this record more than a blank?
    locate: Callable[[int], str]
    thousands_points: bool = False  # whether 1.200 may be written for 1200, as where the comma marks decimals


class MissingColumns(InvalidInput):
    """A file lacks the columns in `lacking`."""

    lacking: Sequence[str] = ()


def require(names: Sequence[str], missing: Missing) -> None:
    """Raise `MissingColumns` if a required column is not among these names."""
    if lacking := missing(names):
        have = ", ".join(quoted(name) for name in names[:20] if name.strip())
        error = MissingColumns(
            f"has no column {' or '.join(map(quoted, lacking))}, only {have}. Rename one with --column OURS=THEIRS"
        )
        error.lacking = lacking
        raise error


def check_width(count: int) -> None:
    """Raise `InvalidInput` if a file has too many columns."""
    if count > MOST_COLUMNS:
        raise InvalidInput(f"has more than {MOST_COLUMNS:,} columns")


def only_sheet(fitting: Sequence[str], kind: str) -> str:
    """Return the one part of a file that has the required columns, and raise `InvalidInput` if several do."""
    if len(fitting) > 1:
        names = ", ".join(map(quoted, fitting[:20]))
        raise InvalidInput(f"has {len(fitting)} {kind} with the required columns ({names}); name one with --sheet")
    return fitting[0]


def trimmed(sql: str) -> str:
    """Return SQL that trims a cell. That is slow, so one that begins and ends with a plain character is passed by."""
    padded = " OR ".join(f"suffix({sql}, '{space}')" for space in " \t\n\xa0")
    plain = f"{sql} >= '!' AND {sql} < '~' AND NOT ({padded})"
    return f"CASE WHEN {plain} THEN {sql} ELSE nullif(trim({sql}, ' \t\n\xa0'), '') END"
