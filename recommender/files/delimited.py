"""Loads text whose cells are separated by commas, semicolons, tabs or bars."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import duckdb

from recommender.errors import InvalidInput, quoted
from recommender.files import formats
from recommender.files.formats import LONGEST_LINE, literal
from recommender.files.source import Column, Load, Missing, Source, check_width, require, trimmed

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 100
_HEADER_SPAN = 20  # lines, since a name in quotes may be wrapped
_SPARE = 8  # columns beyond the header's, which take trailing separators


class Header(NamedTuple):
    """Holds a row that names the columns, or that is tried as such."""

    first: int  # its first line and its last, from 1
    last: int
    separator: str
    names: list[str]

    @property
    def named(self) -> int:
        """Return how many cells a row needs, which is up to the last that has a name."""
        return max((index for index, name in enumerate(self.names, 1) if name.strip()), default=1)

    def fits(self, cells: Sequence[str]) -> bool:
        """Tell whether a row is blank, or has a cell for each name and nothing beyond them."""
        width = len(self.names)
        whole = self.named <= len(cells) <= width + _SPARE and not "".join(cells[width:]).strip()
        return whole or not "".join(cells).strip()


def load(file: Load) -> Source:
    """Load a file, whose header and separator are those that give the required columns."""
    csv.field_size_limit(LONGEST_LINE)
    path = formats.copy(file.path, file.copy, file.options.encoding)
    header = best_header(_first_rows(path), file.missing)
    check_width(len(header.names))
    require(header.names, file.missing)
    _unquote_top(path, header.last)
    return load_rows(file, header, _has_quoting(path, header) if file.options.quotes is None else file.options.quotes)


def best_header(tried: Sequence[Header], missing: Missing) -> Header:
    """Return the first row that has all the required columns, split in the way that gives it most.

    If no row has them all, return the one that comes nearest.
    """
    if not tried:
        raise InvalidInput("is empty")
    if complete := [one for one in tried if not missing(one.names)]:
        return max((one for one in complete if one.first == complete[0].first), key=lambda one: len(one.names))
    return min(tried, key=lambda one: (len(missing(one.names)), -len(one.names)))


def load_rows(file: Load, header: Header, quoting: bool) -> Source:
    """Load the rows that follow the header in the file's copy."""
    path, names, width = file.copy, header.names, len(header.names)

    def locate(record: int) -> str:
        return f"line {next(islice(_records(path, header, quoting), record, None), ('?',))[0]}"

    def misshapen(otherwise: str) -> InvalidInput:
        for line, cells in _records(path, header, quoting):
            if not header.fits(cells):
                column = f", column {quoted(names[len(cells)])}" if len(cells) < width else ""
                return InvalidInput(f"line {line}{column}: the row has {len(cells)} fields, and the header {width}")
        return InvalidInput(f"cannot be read as CSV: {otherwise}")

    cells, quote = [f"c{index}" for index in range(width + _SPARE)], literal('"' * quoting)
    originals = "".join(f", nullif(file.{cell}, '') AS original_{cell}" for cell in cells[:width] if file.verbatim)
    try:
        file.connection.execute(f"""
            CREATE TABLE source AS
            SELECT {", ".join(f"{trimmed(cell)} AS {cell}" for cell in cells)},
                file.c{header.named - 1} IS NULL AS short {originals}
            FROM read_csv({literal(path)}, auto_detect = false, header = false, skip = {header.last}, parallel = false,
                columns = {dict.fromkeys(cells, "VARCHAR")}, delim = {literal(header.separator)}, quote = {quote},
                escape = {quote}, new_line = '\\n', null_padding = true, nullstr = chr(0),
                max_line_size = {LONGEST_LINE}) AS file""")
    except duckdb.InvalidInputException as error:
        raise misshapen(str(error).partition("\n")[0]) from None
    filled = f"coalesce({', '.join(cells)}) IS NOT NULL"
    misfits = f"FROM source WHERE (short AND {filled}) OR coalesce({', '.join(cells[width:])}) NOT NULL LIMIT 1"
    if file.connection.execute(misfits).fetchone():
        raise misshapen("its rows differ in length")
    # Files that were joined end to end repeat the header.
    is_header = " AND ".join(f"c{at} IS NOT DISTINCT FROM {trimmed(literal(name))}" for at, name in enumerate(names))
    original = "original_c" if file.verbatim else "c"
    columns = [Column(name, f"c{at}", original=f"{original}{at}") for at, name in enumerate(names)]
    return Source(columns, f"{filled} AND NOT ({is_header})", locate, header.separator != ",")


