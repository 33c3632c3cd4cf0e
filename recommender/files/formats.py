"""Loads a CSV, JSON Lines or Parquet file into DuckDB as the table `source`, whose `rowid` counts its records."""

import csv
import gzip
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from recommender.errors import InvalidInput, quoted

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
MOST_COLUMNS = 2000
LONGEST_LINE = 2**21
_SPARE = 8  # columns beyond the header's, which take trailing separators

Connection = duckdb.DuckDBPyConnection
Missing = Callable[[Sequence[str]], list[str]]  # gives the required columns that a header lacks


class Column(NamedTuple):
    """Holds SQL for a column's cells as trimmed text, NULL when empty, and as JSON if the format has types."""

    name: str
    text: str
    json: str | None = None
    original: str | None = None  # the cells as they are in the file; of a CSV file, only if it was loaded `verbatim`


@dataclass(frozen=True)
class Source:
    """Describes a loaded file. `locate` says where in the file a record is, as in "line 7"."""

    columns: list[Column]
    filled: str  # SQL: is this record more than a blank?
    locate: Callable[[int], str]
    semicolons: bool = False  # as spreadsheets save where the comma marks decimals


def load(connection: Connection, path: Path, scratch: Path, encoding: str, missing: Missing, verbatim: bool) -> Source:
    """Load a file in the format that its name tells. `missing` is how a header is told from a title above it."""
    kind = suffix(path)
    if kind in (".xlsx", ".xls", ".ods", ".zip"):
        raise InvalidInput("is not CSV, JSON Lines or Parquet; save it as one of those")
    # One plain copy, in UTF-8 with one kind of line end, under a name that DuckDB cannot take for a glob.
    copy = scratch / "copy"
    if is_parquet(path):
        with opened(path, None) as original, copy.open("wb") as target:
            shutil.copyfileobj(original, target)
        return _parquet(connection, copy)
    with opened(path, encoding) as text, copy.open("w", encoding="utf-8", newline="") as plain:
        shutil.copyfileobj(text, plain, 2**20)
    if kind in (".jsonl", ".ndjson", ".json"):
        return _json_lines(connection, copy)
    return _csv(connection, copy, missing, verbatim)


def suffix(path: Path) -> str:
    """Return a file's suffix in lower case, passing over `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_parquet(path: Path) -> bool:
    """Tell from its name whether a file is Parquet."""
    return suffix(path) == ".pq" or ".parquet" in Path(path.name.lower()).suffixes  # pandas' examples: .parquet.gzip


@contextmanager
def opened(path: Path, encoding: str | None) -> Iterator[Any]:
    """Open a file unpacked, as text or, without an encoding, as bytes. A failure to read it is `InvalidInput`."""
    opener: Any = gzip.open if path.name.lower().endswith(".gz") else open
    try:
        try:
            file = opener(path, "rb" if encoding is None else "rt", encoding=encoding)
        except LookupError:
            raise InvalidInput(f"there is no text encoding {quoted(encoding)}") from None
        with file:
            yield file
    except UnicodeError:
        name = str(encoding).removesuffix("-sig")
        raise InvalidInput(f"is not {name} text; name its --encoding, such as cp1252 or utf-16") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidInput(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None


def beginning(path: Path, encoding: str) -> str:
    """Return enough of a text file to tell its kind, or a Parquet file's column names.

    A pipe can be read only once, so it gives nothing.
    """
    with suppress(InvalidInput, ValueError):  # loading it names the fault
        if path.is_file() and is_parquet(path):
            import pyarrow.parquet  # slow to import

            with opened(path, None) as file:
                return ",".join(pyarrow.parquet.read_schema(file).names)
        if path.is_file():
            with opened(path, encoding) as text:
                return text.read(LONGEST_LINE)
    return ""


def literal(text: object) -> str:
    """Return text as an SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def _trimmed(sql: str) -> str:
    """Return SQL that trims a cell. That is slow, so one that begins and ends with a plain character is passed by."""
    padded = " OR ".join(f"suffix({sql}, '{space}')" for space in " \t\n\xa0")
    plain = f"{sql} >= '!' AND {sql} < '~' AND NOT ({padded})"
    return f"CASE WHEN {plain} THEN {sql} ELSE nullif(trim({sql}, ' \t\n\xa0'), '') END"


