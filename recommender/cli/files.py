"""The options of the commands that read files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from recommender.cli.output import cell


def _pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(ours.strip() and theirs.strip() for ours, _, theirs in pairs):
        raise click.BadParameter("write it as OURS=THEIRS, such as id=item_id")
    return {ours: theirs for ours, _, theirs in pairs}


EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """For a file whose times, if it has any, are not read."""
    options: list[Any] = [
        click.option(
            "--column", "columns", multiple=True, metavar="OURS=THEIRS", callback=_pairs, help="Rename a column."
        ),
        click.option("--ignore", multiple=True, metavar="GLOB", help="Leave out the columns that match."),
        click.option("--encoding", default="utf-8-sig", help="Of a text file that is not in UTF-8."),
        click.option("--decimal", type=click.Choice([".", ","]), help="For numbers such as 1,234."),
    ]
    return _decorated(command, options)


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    options: list[Any] = [
        click.argument("file", type=EXISTING_FILE),
        reading_options,
        click.option("--timezone", default="UTC", show_default=True, help="Of times that state none."),
        click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 01/02/2026."),
    ]
    return _decorated(command, options)


def _decorated(command: Callable[..., None], options: list[Any]) -> Callable[..., None]:
    for option in reversed(options):
        command = option(command)
    return command


def attributes_taken(names: list[str]) -> str:
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f" Attributes: {', '.join(map(cell, names[:20]))}{more}." if names else ""


def left_out(counts: dict[str, int]) -> str:
    return f" Left out: {', '.join(f'{reason} ({count:,})' for reason, count in counts.items())}." if counts else ""
