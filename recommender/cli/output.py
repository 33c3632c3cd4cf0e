"""Print results, as text for people or as JSON, and show progress."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import click
import msgspec

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def report(value: Any, as_json: bool, text: str) -> None:
    """Print `value` as JSON if `as_json` is true, and otherwise print `text`."""
    click.echo(msgspec.json.format(msgspec.json.encode(value)) if as_json else text)


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    """Lay out one or more rows under their keys. The table is never wrapped or cut, so that it can be piped."""
    cells = [list(rows[0]), *(list(map(cell, row.values())) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)


def listing(records: Sequence[Any], columns: Sequence[str], when_empty: str = "") -> str:
    """Lay out the named attributes of each record as a table."""
    return table([{name: getattr(one, name) for name in columns} for one in records]) if records else when_empty


def first_names(names: Sequence[str]) -> str:
    """List the first twenty names, and count the rest."""
    return ", ".join(map(cell, names[:20])) + (f" and {len(names) - 20} more" if len(names) > 20 else "")


def attributes_taken(names: Sequence[str]) -> str:
    """Return a sentence, to be appended, that names the columns which were read as attributes."""
    return f" Attributes: {first_names(names)}." if names else ""


def left_out(counts: Mapping[str, int]) -> str:
    """Return a sentence, to be appended, that counts what was left out for each reason."""
    return f" Left out: {', '.join(f'{reason} ({count:,})' for reason, count in counts.items())}." if counts else ""


def noted(notes: Sequence[str]) -> str:
    """Return a line, to be appended, for each note on how a file was read."""
    return "".join(f"\nNote: {note}" for note in notes)


def interval(estimate: Any, style: str) -> str | None:
    """Format an estimate and its interval with a format spec, or return None if there is no estimate."""
    return estimate and f"{estimate.value:{style}} ({estimate.low:{style}} to {estimate.high:{style}})"


def cell(value: Any) -> str:
    """Format a value for a person, on one line."""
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
    """Yield a function that takes the work done and the total, and shows them on standard error.

    A terminal shows `before` until the first call, and then a bar labelled `during`, which is erased on success.
    Anything else gets a line for each tenth of a long job.
    """
    terminal, tenths, started = sys.stderr.isatty(), 0, time.monotonic()
    style: dict[str, Any] = {"bar_template": before, "show_pos": True, "width": 0}  # 0 follows the terminal's width
    with click.progressbar(length=1, file=sys.stderr, hidden=not terminal, **style) as bar:

        def advance(done: int, total: int) -> None:
            nonlocal tenths
            bar.bar_template, bar.length = f"{during}  [%(bar)s]  %(info)s", total
            bar.update(done - bar.pos)
            long = not terminal and time.monotonic() - started > 3
            if long and tenths < (tenths := 10 * done // total) and done < total:
                click.echo(f"{done:,} of {total:,} {unit}", err=True)

        yield advance
    click.echo("\x1b[F\x1b[K" * terminal, nl=False, err=True)  # This moves up to the bar's line, and erases it.