def _csv(connection: Connection, path: Path, missing: Missing, verbatim: bool) -> Source:
    skipped, separator, header = _header(path, missing)
    width = len(header)

    def records() -> Iterator[tuple[int, list[str]]]:
        """Yield each record with its first line, which DuckDB does not tell, by walking the file again."""
        csv.field_size_limit(LONGEST_LINE)
        with path.open(encoding="utf-8", newline="") as file:
            lines, line = islice(file, skipped, None), 0
            reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)
            try:
                for cells in reader:
                    if cells:
                        yield skipped + line + 1, cells
                    line = reader.line_num
            except csv.Error as error:
                raise InvalidInput(f"line {skipped + line + 1}: a quote is stray or never closed ({error})") from None

    def locate(record: int) -> str:
        return f"line {next(islice(records(), record, None), ('?',))[0]}"

    def misshapen(otherwise: str) -> InvalidInput:
        for line, cells in records():
            overlong = "".join(cells[width:]).strip() or len(cells) > width + _SPARE
            if "".join(cells).strip() and (len(cells) < named or overlong):
                column = f", column {quoted(header[len(cells)])}" if len(cells) < width else ""
                return InvalidInput(f"line {line}{column}: the row has {len(cells)} fields, and the header {width}")
        return InvalidInput(f"cannot be read as CSV: {otherwise}")

    named = max(index for index, name in enumerate(header, 1) if name.strip())
    cells = [f"c{index}" for index in range(width + _SPARE)]
    originals = "".join(f", nullif(file.{cell}, '') AS original_{cell}" for cell in cells[:width] if verbatim)
    try:
        connection.execute(f"""
            CREATE TABLE source AS
            SELECT {", ".join(f"{_trimmed(cell)} AS {cell}" for cell in cells)}, file.c{named - 1} IS NULL AS short
                {originals}
            FROM read_csv({literal(path)}, auto_detect = false, header = false, skip = {skipped}, parallel = false,
                columns = {dict.fromkeys(cells, "VARCHAR")}, delim = {literal(separator)}, quote = '"', escape = '"',
                new_line = '\\n', null_padding = true, nullstr = chr(0), max_line_size = {LONGEST_LINE}) AS file""")
    except duckdb.InvalidInputException as error:
        raise misshapen(str(error).partition("\n")[0]) from None
    filled = f"coalesce({', '.join(cells)}) IS NOT NULL"
    misfits = f"FROM source WHERE (short AND {filled}) OR coalesce({', '.join(cells[width:])}) NOT NULL LIMIT 1"
    if connection.execute(misfits).fetchone():
        raise misshapen("its rows differ in length")
    # Files that were joined end to end repeat the header.
    is_header = " AND ".join(
        f"c{index} IS NOT DISTINCT FROM {_trimmed(literal(name))}" for index, name in enumerate(header)
    )
    columns = [
        Column(name, f"c{at}", original=f"original_c{at}" if verbatim else None) for at, name in enumerate(header)
    ]
    return Source(columns, f"{filled} AND NOT ({is_header})", locate, separator == ";")


class _Header(NamedTuple):
    line: int  # from 1
    separator: str
    names: list[str]


