"""Holds what a user can say about a file."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

Format = Literal["csv", "json", "parquet", "xlsx", "dsjson"]
Separator = Annotated[str, Meta(pattern=r'\A[^"\\\r\n]?\Z')]


class FileOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Says how to read a file, where the file itself does not tell."""

    columns: dict[str, str] = {}  # our name -> the file's
    ignore: tuple[str, ...] = ()  # globs over the file's names
    where: dict[str, str | int | list[str | int]] = {}  # a column -> the values of the rows to keep
    lists: dict[str, Separator] = {}  # a column -> what separates its values, or "" if a cell is one value
    as_text: tuple[str, ...] = ()  # columns that are names or codes, however much they look like numbers
    format: Format | None = None  # by default the suffix tells it
    sheet: str | None = None  # of a workbook, or the key of a list in a JSON object
    encoding: str = "utf-8-sig"
    quotes: bool | None = None  # whether a cell of CSV may be in quotes
    timezone: str = "UTC"  # of times that state none
    date_order: Literal["dmy", "mdy"] | None = None
    time_format: str | None = None  # as for strptime
    decimal: Literal[".", ","] | None = None


class LogOptions(FileOptions, frozen=True):
    """Adds what a user can say about a log alone."""

    impression_type: str | None = None  # these two are values of the column event_type
    click_type: str | None = None
    undated: datetime | None = None  # the time of those lines of DSJSON that have none