def _first_rows(path: Path) -> list[Header]:
    """Return the row that begins at each of the first lines, as each separator splits it."""
    with path.open(encoding="utf-8", newline="") as file:
        lines = [file.readline(LONGEST_LINE // _HEADER_SPAN).replace("\0", "") for _ in range(HEADER_WITHIN_LINES)]
    rows = []
    for start in (index for index, line in enumerate(lines) if line.strip()):
        for separator in SEPARATORS:
            reader = csv.reader(lines[start : start + _HEADER_SPAN], delimiter=separator, skipinitialspace=True)
            names = next(reader)
            rows.append(Header(start + 1, start + reader.line_num, separator, names))
    return rows


def _unquote_top(path: Path, lines: int) -> None:
    """Blank the quotes in a file's first lines. DuckDB skips rows and not lines, and would skip data after one."""
    with path.open("r+b") as file:
        top = b"".join(islice(file, lines))
        file.seek(0)
        file.write(top.replace(b'"', b" "))


def _records(path: Path, header: Header, quoting: bool) -> Iterator[tuple[int, list[str]]]:
    """Yield each record with its first line, which DuckDB does not tell, by walking the file again."""
    csv.field_size_limit(LONGEST_LINE)
    line, lines = header.last + 1, (text for _, text in _lines(path, header))
    quote = '"' if quoting else None
    reader = csv.reader(lines, delimiter=header.separator, strict=True, skipinitialspace=True, quotechar=quote)
    try:
        for cells in reader:
            if cells:
                yield line, cells
            line = header.last + reader.line_num + 1
    except csv.Error as error:
        reason = f"a quote is stray or never closed, or the row is over {LONGEST_LINE:,} bytes ({error})"
        raise InvalidInput(f"line {line}: {reason}. If quotes are plain text here, pass --no-quotes") from None


def _has_quoting(path: Path, header: Header) -> bool:
    """Tell whether quotes enclose cells, as spreadsheets write them, or are plain text, as in a database's dump.

    They are text in a file that has a broken quoted cell, although each of its lines is a whole row. Only tabs are
    written without quoting. With another separator, such a file is refused if the cell would swallow a whole line.
    """
    tabs = header.separator == "\t"
    # DuckDB refuses a broken cell itself, unless an odd quote makes it run on into the following lines.
    suspects = (one for one in _lines(path, header) if '"' in one[1] and (tabs or one[1].count('"') % 2))
    broken = next((number for number, line in suspects if _cells(line, header) is None), None)
    if broken is None or not all(_is_row(line, header) for _, line in _lines(path, header)):
        return True
    if tabs:
        return False
    if '"' in next((line for number, line in _lines(path, header) if number > broken and line.strip()), ""):
        return True  # a cell of two lines often has just as many commas as two rows
    raise InvalidInput(
        f"line {broken}: a quote is not closed on its line, although every line looks like a whole row. Pass"
        " --no-quotes if quotes are plain text here, or --quotes if the cell goes on"
    )


def _is_row(line: str, header: Header) -> bool:
    """Tell whether a line is a row by itself. One with a broken quote need only have enough separators."""
    cells = _cells(line, header)
    return line.count(header.separator) + 1 >= header.named if cells is None else header.fits(cells)


def _cells(line: str, header: Header) -> list[str] | None:
    """Return the cells of one line, or None if a quoted cell is broken or goes on."""
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=header.separator, strict=True))
    return None


def _lines(path: Path, header: Header) -> Iterable[tuple[int, str]]:
    """Yield the lines below the header, with their numbers."""
    with path.open(encoding="utf-8", newline="") as file:
        yield from islice(enumerate(file, 1), header.last, None)