def _header(path: Path, missing: Missing) -> _Header:
    """Return the first line that has all the required columns, split by the separator that gives it most."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = [file.readline(2**17 - 1).replace("\0", "") for _ in range(HEADER_WITHIN_LINES)]
    tried = [
        _Header(number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
        for number, line in enumerate(lines, 1)
        if line.strip()
        for separator in SEPARATORS
    ]
    if not tried:
        raise InvalidInput("is empty")
    if complete := [one for one in tried if not missing(one.names)]:
        header = max((one for one in complete if one.line == complete[0].line), key=lambda one: len(one.names))
    else:
        header = min(tried, key=lambda one: (len(missing(one.names)), -len(one.names)))
    _check_width(header.names)
    require(header.names, missing)
    return header


def require(names: Sequence[str], missing: Missing) -> None:
    """Raise `InvalidInput` if a required column is not among these names."""
    if lacking := missing(names):
        have = ", ".join(quoted(name) for name in names[:20] if name.strip())
        raise InvalidInput(
            f"has no column {' or '.join(map(quoted, lacking))}, only {have}. Rename one with --column OURS=THEIRS"
        )


def _json_lines(connection: Connection, path: Path) -> Source:
    def locate(record: int) -> str:
        return f"line {record + 1}"

    try:
        # As the only column of a CSV file, each line is a record, even a blank or a broken one.
        connection.execute(f"""
            CREATE TABLE lines AS SELECT {_trimmed("line")} AS line FROM read_csv({literal(path)}, auto_detect = false,
                header = false, columns = {{'line': 'VARCHAR'}}, delim = chr(1), quote = '', new_line = '\\n',
                max_line_size = {LONGEST_LINE})""")
    except duckdb.InvalidInputException as error:
        line = re.search(r"Line: (\d+)", str(error))
        raise InvalidInput(f"line {line[1] if line else 1}: is not JSON, or is over {LONGEST_LINE:,} bytes") from None
    sql = "SELECT min(rowid) FROM lines WHERE line NOT NULL AND NOT (json_valid(line) AND line LIKE '{%')"
    if (record := connection.execute(sql).fetchall()[0][0]) is not None:
        raise InvalidInput(f"{locate(record)}: is not a JSON object; each line must hold one")
    sql = f"SELECT DISTINCT unnest(json_keys(line)) AS name FROM lines ORDER BY name LIMIT {MOST_COLUMNS + 1}"
    names = [name for (name,) in connection.execute(sql).fetchall()]
    if not names:
        raise InvalidInput("is empty")
    _check_width(names)
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    cells = ", ".join(f"nullif(cells[{index + 1}]::VARCHAR, 'null') AS c{index}" for index in range(len(names)))
    sql = f"""CREATE TABLE source AS SELECT line NOT NULL AS filled, {cells}
        FROM (SELECT line, json_extract(line, ?) AS cells FROM lines)"""
    connection.execute(sql, [pointers]).execute("DROP TABLE lines")
    texts = [f"(c{index} ->> '$')" for index in range(len(names))]
    columns = [Column(name, _trimmed(texts[index]), f"c{index}", texts[index]) for index, name in enumerate(names)]
    return Source(columns, "filled", locate)


def _parquet(connection: Connection, path: Path) -> Source:
    try:
        names = connection.read_parquet(str(path)).columns
        _check_width(names)
        cells = ", ".join(f"#{index + 1} AS c{index}" for index in range(len(names)))
        connection.execute(
            f"CREATE TABLE source AS SELECT {cells} FROM read_parquet({literal(path)}, binary_as_string = true)"
        )
    except duckdb.Error:
        raise InvalidInput("is not a whole Parquet file") from None
    columns = [
        Column(name, _trimmed(f"c{index}::VARCHAR"), f"nullif(to_json(c{index})::VARCHAR, 'NaN')", f"c{index}")
        for index, name in enumerate(names)
        if not re.fullmatch(r"__index_level_\d+__", name)  # how pandas saves an index that has no name
    ]
    filled = " OR ".join(f"c{index} NOT NULL" for index in range(len(names)))
    return Source(columns, f"({filled})", lambda record: f"row {record + 1}")


def _check_width(names: Sequence[str]) -> None:
    if len(names) > MOST_COLUMNS:
        raise InvalidInput(f"has more than {MOST_COLUMNS:,} columns")
