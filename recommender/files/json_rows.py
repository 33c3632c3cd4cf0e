"""Loads JSON whose rows are objects: one to a line, or in a list, which may be within one object."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb

from recommender.errors import InvalidInput, quoted
from recommender.files import formats
from recommender.files.formats import LONGEST_LINE, Connection, literal
from recommender.files.source import MOST_COLUMNS, Column, Load, Source, check_width, only_sheet, trimmed

DOCUMENT_BYTES = 256 * 2**20  # all but JSON Lines is parsed in memory
_SPACE = re.compile(r"\s*")


def load(file: Load) -> Source:
    """Load a file, whose columns are the keys of all its rows."""
    path = formats.copy(file.path, file.copy, file.options.encoding)
    if file.options.sheet is None and _is_lines(path):
        return _load_lines(file.connection, path, lambda record: f"line {record + 1}")
    if path.stat().st_size > DOCUMENT_BYTES:
        raise InvalidInput(f"is over {DOCUMENT_BYTES // 2**20} MiB, which only JSON with one object a line may be")
    text = path.read_text("utf-8")
    with path.open("w", encoding="utf-8", newline="") as lines:
        for document in _documents(text):
            lines.writelines(f"{json.dumps(row)}\n" for row in _rows(document, file))
    return _load_lines(file.connection, path, lambda record: f"item {record + 1}")


def _is_lines(path: Path) -> bool:
    """Tell whether a file is JSON Lines: its first line is an object, and is not its last."""
    with path.open(encoding="utf-8") as file:
        first, _, rest = file.read(2 * LONGEST_LINE).lstrip().partition("\n")
    return first.startswith("{") and first.rstrip().endswith("}") and rest.lstrip()[:1] not in ("", ",", "]")


def _documents(text: str) -> Iterator[Any]:
    """Yield the JSON values of a text. Tools such as jq write several, one after another."""
    decoder, end = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            document, end = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise InvalidInput(f"line {error.lineno}, character {error.colno}: is not JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise InvalidInput("is nested too deeply, or has a number of thousands of digits") from None
        yield document


def _rows(document: Any, file: Load) -> list[Any]:
    """Return the rows of a JSON value. An object that is no row itself may hold them, as many APIs answer."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: one for key, one in document.items() if isinstance(one, list)}
    if (key := file.options.sheet) is not None:
        if key not in lists:
            raise InvalidInput(f"has no list under the key {quoted(key)}")
        return lists[key]
    keys = {key: list({name for row in rows if isinstance(row, dict) for name in row}) for key, rows in lists.items()}
    fitting = [key for key, names in keys.items() if names and not file.missing(names)]
    return lists[only_sheet(fitting, "lists")] if fitting and file.missing(list(document)) else [document]


def _load_lines(connection: Connection, path: Path, locate: Callable[[int], str]) -> Source:
    try:
        # As the only column of a CSV file, each line is a record, even a blank or a broken one.
        connection.execute(f"""
            CREATE TABLE lines AS SELECT {trimmed("line")} AS line FROM read_csv({literal(path)}, auto_detect = false,
                header = false, columns = {{'line': 'VARCHAR'}}, delim = chr(1), quote = '', new_line = '\\n',
                max_line_size = {LONGEST_LINE})""")
    except duckdb.InvalidInputException as error:
        line = re.search(r"Line: (\d+)", str(error))
        place = locate(int(line[1]) - 1 if line else 0)
        raise InvalidInput(f"{place}: is not JSON, or is over {LONGEST_LINE:,} bytes") from None
    sql = "SELECT min(rowid) FROM lines WHERE line NOT NULL AND NOT (json_valid(line) AND line LIKE '{%')"
    if (record := connection.execute(sql).fetchall()[0][0]) is not None:
        raise InvalidInput(f"{locate(record)}: is not a JSON object, as each row must be")
    sql = f"SELECT DISTINCT unnest(json_keys(line)) AS name FROM lines ORDER BY name LIMIT {MOST_COLUMNS + 1}"
    names = [name for (name,) in connection.execute(sql).fetchall()]
    if not names:
        raise InvalidInput("is empty")
    check_width(len(names))
    cells = ", ".join(f"cells[{index + 1}]::VARCHAR AS c{index}" for index in range(len(names)))
    sql = f"""CREATE TABLE source AS SELECT line NOT NULL AS filled, {cells}
        FROM (SELECT line, json_extract(line, ?) AS cells FROM lines)"""
    connection.execute(sql, [list(map(_pointer, names))]).execute("DROP TABLE lines")
    columns = [_column(name, _given(f"c{at}"))._replace(absent=f"c{at} IS NULL") for at, name in enumerate(names)]
    return Source(columns, "filled", locate)


def part(name: str, outer: str, keys: Sequence[str]) -> Column:
    """Return the column that some keys lead to, within the JSON of the column `outer`."""
    return _column(name, _given(f"json_extract({outer}, {literal(_pointer(*keys))})"))


def _pointer(*keys: str) -> str:
    """Return the JSON pointer that leads through some keys."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _given(cell: str) -> str:
    """Return SQL for JSON as text, which is NULL for null, and for the NaN that Python writes in a gap."""
    return f"nullif(nullif({cell}::VARCHAR, 'null'), 'NaN')"


def _column(name: str, cell: str) -> Column:
    """Return a column, given SQL for its cells as JSON."""
    text = f"({cell} ->> '$')"
    return Column(name, trimmed(text), cell, text)
