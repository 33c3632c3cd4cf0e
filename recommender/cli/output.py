"""Reports, as a table for people or as JSON."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def report(value: Any, as_json: bool, text: str) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)) if as_json else text)


def table(rows: Sequence[Any], columns: Sequence[str], when_empty: str) -> str:
    """Of the rows' attributes. It is never wrapped or cut, so that it can be piped."""
    cells = [list(columns), *([cell(getattr(row, name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
    return "\n".join(lines) if rows else when_empty


def interval(estimate: Any, style: str) -> str | None:
    return estimate and f"{estimate.value:{style}} ({estimate.low:{style}} to {estimate.high:{style}})"


def cell(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M:%S}Z"
        case float():
            return f"{value:,.0f}" if abs(value) >= 100 or value.is_integer() else f"{value:.4g}"
        case dict():
            return ", ".join(f"{cell(name) or '(none)'}={cell(one)}" for name, one in value.items()) or "-"
    text = str(value)
    return text if text.isprintable() else repr(text)  # a user's text must not steer the terminal


@contextmanager
def progress(before: str, during: str, unit: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. Elsewhere, a line for each tenth of a long job."""
    console, tenths, started = Console(stderr=True), 0, time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(before, total=None)

        def advance(done: int, total: int) -> None:
            nonlocal tenths
            bar.update(task, description=during, completed=done, total=total)
            long = not console.is_terminal and time.monotonic() - started > 3
            if long and tenths < (tenths := 10 * done // total) and done < total:
                click.echo(f"{done:,} of {total:,} {unit}", err=True)

        yield advance
