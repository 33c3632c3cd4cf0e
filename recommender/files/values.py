"""Turns cells into attribute values, equal to those that the same data would have had by HTTP."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from recommender.bandit.features.attributes import NAMES
from recommender.errors import InvalidInput, quoted
from recommender.files import lists
from recommender.files.table import Table

NO_NUMBER = r"(?i)n/?a|nan|null|none|-|#[a-z/0!?]+"
# A leading zero, or more digits than a float keeps, marks a code and not a quantity.
_WHOLE = r"[-+]?(0|[1-9]\d{0,14}|[1-9]\d{0,2}([%s \xa0\u202f']\d{3})+)"
_SPELLINGS = {
    ".": rf"({_WHOLE % ','}(\.\d*)?|[-+]?\.\d+)([eE][-+]?\d{{1,2}})?",
    ",": rf"{_WHOLE % '.'}(,\d+)?([eE][-+]?\d{{1,2}})?",
}

Reader = Callable[[str], Any]


def reader(table: Table, name: str) -> tuple[str, Reader]:
    """Return SQL for a column of numbers, and what turns one of its cells into a value.

    The latter is `str` for a column of CSV whose cells are not all numbers.
    """
    text = table.text(name)
    if typed := table.columns[name].json:
        return f"CASE WHEN {text} NOT NULL THEN {typed} END", _json_number
    if not (decimal := decimal_mark(table, name)):
        return text, str
    not_of_the_number = re.compile(rf"[^\d{decimal}eE+-]")

    def number(cell: str) -> float | None:
        return None if re.fullmatch(NO_NUMBER, cell) else float(not_of_the_number.sub("", cell).replace(",", "."))

    return text, number


def _json_number(cell: str) -> Any:
    """Return the value of a cell of JSON, in which a number may be in quotes."""
    value = parse_json(cell)
    with suppress(TypeError, ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def is_named_text(table: Table, name: str) -> bool:
    """Tell whether the user has said that a column is text."""
    return table.setting(dict.fromkeys(table.options.as_text, ""), name) is not None


def _attribute_reader(table: Table, name: str, nested: bool) -> tuple[str, Reader]:
    """Return SQL for a column of attributes, and what turns one of its cells into a value."""
    text, typed = table.text(name), table.columns[name].json
    separator = None if nested else lists.separator(table, name)
    if typed:
        read: Reader = partial(_typed_value, separator=separator, as_text=is_named_text(table, name))
        sql = typed
    elif separator:
        sql, read = text, partial(lists.values, separator=separator)
    elif is_named_text(table, name):
        sql, read = text, str
    elif name in NAMES:  # a column of whole numbers with gaps is often saved as 17.0
        sql, read = rf"regexp_replace({text}, '^(\d+)[.,]0$', '\1')", str
    else:
        sql, read = reader(table, name)
        if read is not str:
            return sql, read
        if stray := stray_cell(table, name):
            raise InvalidInput(f"{stray}, as most of this column is. Correct it, or pass --as-text {quoted(name)}")
    table.notes += [] if nested else lists.hint(table, name)
    return sql, read


def _typed_value(cell: str, separator: str | None, as_text: bool) -> Any:
    value = parse_json(cell)
    if separator and isinstance(value, str) and value.strip():
        return lists.values(value.strip(), separator)
    return str(value) if as_text and type(value) in (int, float) else value


def stray_cell(table: Table, name: str, view: str = "cells") -> InvalidInput | None:
    """Return a fault at the first cell that is no number, if at least half of a column's cells are.

    Digits that are no quantity, such as 02134, show that the column holds codes, and then there is no fault.
    """
    point, comma = (spelt_as_number("cell", decimal) for decimal in ".,")
    counted = f"""(SELECT {table.text(name)} AS cell, min(record) AS record, count(*) AS rows FROM {view} GROUP BY cell)
        WHERE NOT regexp_full_match(cell, '{NO_NUMBER}')"""
    rows, points, commas, codes, *firsts = table.one(rf"""
        SELECT sum(rows), coalesce(sum(rows) FILTER ({point}), 0), coalesce(sum(rows) FILTER ({comma}), 0),
            bool_or(regexp_full_match(cell, '\d+') AND NOT {point}),
            min((record, cell)) FILTER (NOT {point}), min((record, cell)) FILTER (NOT {comma})
        FROM {counted}""")
    if codes or not (first := firsts[commas > points]) or 2 * max(points, commas) < rows:
        return None
    return table.fault(first[0], name, f"{quoted(first[1])} is not a number")


def spelt_as_number(cell: str, decimal: str) -> str:
    """Return SQL that tells whether a cell is a number with that decimal mark."""
    pattern = _SPELLINGS[decimal].replace(r"\xa0\u202f'", "\xa0\u202f''")
    return f"regexp_full_match({cell}, '{pattern}')"


def decimal_mark(table: Table, name: str, view: str = "cells") -> str | None:
    """Return the decimal mark of a column of text whose cells are all numbers or marks such as n/a, or else None."""
    marks = ".," if table.thousands_points else ","
    point, comma, unclear = table.one(f"""
        SELECT bool_and({spelt_as_number("cell", ".")}), bool_and({spelt_as_number("cell", ",")}),
            min((record, cell)) FILTER (regexp_matches(cell, '[{marks}]'))
        FROM (SELECT {table.text(name)} AS cell, min(record) AS record FROM {view} GROUP BY cell)
        WHERE NOT regexp_full_match(cell, '{NO_NUMBER}')""")
    if point and comma and unclear and not table.options.decimal:
        record, cell = unclear
        reason = f"{cell!r} is ambiguous: its mark could be for thousands or decimals. Pass --decimal . or --decimal ,"
        raise table.fault(record, name, reason)
    if not point and not comma:
        return None
    return "," if comma and (not point or table.options.decimal == ",") else "."


def parse_json(cell: str) -> Any:
    """Return the value of a cell that holds JSON. NaN is taken for a missing value."""
    try:
        return msgspec.json.decode(cell)
    except (msgspec.DecodeError, RecursionError):
        if cell.lower() in ("nan", "infinity", "-infinity"):  # what Python's own writer puts for them
            return None if math.isnan(float(cell)) else float(cell)
        raise InvalidInput("is not valid JSON") from None


def within(field: str, work: Callable[..., Any], *arguments: Any) -> Any:
    """Return `work(*arguments)`, and name the field in any `InvalidInput` that it raises."""
    try:
        return work(*arguments)
    except InvalidInput as error:
        raise error.within(field) from None


class AttributeColumns:
    """Reads a file's attribute columns. Those named in `nested` may hold a whole object of attributes."""

    def __init__(self, table: Table, nested: Sequence[str]) -> None:
        self._names, self._nested = table.attributes, nested
        readers = [_attribute_reader(table, name, name in nested) for name in self._names]
        self.sql, self._readers = [sql for sql, _ in readers], [read for _, read in readers]

    def read(self, cells: Sequence[str | None]) -> dict[str, Any]:
        """Return a record's attributes, given the cells that `sql` selects."""
        attributes: dict[str, Any] = {}
        for name, read, cell in zip(self._names, self._readers, cells, strict=True):
            if cell is None:
                continue
            value = within(name, read, cell)
            if name in self._nested and isinstance(value, str) and value.startswith("{"):
                value = within(name, parse_json, value)
            if name in self._nested and isinstance(value, dict):
                attributes |= value
            elif value is not None:
                attributes[name] = int(value) if isinstance(value, float) and value.is_integer() else value
        return attributes


def id_text(table: Table, name: str) -> str:
    """Return SQL for an id.

    A whole column of ids such as 17.0 has passed through floats, and gets its spelling back.
    """
    cell = table.text(name)
    if name not in table.columns:
        return cell
    damaged = rf"regexp_full_match({cell}, '\d\.\d+[eE]\+\d+')"
    table.refuse("cells", [(name, damaged, "is an id that has been rounded to a number; export the column as text")])
    (all_floats,) = table.one(rf"SELECT bool_and(regexp_full_match({cell}, '\d+\.0+')) FROM cells")
    return f"split_part({cell}, '.', 1)" if all_floats else cell
