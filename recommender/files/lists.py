"""Reads a cell of text that holds several values, such as `a|b` or `["a", "b"]`."""

import ast
import csv
import re
from contextlib import suppress
from typing import Any

import msgspec

from recommender.errors import quoted
from recommender.files.formats import literal
from recommender.files.table import Table

BAR = "|"
_ITEM = r"""\s*(?:'(?:[^'\\]|\\['\\nt])*'|"[^"\\]*"|[-\d.]+)\s*"""
_PYTHON_LIST = re.compile(rf"\[{_ITEM}(?:,{_ITEM})*]")  # as a data frame writes one
_BRACKETED = r"""(?s)^\[\s*(["'\d-].*)?\]$"""


def separator(table: Table, name: str) -> str | None:
    """Return what separates the values in a column's cells, or None if each cell is one value.

    Unless the user says otherwise it is a bar, in a format that has no lists of its own.
    """
    if (named := table.setting(table.options.lists, name)) is not None:
        return named or None
    if table.columns[name].json:
        return None
    (listed,) = table.one(f"SELECT EXISTS (FROM cells WHERE {_is_list(table.columns[name].text)})")
    return BAR if listed else None


def values(cell: str, separator: str) -> Any:
    """Return a cell's list of values, or its text if it has only one. A bar separates them, and so does `separator`."""
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(cell)
        if _PYTHON_LIST.fullmatch(cell):
            with suppress(ValueError, SyntaxError):
                return ast.literal_eval(cell)
    if separator == BAR:
        found = cell.split(BAR)
    else:
        inner = cell[1:-1] if cell[0] + cell[-1] in ("[]", "{}") else cell  # PostgreSQL writes {a,"b c"}
        line = inner.replace(BAR, separator).replace("\r", "").replace("\n", separator)
        found = next(csv.reader([line], delimiter=separator, skipinitialspace=True, escapechar="\\"))
    found = [one.strip() for one in found if one.strip()]
    return found[0] if len(found) == 1 else found


def hint(table: Table, name: str) -> list[str]:
    """Return a note if a column has text that looks like a list, and is read as one value."""
    if table.setting(table.options.lists, name) is not None:
        return []
    cell, typed = table.columns[name].text, table.columns[name].json
    marks = ",;|" if typed else ",;"
    marked = " OR ".join(f"contains({cell}, '{mark}')" for mark in marks)
    plain = f"""prefix({typed}, '"')""" if typed else f"NOT {_is_list(cell)}"
    (first,) = table.one(f"SELECT min((record, {cell})) FROM cells WHERE ({marked}) AND {plain}")
    if not first:
        return []
    record, text = first
    option = f"--list {quoted(name + '=' + next(mark for mark in marks if mark in text))}"
    return [f"{table.fault(record, name, quoted(text))} was read as one value. If it is a list, pass {option}."]


def _is_list(cell: str) -> str:
    """Return SQL that tells whether a cell has a bar or is a list in brackets. The quick tests come first."""
    return f"(contains({cell}, '|') OR (prefix({cell}, '[') AND regexp_matches({cell}, {literal(_BRACKETED)})))"
