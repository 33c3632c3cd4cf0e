"""Define what several commands share: the service, and the options for times and for files."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_args

import click

from recommender.files.options import Format
from recommender.service import Recommender

Command = Callable[..., None]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


def open_service(create: bool = False, **settings: Any) -> Recommender:
    """Open the service until the command ends. The database must exist already, unless `create` is true."""
    return click.get_current_context().with_resource(Recommender(create=create, **settings))


def time_option(name: str, explained: str) -> Callable[[Command], Command]:
    """Return an option that takes an ISO time, in UTC by default. `--since` is also `--from`, and `--until` `--to`."""
    other = {"since": ["--from"], "until": ["--to"]}.get(name, [])
    return click.option(f"--{name}", *other, name, metavar="TIME", callback=_time, help=explained)


def _time(_context: click.Context, _option: click.Parameter, value: str | None) -> datetime | None:
    if value is None:
        return None
    try:
        time = datetime.fromisoformat(value)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter("write it as 2026-03-14 or 2026-03-14T09:30+01:00") from None


def reading_options(command: Command) -> Command:
    """Add the options for reading a file whose times, if it has any, are not read."""
    return _decorated(
        command,
        click.option(
            "--column", "columns", multiple=True, metavar="OURS=THEIRS", callback=_pairs, help="Rename a column."
        ),
        click.option("--ignore", multiple=True, metavar="GLOB", help="Leave out the columns that match."),
        click.option(
            "--where", multiple=True, metavar="COLUMN=VALUE", callback=_values, help="Keep only the rows that match."
        ),
        click.option(
            "--list",
            "lists",
            multiple=True,
            metavar="COLUMN=SEPARATOR",
            callback=_separators,
            help="Split a column's cells into lists, as in tags=, (tags= splits none).",
        ),
        click.option("--as-text", multiple=True, metavar="COLUMN", help="Read a column of numbers as names."),
        click.option("--format", type=click.Choice(get_args(Format)), help="By default the suffix, or else csv."),
        click.option("--sheet", metavar="NAME", help="Of a workbook, or the key of a list in a JSON object."),
        click.option("--encoding", default="utf-8-sig", help="Of a text file that is not in UTF-8."),
        click.option("--quotes/--no-quotes", default=None, help="Whether quotes enclose cells, or are plain text."),
        click.option("--decimal", type=click.Choice([".", ","]), help="For numbers such as 1,234."),
    )


def file_options(command: Command, kind: click.Path = EXISTING_FILE) -> Command:
    """Add the argument FILE, which may be - for standard input, and the options for reading it and its times."""
    return _decorated(
        command,
        click.argument("file", type=kind),
        reading_options,
        click.option("--timezone", default="UTC", show_default=True, help="Of times that state none."),
        click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 01/02/2026."),
        click.option("--time-format", metavar="FORMAT", help="For times in a form of their own, such as %Y%m%d%H."),
    )


def _decorated(command: Command, *options: Callable[[Command], Command]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def _values(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for column, value in _settings(values, "COLUMN=VALUE, such as status=publish"):
        wanted.setdefault(column, []).append(value)
    return wanted


def _separators(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    separators = dict(_settings(values, "COLUMN=SEPARATOR, such as tags=,"))
    if any(len(one) > 1 or one in ('"', "\\", "\r", "\n") for one in separators.values()):
        raise click.BadParameter("a separator is one character, other than a quote, a backslash or a line end")
    return separators


def _settings(values: tuple[str, ...], form: str) -> list[tuple[str, str]]:
    """Split each value of an option into a column's name and what follows the equals sign, which may be nothing."""
    parts = [value.partition("=") for value in values]
    if not all(column.strip() and equals for column, equals, _ in parts):
        raise click.BadParameter(f"write it as {form}")
    return [(column.strip(), setting) for column, _, setting in parts]


def _pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(ours.strip() and theirs.strip() for ours, _, theirs in pairs):
        raise click.BadParameter("write it as OURS=THEIRS, such as id=item_id")
    return {ours: theirs for ours, _, theirs in pairs}
