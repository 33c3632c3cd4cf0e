"""Reports, as a table for people or as JSON."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def report(value: Any, as_json: bool, text: str) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)) if as_json else text)


def table(rows: Sequence[Any], columns: Sequence[str], when_empty: str) -> str:
    """Of the rows' attributes. It is never wrapped or cut, so that it can be piped."""
    cells = [list(columns), *([cell(getattr(row, name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
    return "\n".join(lines) if rows else when_empty


def cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}Z"
        case float():
            return f"{value:,.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:.3g}"
        case dict():
            return ", ".join(f"{cell(name)}={cell(one)}" for name, one in value.items()) or "-"
    text = str(value)
    return text if text.isprintable() else repr(text)  # a user's text must not steer the terminal
